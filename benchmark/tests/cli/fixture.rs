//! A small scenario for the simulator, which tests then vary.

use std::ops::Deref;
use std::process::Command;

use crate::support::project::Project;
use crate::support::{Expect, isolated, workspace};

pub const SCENARIO: &str = "testdata/scenarios/demo.yaml";

const CASES: &str = "\
Scenario: demo
Tests:
  - &case
    name: first
    provider: null
    engine: {type: vllm, manifest: engine.yaml}
    benchmark: load.yaml
    variables: {SLOWDOWN: 1}
  - <<: *case
    name: second
";

const ENGINE: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine
  annotations:
    brixbench.aibrix.ai/simulated-slowdown: ${SLOWDOWN}
spec:
  template:
    spec:
      containers:
        - command: [vllm, serve, m]
---
apiVersion: v1
kind: Service
metadata: {name: engine}
spec:
  ports: [{port: 8000}]
";

const LOAD: &str = "\
kind: native
image: busybox
vllmArgs:
  model: m
  num-prompts: 8
  request-rate: 100
  random-prefix-len: 0
  random-input-len: 100
  random-output-len: 8
";

/// A copy of the scenario and the run that a release stored.
pub fn stored_run(version: &str) -> Project {
    let project = Project::with(&[]);
    let fixture = workspace().join("benchmark/tests/fixtures").join(version).join(".");
    Command::new("cp").arg("-R").arg(fixture).arg(project.path()).exits(0);
    project
}

/// Stops the servers that a test leaves.
pub struct Demo(Project);

impl Demo {
    /// `more` continues the second case, or the file.
    pub fn new(more: &str) -> Self {
        Self(Project::with(&[(SCENARIO, &format!("{CASES}{more}\n")), ("engine.yaml", ENGINE), ("load.yaml", LOAD)]))
    }

    /// With a second case that runs for ten minutes.
    pub fn endless() -> Self {
        Self::new("    vllmArgs: {num-prompts: 12000, request-rate: 20}")
    }

    pub fn run(&self, words: &str) -> Command {
        let mut command = self.command(&format!("run {words}"));
        command.env("BENCHMARK_SIMULATE_WHOLE", "true");
        command
    }

    pub fn git(&self, words: &str) -> String {
        let mut git = isolated(Command::new("git"), self.path());
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]);
        git.args(words.split_whitespace()).exits(0).trim().into()
    }

    /// Commits all but the results, and gives the hash. The first time, it makes the repository.
    pub fn commit(&self, subject: &str) -> String {
        self.write(".gitignore", "testdata/logs\n.tmp\nout\n");
        self.git("init --quiet --initial-branch main");
        self.git("add --all");
        self.git(&format!("commit --quiet --allow-empty --message {subject}"));
        self.git("rev-parse HEAD")
    }

    pub fn is_serving(&self, case: &str) -> bool {
        std::net::TcpStream::connect(self.result(case)["gatewayURL"].as_str().unwrap().trim_start_matches("http://"))
            .is_ok()
    }

    pub fn server_count(&self) -> usize {
        self.path().join(".tmp/servers").read_dir().map_or(0, Iterator::count)
    }
}

impl Deref for Demo {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        let _ = self.command("clean --target simulated").output();
    }
}
