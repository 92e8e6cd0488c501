//! Running the binary as a user does.

pub mod project;

use std::path::{Path, PathBuf};
use std::process::Command;

/// The binary, in `dir`, without the settings of whoever runs the tests.
pub fn brixbench(dir: &Path) -> Command {
    isolated(Command::new(env!("CARGO_BIN_EXE_brixbench")), dir)
}

pub fn isolated(mut command: Command, dir: &Path) -> Command {
    let inherited =
        ["BENCHMARK_", "BRIXBENCH_WORKSPACE_ROOT", "GITHUB_", "GIT_", "CI_COMMIT_", "KUBERNETES_", "OPENAI_", "TOS_"];
    for (name, _) in std::env::vars_os() {
        if inherited.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    // Unset, it would mean ~/.kube/config.
    command.env("KUBECONFIG", dir.join("no-kubeconfig")).current_dir(dir);
    command
}

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

/// Makes `command` run a scenario of one short case, which it writes into the command's folder.
pub fn run_one_simulated_case<'a>(command: &'a mut Command, scenario: &str, case: &str) -> &'a mut Command {
    let testdata = workspace().join("testdata");
    let test = serde_json::json!({
        "name": case, "provider": "aibrix", "version": "v0.6.0", "variables": { "REPLICAS": 1 },
        "engine": { "type": "vllm", "manifest": testdata.join("deployments/aibrix/replicas.yaml") },
        "gateway": { "env": { "ROUTING_ALGORITHM": "random" } },
        "benchmark": testdata.join("benchmarks/chat-smoke.yaml"),
    });
    let text = format!("{:#}", serde_json::json!({ "Scenario": scenario, "Tests": [test] }));
    std::fs::write(command.get_current_dir().unwrap().join("one-case.yaml"), text).unwrap();
    command.args(["run", "--target", "simulated", "--scenario", "one-case.yaml"])
}

pub trait Expect {
    /// Runs it, checks its exit code, and gives its standard output followed by its standard error.
    fn exits(&mut self, code: i32) -> String;
}

impl Expect for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> String {
        let output = self.output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(code), "{text}");
        text
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

/// A result's warnings, without those that a busy machine causes.
pub fn warnings_of(result: &serde_json::Value) -> Vec<&str> {
    let all = result["warnings"].as_array().into_iter().flatten().filter_map(|warning| warning.as_str());
    let is_the_machines = |text: &str| {
        ["more CPU", "concurrency cap held", "goodput is", "came together"].iter().any(|sign| text.contains(sign))
    };
    all.filter(|text| !is_the_machines(text)).collect()
}
