//! vLLM's router, its Rust frontend and its own client.

use serde_json::{Value, json};

use super::{RUN, assert_recovered_from_a_kill, model, sealed, served, steady_load, totals, warnings};
use crate::sandbox::part;
use crate::support::project::Project;
use crate::support::{Expect, assert_contains, workspace};

const ROUTER: &str = "vllm-router --host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 \
    --worker-startup-check-interval 1 --policy round_robin";
const SIMULATOR: &str = "brixbench sim --port {port} --model smol";
const TOKENS: [&str; 2] = ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"];
const TRANSFERS: &str = "vllm:nixl_bytes_transferred_count";

fn project(engine: Value, counters: &[&str]) -> Project {
    let case = json!({"name": "case", "provider": "process", "engine": engine, "benchmark": "load.yaml", "expect": {"counters": counters}});
    let load = json!({"kind": "native", "vllmArgs": {
        "model": "smol", "tokenizer": model(), "num-prompts": 24, "request-rate": "inf", "concurrency": 4,
        "random-prefix-len": 0, "random-input-len": 200, "random-output-len": 16,
    }});
    let scenario = json!({"Scenario": "vllm", "Tests": [case]});
    Project::with(&[("scenario.yaml", &scenario.to_string()), ("load.yaml", &load.to_string())])
}

fn frontend() -> Value {
    let core = workspace().join("xtask/scripts/vllm_engine_core.py");
    let serve = format!(
        "vllm-rs serve {} --served-model-name smol --host 127.0.0.1 --port {{port}} --data-parallel-size 1 \
         --data-parallel-size-local 0 --handshake-port {{port.handshake}} --enable-prompt-tokens-details",
        model()
    );
    json!({"serves": "frontend", "processes": [
        {"name": "frontend", "command": serve},
        {"name": "core", "command": ["python3", core, "{frontend.port.handshake}"]},
    ]})
}

/// A router passes `GET /metrics` on to its workers in turn, and that page must not count again.
#[test]
#[ignore = "needs vllm-router; run by cargo xtask e2e"]
fn each_worker_behind_routers_is_counted_once() {
    let processes = json!([
        {"name": "worker", "command": SIMULATOR, "replicas": 2},
        {"name": "inner", "command": format!("{ROUTER} --prometheus-port {{port.own}} --worker-urls {{worker.urls}}")},
        {"name": "outer", "command": format!("{ROUTER} --worker-urls {{inner.urls}}")},
    ]);
    let project = project(json!({"processes": processes}), &TOKENS);
    sealed(&project, "VLLM", RUN).exits(0);

    let result = project.result("case");
    assert_eq!(result["provenance"]["requestsPerPod"], json!({"worker-0": 12, "worker-1": 12}));
    let [ours, theirs] = totals(&result, TOKENS);
    assert_eq!(ours, theirs);
    assert!(!warnings(&result).contains("engine.metrics"), "{result:#}");
}

#[test]
#[ignore = "needs vllm-router; run by cargo xtask e2e"]
fn in_prefill_and_decode_mode_every_request_moves_its_kv_cache() {
    let mode =
        "--prometheus-port {port.metrics} --vllm-pd-disaggregation --prefill={prefill.urls} --decode={decode.urls}";
    let processes = json!([
        {"name": "prefill", "command": SIMULATOR, "replicas": 2},
        {"name": "decode", "command": SIMULATOR},
        {"name": "router", "command": format!("{ROUTER} {mode}")},
    ]);
    let project = project(json!({"processes": processes}), &[TRANSFERS]);
    sealed(&project, "VLLM", RUN).exits(0);

    let provenance = &project.result("case")["provenance"];
    assert_eq!(provenance["counterRises"][TRANSFERS], 24.0);
    assert_eq!(provenance["requestsPerPod"], json!({"decode": 24, "prefill-0": 12, "prefill-1": 12}));
}

#[test]
#[ignore = "needs vllm-router and llama-server; run by cargo xtask e2e"]
fn the_router_counts_the_requests_of_workers_that_do_not() {
    let flags = "-a smol --host 127.0.0.1 --port {port} -c 2048 -t 1 --offline --no-ui --metrics";
    let llama = format!("{} -m {} {flags}", part("LLAMA_SERVER").display(), part("GGUF").display());
    let processes = json!([
        {"name": "llama", "command": llama, "replicas": 2},
        {"name": "router", "command": format!("{ROUTER} --prometheus-port {{port.metrics}} --worker-urls {{llama.urls}}")},
    ]);
    let project = project(json!({"processes": processes}), &[]);
    project.edit("load.yaml", r#""num-prompts":24"#, r#""num-prompts":4"#);
    sealed(&project, "VLLM", RUN).exits(0);
    assert_eq!(project.result("case")["provenance"]["requestsPerPod"], json!({"llama-0": 2, "llama-1": 2}));
}

#[test]
#[ignore = "needs vllm-router; run by cargo xtask e2e"]
fn pages_that_a_router_passes_on_prove_nothing() {
    let worker = |port: u16| format!("brixbench sim --port {port} --model smol &");
    let urls = "http://127.0.0.1:8001 http://127.0.0.1:8002";
    let script = format!("{} {} exec {ROUTER} --worker-urls {urls}", worker(8001), worker(8002));
    let mut engine = json!({"command": ["sh", "-c", script]});
    let said = sealed(&project(engine.clone(), &TOKENS), "VLLM", RUN).exits(1);
    assert_contains(&said, "several engines answer there");

    engine["metrics"] = urls.split(' ').collect();
    let project = project(engine, &TOKENS);
    sealed(&project, "VLLM", RUN).exits(0);
    assert_eq!(served(&project.result("case")), (vec!["127.0.0.1:8001", "127.0.0.1:8002"], 24));
}

#[test]
#[ignore = "needs vllm-rs; run by cargo xtask e2e"]
fn the_token_totals_are_those_of_the_rust_frontend() {
    let project = project(frontend(), &TOKENS);
    sealed(&project, "VLLM", RUN).exits(0);

    let result = project.result("case");
    let [ours, theirs] = totals(&result, TOKENS);
    assert_eq!(ours, theirs);
    assert_eq!(served(&result), (vec!["frontend"], 24));
    assert!(!warnings(&result).contains("quick-ack"), "{result:#}");
    assert_eq!(crate::support::warnings_of(&result), [""; 0]);
}

mod full {
    use brixbench_deploy::client::vllm::{Dialect, arguments};

    use super::*;

    #[test]
    #[ignore = "needs vllm-router; run by cargo xtask e2e --full"]
    fn a_worker_behind_the_router_is_killed() {
        let processes = json!([
        {"name": "worker", "command": SIMULATOR, "replicas": 2},
        {"name": "router", "command": format!("{ROUTER} --prometheus-port {{port.metrics}} --worker-urls {{worker.urls}}")},
        ]);
        let project = project(json!({"processes": processes}), &[]);
        let keys = format!(r#""events":[{{"at":"8s","kill":"worker"}}],"vllmArgs":{},"provider""#, steady_load());
        project.edit("scenario.yaml", r#""provider""#, &keys);
        assert_recovered_from_a_kill(&sealed(&project, "VLLM", RUN).exits(0), &project.result("case"));
    }

    /// With the arguments that its pod would get, on a frontend that the harness has left running.
    #[test]
    #[ignore = "needs vllm and vllm-rs; run by cargo xtask e2e --full"]
    fn vllms_own_client_takes_our_arguments_and_we_get_its_figures_from_its_file() {
        let project = project(frontend(), &TOKENS);
        let workload = &brixbench_scenario::read(&project.path().join("scenario.yaml")).unwrap().cases[0].workload;
        let arguments = arguments(workload, "URL", 1, Dialect { endpoint_type: false, header: true });
        let arguments = shlex::try_join(arguments.iter().map(String::as_str)).unwrap().replace("URL", "$url");
        let script = format!(
            "trap 'brixbench clean --target simulated' EXIT
             brixbench run --scenario scenario.yaml --benchmark.cleanup=false
             url=$(grep -o 'http://127[0-9.:]*' testdata/logs/*/summary.json)
             {} bench serve {arguments} --save-result --save-detailed --result-filename theirs.json",
            part("VLLM_CLIENT").display()
        );
        sealed(&project, "VLLM", &script).exits(0);
        project.command("analyze theirs.json --out again").exits(0);

        let read = |path: &str| -> Value { brixbench_store::files::read_json(&project.path().join(path)).unwrap() };
        let (theirs, again, native) = (read("theirs.json"), read("again/bench_results.json"), project.result("case"));
        for key in ["completed", "failed", "total_output_tokens"] {
            assert_eq!([&again[key], &native["metrics"][key]], [&theirs[key]; 2], "{key}");
        }
        for key in ["total_input_tokens", "mean_ttft_ms", "median_tpot_ms", "p99_itl_ms", "output_throughput"] {
            let (ours, theirs) = (again[key].as_f64().unwrap(), theirs[key].as_f64().unwrap());
            assert!((ours - theirs).abs() <= 1e-3 * theirs, "{key}: {ours} against {theirs}");
        }
    }
}
