//! A real inference engine.

use serde_json::json;

use crate::sandbox::part;
use crate::support::Expect;
use crate::support::project::Project;

#[rstest::rstest]
#[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e"]
fn no_request_is_lost_and_the_token_totals_are_the_servers_own(#[values("openai", "openai-chat")] backend: &str) {
    let path = |name: &str| part(name).into_string().unwrap();
    let flags =
        "-a smol --host 127.0.0.1 --port {port} -np 4 -c 4096 -t 1 --offline --no-ui --metrics --no-cache-prompt";
    let command =
        [vec![path("LLAMA_SERVER"), "-m".into(), path("GGUF")], flags.split(' ').map(Into::into).collect()].concat();
    let counters = ["llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"];
    let case = json!({"name": "smol", "provider": "process", "engine": {"command": command}, "benchmark": "load.yaml", "expect": {"counters": counters}});
    let load = json!({"kind": "native", "vllmArgs": {
        "model": "smol", "backend": backend, "tokenizer": path("TOKENIZER"), "num-prompts": 16, "request-rate": "inf",
        "concurrency": 4, "random-prefix-len": 0, "random-input-len": 24, "random-output-len": 8,
    }});
    let scenario = json!({"Scenario": "llama", "Tests": [case]});
    let project = Project::with(&[("llama.yaml", &scenario.to_string()), ("load.yaml", &load.to_string())]);
    project.command("run --scenario llama.yaml").exits(0);

    let result = project.result("smol");
    let (metrics, rises) = (&result["metrics"], &result["provenance"]["counterRises"]);
    assert_eq!([&metrics["completed"], &metrics["failed"], &metrics["total_output_tokens"]], [16, 0, 16 * 8]);
    assert_eq!(
        ["total_input_tokens", "total_output_tokens"].map(|key| metrics[key].as_f64()),
        counters.map(|name| rises[name].as_f64())
    );
    assert!(backend == "openai-chat" || metrics["total_input_tokens"] == 16 * 24, "{metrics:#}");
    assert_eq!(result["simulated"], false);
    assert_eq!(crate::support::warnings_of(&result), [""; 0]);
}
