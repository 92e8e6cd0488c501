//! A real inference engine.

use serde_json::{Value, json};

use crate::sandbox::part;
use crate::support::Expect;
use crate::support::project::Project;

const COUNTERS: [&str; 2] = ["llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"];

/// Runs one case called `smol`.
fn run(more_args: Value) -> Project {
    let path = |name: &str| part(name).into_string().unwrap();
    let flags =
        "-a smol --host 127.0.0.1 --port {port} -np 4 -c 4096 -t 1 --offline --no-ui --metrics --no-cache-prompt";
    let command =
        [vec![path("LLAMA_SERVER"), "-m".into(), path("GGUF")], flags.split(' ').map(Into::into).collect()].concat();
    let case = json!({"name": "smol", "provider": "process", "engine": {"command": command}, "benchmark": "load.yaml", "expect": {"counters": COUNTERS}, "vllmArgs": more_args});
    let load = json!({"kind": "native", "vllmArgs": {
        "model": "smol", "tokenizer": path("TOKENIZER"), "num-prompts": 16, "request-rate": "inf",
        "concurrency": 4, "random-prefix-len": 0, "random-input-len": 24, "random-output-len": 8,
    }});
    let scenario = json!({"Scenario": "llama", "Tests": [case]});
    let project = Project::with(&[("llama.yaml", &scenario.to_string()), ("load.yaml", &load.to_string())]);
    project.command("run --scenario llama.yaml").exits(0);
    project
}

#[rstest::rstest]
#[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e"]
fn no_request_is_lost_and_the_token_totals_are_the_servers_own(#[values("openai", "openai-chat")] backend: &str) {
    let project = run(json!({"backend": backend}));
    let result = project.result("smol");
    let (metrics, rises) = (&result["metrics"], &result["provenance"]["counterRises"]);
    assert_eq!([&metrics["completed"], &metrics["failed"], &metrics["total_output_tokens"]], [16, 0, 16 * 8]);
    assert_eq!(
        ["total_input_tokens", "total_output_tokens"].map(|key| metrics[key].as_f64()),
        COUNTERS.map(|name| rises[name].as_f64())
    );
    assert!(backend == "openai-chat" || metrics["total_input_tokens"] == 16 * 24, "{metrics:#}");
    assert!(["prefill", "decode"].iter().all(|part| metrics[format!("server_mean_{part}_ms")].as_f64() > Some(0.0)));
    assert_eq!(result["simulated"], false);
    assert_eq!(crate::support::warnings_of(&result), [""; 0]);
}

mod full {
    use super::*;

    #[rstest::rstest]
    #[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e --full"]
    fn a_real_model_returns_the_code_words_and_leaks_none(#[values("openai", "openai-chat")] backend: &str) {
        let probes = json!({"backend": backend, "answer-probes": 0.5, "num-prompts": 40, "random-input-len": 128, "temperature": 0});
        let result = run(probes).result("smol");
        let metrics = &result["metrics"];
        println!("{metrics:#}");
        assert!(
            metrics["probes"].as_u64() >= Some(10) && metrics["probe_accuracy"].as_f64() >= Some(0.7),
            "{metrics:#}"
        );
        assert_eq!([&metrics["probe_leaks"], &metrics["idle_probes"]], [0, 32]);
        assert_eq!(crate::support::warnings_of(&result), [""; 0]);
    }
}
