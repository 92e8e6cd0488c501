//! AIBrix, Dynamo and llm-d: real git, helm, kustomize and buildah against stand-in sources and controllers.

mod aibrix;
mod charts;
mod mirrors;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use brixbench_model::run::{CaseResult, RunFolder};
use serde_json::Value;

use self::mirrors::Mirrors;
use crate::support::{Expect, brixbench, workspace};

pub fn kubeconfig() -> PathBuf {
    std::env::var_os("BRIXBENCH_E2E_KUBECONFIG").unwrap().into()
}

pub fn kubectl(args: &[&str]) -> String {
    Command::new("kubectl").env("KUBECONFIG", kubeconfig()).args(args).exits(0).trim().into()
}

fn object(args: &[&str]) -> Value {
    serde_json::from_str(&kubectl(&[&["get", "--output=json"], args].concat())).unwrap()
}

/// A user's folder beside the mirrors, on a cluster with nothing left of earlier tests.
struct User {
    mirrors: Mirrors,
    home: PathBuf,
}

impl User {
    fn new() -> Self {
        let mirrors = Mirrors::start();
        let user = Self { home: mirrors.path("home"), mirrors };
        let workload = "{kind: native, image: 'brixbench.local/client:dev', vllmArgs: {model: qwen3-8b, tokenizer: builtin, \
                        num-prompts: 6, concurrency: 2, request-rate: inf, random-input-len: 32, random-output-len: 8}}";
        user.write("workload.yaml", workload);
        user.brixbench(&["clean", "--target=cluster"]).exits(0);
        user
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        self.mirrors.write(&format!("home/{name}"), text)
    }

    fn brixbench(&self, args: &[&str]) -> Command {
        let mut command = brixbench(&self.home);
        self.mirrors.apply(command.args(args).env("KUBECONFIG", kubeconfig()));
        command
    }

    fn run(&self, scenario: &Path) -> Command {
        // So that `last_run` has only one to choose from.
        fs::remove_dir_all(self.home.join("testdata/logs")).ok();
        self.brixbench(&["run", "--scenario", scenario.to_str().unwrap()])
    }

    /// Runs a scenario of one case, called `case`, with these keys and a bundled manifest.
    fn run_case(&self, manifest: &str, keys: &str) -> Command {
        let engine = format!("{{type: vllm, manifest: {}}}", bundled(&format!("deployments/{manifest}")).display());
        let case = format!("{{name: case, engine: {engine}, benchmark: workload.yaml, {keys}}}");
        self.run(&self.write("scenario.yaml", &format!("{{Scenario: test, Tests: [{case}]}}")))
    }

    fn last_run(&self) -> RunFolder {
        let mut runs = fs::read_dir(self.home.join("testdata/logs")).unwrap().map(|entry| entry.unwrap().path());
        RunFolder::open(&runs.find(|path| path.is_dir()).unwrap()).unwrap()
    }

    fn result(&self, case: &str) -> CaseResult {
        self.last_run().summary.results.into_iter().find(|result| result.testcase == case).unwrap()
    }

    /// A file that a case kept, or all those of a folder, joined.
    fn evidence(&self, case: &str, name: &str) -> String {
        let path = self.last_run().case_dir(case).join(name);
        let files = fs::read_dir(&path).map_or(vec![path], |all| all.map(|entry| entry.unwrap().path()).collect());
        files.iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }
}

fn bundled(path: &str) -> PathBuf {
    workspace().join("testdata").join(path)
}
