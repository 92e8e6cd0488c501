mod errors;
mod files;
mod own_objects;
mod plans;
mod processes;
mod settings;
mod shape;
mod topology;
mod traffic;
mod vllm_client;

use std::path::Path;

use brixbench_scenario::Scenario;

const SCENARIO: &str = "\
Scenario: demo
Tests:
  - name: one
    provider: aibrix
    version: v0.6.0
    fullstack: false
    engine:
      type: vllm
      manifest: engine.yaml
    benchmark: load.yaml
";

const WORKLOAD: &str = "\
kind: vllm-bench
image: client
warmupRequests: 2
vllmArgs:
  model: m
  concurrency: 4
  ignore-eos: true
  goodput: [ttft:500, tpot:50]
";

const MANIFEST: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine
spec:
  replicas: 2
  template:
    spec:
      containers:
        - command: [vllm, serve, m]
---
apiVersion: v1
kind: Service
metadata: {name: front}
spec:
  ports: [{port: 8000}]
";

/// Replacements, each made in whichever of the three files holds its text.
type Edits<'a> = &'a [(&'a str, &'a str)];

/// Errors come without the folder.
fn read(edits: Edits) -> Result<Scenario, String> {
    read_saved(edits, |text| text.into_bytes())
}

fn read_saved(edits: Edits, save: impl Fn(String) -> Vec<u8>) -> Result<Scenario, String> {
    let mut files = [("demo.yaml", SCENARIO), ("load.yaml", WORKLOAD), ("engine.yaml", MANIFEST)]
        .map(|(n, text)| (n, text.to_owned()));
    for (from, to) in edits {
        let (_, text) = files.iter_mut().find(|(_, text)| text.contains(from)).unwrap_or_else(|| panic!("no `{from}`"));
        *text = text.replacen(from, to, 1);
    }
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path().canonicalize().unwrap();
    files.into_iter().for_each(|(name, text)| std::fs::write(folder.join(name), save(text)).unwrap());
    let scenario = brixbench_scenario::read(&folder.join("demo.yaml"));
    scenario.map_err(|error| without(&folder, &format!("{error:#}")))
}

fn without(folder: &Path, text: &str) -> String {
    text.replace(&format!("{}/", folder.display()), "")
}

/// Adds keys to the case, or to the file where they are not indented.
fn adding(keys: &str) -> Result<Scenario, String> {
    read(&[("    benchmark: load.yaml\n", &format!("    benchmark: load.yaml\n{keys}\n"))])
}
