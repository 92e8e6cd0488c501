//! No process that a local server starts outlives its run.

use std::time::{Duration, Instant};

use rstest::rstest;
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

use crate::fixture::Demo;
use crate::processes::demo;
use crate::support::Expect;
use crate::support::project::Running;

/// The script writes a process's id into the file `pid`.
fn serving(script: &str, load: serde_json::Value) -> Demo {
    let script = script.replace("SERVE", &format!("exec {} sim --port {{port}}", env!("CARGO_BIN_EXE_brixbench")));
    demo(json!({"engine": {"command": ["sh", "-c", script]}, "vllmArgs": load}))
}

fn is_alive(demo: &Demo) -> bool {
    let pid = std::fs::read_to_string(demo.path().join("pid")).unwrap();
    test_kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap()).is_ok()
}

#[rstest]
#[case::the_launcher_crashes("sleep 600 & echo $! >pid; exit 1 # {port}", 1)]
#[case::a_worker_ignores_sigterm("(trap '' TERM; exec sleep 600) & echo $! >pid; SERVE", 0)]
#[case::a_worker_has_left_its_session_and_its_parent("(setsid env -i sleep 600 & echo $! >pid); SERVE", 0)]
fn a_worker_ends_with_its_case(#[case] script: &str, #[case] code: i32) {
    let demo = serving(script, json!({}));
    demo.run("").env("BENCHMARK_TEARDOWN_TIMEOUT", "1s").exits(code);
    assert!(!is_alive(&demo));
}

#[test]
fn a_kept_server_that_closed_its_input_lasts_until_clean() {
    let demo = serving("echo $$ >pid; SERVE </dev/null", json!({}));
    demo.run("--keep").exits(0);
    assert!(is_alive(&demo));
    demo.command("clean").exits(0);
    assert!(!is_alive(&demo));
}

#[test]
fn a_server_ends_with_a_harness_that_was_killed() {
    let demo = serving("sleep 600 & echo $! >pid; SERVE", json!({"num-prompts": 12000, "request-rate": 20}));
    let mut run = Running::start(&mut demo.run(""));
    run.until_recorded(&demo, "stack/records.arrow");
    run.signal(Signal::KILL);
    run.exits(None);
    let killed = Instant::now();
    while is_alive(&demo) {
        assert!(killed.elapsed() < Duration::from_secs(60), "the worker still runs");
        std::thread::sleep(Duration::from_millis(20));
    }
}
