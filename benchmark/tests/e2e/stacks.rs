//! Real routers and frontends as local processes, each run in a network namespace that has only loopback.

mod dynamo;
mod vllm;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::part;
use crate::support::isolated;
use crate::support::project::Project;

/// Several of these programs listen on every address, or report their use, whatever they are told.
fn sealed(project: &Project, programs: &str, script: &str) -> Command {
    let mut command = isolated(Command::new("unshare"), project.path());
    command.args(["--net", "sh", "-ec", &format!("ip link set lo up\n{script}")]);
    let ours = Path::new(env!("CARGO_BIN_EXE_brixbench")).parent().unwrap().display();
    command.env("PATH", format!("{}:{ours}:{}", part(programs).display(), std::env::var("PATH").unwrap()));
    let quiet =
        [("DO_NOT_TRACK", "1"), ("VLLM_NO_USAGE_STATS", "1"), ("HF_HUB_OFFLINE", "1"), ("OTEL_SDK_DISABLED", "true")];
    command.envs(quiet);
    command
}

const RUN: &str = "exec brixbench run --scenario scenario.yaml";

fn model() -> String {
    part("TOKENIZER").into_string().unwrap()
}

/// The client's totals of input and output tokens, and how far these two counters of the server rose.
fn totals(result: &Value, counters: [&str; 2]) -> [[Option<f64>; 2]; 2] {
    let ours = ["total_input_tokens", "total_output_tokens"].map(|key| result["metrics"][key].as_f64());
    assert!(ours.iter().all(|total| *total > Some(0.0)), "{result:#}");
    [ours, counters.map(|name| result["provenance"]["counterRises"][name].as_f64())]
}

/// The names of the workers, and their requests together.
fn served(result: &Value) -> (Vec<&str>, u64) {
    let counts = result["provenance"]["requestsPerPod"].as_object().unwrap();
    (counts.keys().map(String::as_str).collect(), counts.values().filter_map(Value::as_u64).sum())
}

/// Gives the load of a drill: 30 s of long replies, of which several are always in flight.
fn steady_load() -> Value {
    serde_json::json!({"num-prompts": 300, "request-rate": 10, "concurrency": false, "random-output-len": 200, "goodput": "ttft:5000"})
}

/// Prints what a kill cost, and checks that it hit a serving worker and that the stack recovered.
fn assert_recovered_from_a_kill(said: &str, result: &Value) {
    let (metrics, event) = (&result["metrics"], &result["metrics"]["events"][0]);
    println!("{event:#}");
    crate::support::assert_contains(said, "Killing one of 2 worker processes lost ");
    assert_eq!((&event["hit"][0]["was_serving"], &metrics["requests_lost"]), (&Value::Bool(true), &metrics["failed"]));
    assert!(metrics["requests_cut"].as_u64() > Some(0) && metrics["recovery_s"].is_number(), "{metrics:#}");
}

fn warnings(result: &Value) -> String {
    result["warnings"].to_string()
}
