//! Large inputs in little memory.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::project::Project;

/// Runs it to a good end, and gives the most megabytes that it or any of its children held.
fn peak_mb(command: &mut Command) -> i64 {
    #[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
    let child = command.stdout(Stdio::null()).spawn().unwrap();
    let (mut status, mut usage) = (0, std::mem::MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are valid for the call, and zeroes are a valid `rusage`.
    let usage = unsafe {
        libc::wait4(child.id() as i32, &mut status, 0, usage.as_mut_ptr());
        usage.assume_init()
    };
    assert_eq!(status, 0);
    println!("peak: {} MB", usage.ru_maxrss / 1000);
    usage.ru_maxrss / 1000
}

const LOAD: &str =
    "{kind: native, image: sh, vllmArgs: {model: m, num-prompts: 4, rate: 50, input-len: 8, output-len: 2}}";

#[test]
#[ignore = "writes 640 MB; run by cargo xtask e2e"]
fn an_engines_log_that_is_larger_than_the_memory_used_is_stored_and_searched() {
    assert_stored_and_searched_in_under_300_mb(320);
}

fn assert_stored_and_searched_in_under_300_mb(log_mib: u64) {
    let line = "INFO 12:00:00 [logger.py:43] Received request chatcmpl-1: max_tokens=128, stop=[]";
    let chatter = format!("yes '{line}' | head -c {log_mib}M");
    let script = format!("{chatter}; echo; echo done; exec {} sim --port {{port}}", env!("CARGO_BIN_EXE_brixbench"));
    let case = json!({"name": "c", "provider": "process", "benchmark": "load.yaml", "engine": {"command": ["sh", "-c", script]}, "expect": {"logs": "^done$"}});
    let project =
        Project::with(&[("s.yaml", &json!({"Scenario": "s", "Tests": [case]}).to_string()), ("load.yaml", LOAD)]);
    assert!(peak_mb(&mut project.command("run --scenario s.yaml")) < 300);
    assert!(project.run_dir().join("c/engine-logs/server.log").metadata().unwrap().len() > log_mib << 20);
}

mod full {
    use super::*;

    #[test]
    #[ignore = "is slow; run by cargo xtask e2e --full"]
    fn a_matrix_of_256_over_a_manifest_of_a_megabyte_is_checked_in_under_500_mb() {
        let data: serde_json::Map<_, _> = (0..25_000).map(|n| (format!("key-{n}"), json!("x".repeat(26)))).collect();
        let pod = json!({"containers": [{"command": ["vllm", "serve", "m", "--seed=${A}${B}"]}]});
        let object = |kind: &str, key: &str, value| {
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "e"}, key: value}).to_string()
        };
        let manifest = [
            object("ConfigMap", "data", json!(data)),
            object("Pod", "spec", pod),
            object("Service", "spec", json!({"ports": [{"port": 80}]})),
        ];
        let values = Vec::from_iter(10..26);
        let case = json!({"name": "c", "provider": null, "benchmark": "load.yaml", "engine": {"type": "vllm", "manifest": "e.yaml"}, "matrix": {"variables.A": values, "variables.B": values}});
        let scenario = json!({"Scenario": "s", "Tests": [case]}).to_string();
        let project =
            Project::with(&[("s.yaml", &scenario), ("load.yaml", LOAD), ("e.yaml", &manifest.join("\n---\n"))]);
        assert!(peak_mb(&mut project.command("check s.yaml")) < 500);
    }

    #[test]
    #[ignore = "writes 2 GB; run by cargo xtask e2e --full"]
    fn an_engines_log_of_a_gigabyte_is_stored_and_searched() {
        assert_stored_and_searched_in_under_300_mb(1024);
    }
}
