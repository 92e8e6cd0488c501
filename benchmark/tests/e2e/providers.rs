//! AIBrix, Dynamo and llm-d: real git, helm, kustomize and buildah against stand-in sources and controllers.

pub mod aibrix;
mod charts;
mod gpu_hours;
pub mod mirrors;
mod shared_cluster;

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use brixbench_model::CaseResult;
use brixbench_store::RunFolder;
use serde_json::Value;

use self::mirrors::Mirrors;
use crate::sandbox::{kubectl, on_cluster};
use crate::support::project::Project;
use crate::support::{Expect, workspace};

const WORKLOAD: &str = "
kind: native
image: brixbench.local/client:dev
vllmArgs: {model: qwen3-8b, tokenizer: builtin, num-prompts: 6, concurrency: 2, request-rate: inf, random-input-len: 32,
  random-output-len: 8}
";

pub fn object(words: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get --output=json {words}"))).unwrap()
}

pub fn bundled(path: &str) -> PathBuf {
    workspace().join("testdata").join(path)
}

/// A project whose runs take their sources from the mirrors.
pub struct User {
    project: Project,
    pub mirrors: Mirrors,
}

impl User {
    fn new() -> Self {
        Self::with(Mirrors::of_all())
    }

    pub fn with(mirrors: Mirrors) -> Self {
        Self { project: Project::with(&[("workload.yaml", WORKLOAD)]), mirrors }
    }

    /// Runs a bundled scenario with these edits, and with its load cut down to seconds.
    pub fn run_bundled(&self, scenario: &str, edits: &[(&str, &str)]) -> Command {
        Command::new("cp")
            .arg("-r")
            .args(["benchmarks", "deployments"].map(bundled))
            .arg(self.folder("testdata"))
            .exits(0);
        for (file, from, to) in [
            ("chat-light", "num-prompts: 200\n  request-rate: 1\n", "num-prompts: 40\n  request-rate: 10\n"),
            ("shared-prefixes", "num-prefixes: 128", "num-prefixes: 16"),
            ("shared-prefixes", "num-prompts: 1280\n  request-rate: 8", "num-prompts: 96\n  request-rate: 8"),
        ] {
            self.edit(&format!("testdata/benchmarks/{file}.yaml"), from, to);
        }
        for file in ["chat-light", "shared-prefixes"] {
            self.edit(&format!("testdata/benchmarks/{file}.yaml"), "Qwen/Qwen3-8B", "builtin");
        }
        let text = fs::read_to_string(bundled(&format!("scenarios/{scenario}.yaml"))).unwrap();
        self.write("scenario.yaml", &edits.iter().fold(text, |text, (from, to)| text.replace(from, to)));
        self.run(Path::new("scenario.yaml"))
    }

    fn folder(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.path().join(name)).unwrap();
        self.path().join(name)
    }

    pub fn brixbench(&self, words: &str) -> Command {
        let mut command = on_cluster(self.command(words));
        self.mirrors.apply(command.env("BENCHMARK_READY_TIMEOUT", "4m"));
        command
    }

    pub fn run(&self, scenario: &Path) -> Command {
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
    pub fn manifest(&self, text: &str) -> String {
        self.write("manifest.yaml", &format!("---\n{text}"));
        format!("--filename={}", self.path().join("manifest.yaml").display())
    }

    fn results(&self) -> Vec<CaseResult> {
        RunFolder::open(&self.run_dir()).unwrap().summary.results
    }

    pub fn result(&self, case: &str) -> CaseResult {
        self.results().into_iter().find(|result| result.testcase == case.into()).unwrap()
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
