//! AIBrix, Dynamo and llm-d: real git, helm, kustomize and buildah against stand-in sources and controllers.

mod aibrix;
mod charts;
mod mirrors;

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use brixbench_model::run::{CaseResult, RunFolder};
use serde_json::Value;

use self::mirrors::Mirrors;
use crate::sandbox::{kubectl, on_cluster};
use crate::support::project::Project;
use crate::support::workspace;

const WORKLOAD: &str = "
kind: native
image: brixbench.local/client:dev
vllmArgs: {model: qwen3-8b, tokenizer: builtin, num-prompts: 6, concurrency: 2, request-rate: inf, random-input-len: 32,
  random-output-len: 8}
";

fn object(words: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get --output=json {words}"))).unwrap()
}

fn bundled(path: &str) -> PathBuf {
    workspace().join("testdata").join(path)
}

/// A project whose runs take their sources from the mirrors.
struct User {
    project: Project,
    mirrors: Mirrors,
}

impl User {
    fn new() -> Self {
        Self { project: Project::with(&[("workload.yaml", WORKLOAD)]), mirrors: Mirrors::start() }
    }

    fn brixbench(&self, words: &str) -> Command {
        let mut command = on_cluster(self.command(words));
        self.mirrors.apply(&mut command);
        command
    }

    fn run(&self, scenario: &Path) -> Command {
        let mut command = self.brixbench("run --scenario");
        command.arg(scenario);
        command
    }

    /// Runs a scenario of one case, called `case`, with these keys and a bundled manifest.
    fn run_case(&self, manifest: &str, keys: &str) -> Command {
        let engine = format!("{{type: vllm, manifest: {}}}", bundled(&format!("deployments/{manifest}")).display());
        let case = format!("{{name: case, engine: {engine}, benchmark: workload.yaml, {keys}}}");
        self.write("scenario.yaml", &format!("{{Scenario: test, Tests: [{case}]}}"));
        self.run(Path::new("scenario.yaml"))
    }

    /// Writes a file, and gives the flag that names it to kubectl.
    fn manifest(&self, text: &str) -> String {
        self.write("manifest.yaml", &format!("---\n{text}"));
        format!("--filename={}", self.path().join("manifest.yaml").display())
    }

    fn results(&self) -> Vec<CaseResult> {
        RunFolder::open(&self.run_dir()).unwrap().summary.results
    }

    fn result(&self, case: &str) -> CaseResult {
        self.results().into_iter().find(|result| result.testcase == case).unwrap()
    }

    /// A file that a case kept, or all those of a folder, joined.
    fn evidence(&self, case: &str, name: &str) -> String {
        let path = self.run_dir().join(case).join(name);
        let files = fs::read_dir(&path).map_or(vec![path], |all| all.map(|entry| entry.unwrap().path()).collect());
        files.iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }
}

impl Deref for User {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Drop for User {
    /// One failed test must not fail the rest.
    fn drop(&mut self) {
        let _ = self.brixbench("clean").env("BENCHMARK_STRIP_FINALIZERS", "true").output();
    }
}
