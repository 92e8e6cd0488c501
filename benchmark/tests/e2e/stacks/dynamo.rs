//! Dynamo's frontend and mocker workers.

use rstest::rstest;
use serde_json::{Value, json};

use super::{RUN, assert_recovered_from_a_kill, model, sealed, served, steady_load, totals, warnings};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains, workspace};

const TOKENS: [&str; 2] = ["dynamo_frontend_input_sequence_tokens_sum", "dynamo_frontend_output_tokens_total"];
const TTFT: [&str; 2] =
    ["dynamo_frontend_time_to_first_token_seconds_sum", "dynamo_frontend_time_to_first_token_seconds_count"];

/// The example as it is shipped, with the model from a folder.
fn example() -> Project {
    let read = |path: &str| {
        let text = std::fs::read_to_string(workspace().join(path)).unwrap();
        let download = regex::Regex::new(r"\$\(hf download .*\)|HuggingFaceTB/\S+").unwrap();
        download.replace_all(&text, regex::NoExpand(&model())).into_owned()
    };
    let load = "testdata/benchmarks/small-prefixes.yaml";
    Project::with(&[("scenario.yaml", &read("testdata/examples/dynamo-local.yaml")), (load, &read(load))])
}

/// One case called `dynamo`, with the example's variables, these workers, and short prompts.
fn with_workers(workers: &[Value], keys: Value) -> Project {
    let project = example();
    let shipped: Value =
        serde_yaml::from_reader(std::fs::File::open(project.path().join("scenario.yaml")).unwrap()).unwrap();
    let frontend = json!({"name": "frontend", "command": "python3 -m dynamo.frontend --http-port {port}"});
    let engine = json!({"env": shipped["Tests"][0]["engine"]["env"], "processes": ([workers, &[frontend]].concat())});
    let mut case = json!({"name": "dynamo", "provider": "process", "engine": engine, "benchmark": "load.yaml"});
    case["expect"] = json!({"counters": ([TOKENS, TTFT].concat())});
    case.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    let load = json!({"kind": "native", "vllmArgs": {
        "model": "smol", "tokenizer": model(), "num-prompts": 40, "request-rate": "inf", "concurrency": 1,
        "random-prefix-len": 0, "random-input-len": 200, "random-output-len": 16,
    }});
    project.write("scenario.yaml", &json!({"Scenario": "dynamo", "Tests": [case]}).to_string());
    project.write("load.yaml", &load.to_string());
    project
}

fn mocker(flags: &str) -> String {
    format!("python3 -m dynamo.mocker --model-path {} --model-name smol --block-size 16 {flags}", model())
}

fn worker(name: &str, flags: &str) -> Value {
    json!({"name": name, "command": mocker(flags), "env": {"DYN_SYSTEM_PORT": "{port}"}})
}

#[test]
#[ignore = "needs ai-dynamo; run by cargo xtask e2e"]
fn the_example_finds_that_kv_routing_caches_more_than_round_robin() {
    let project = example();
    assert_contains(&sealed(&project, "DYNAMO", RUN).exits(0), "dynamo-kv against dynamo-round-robin: pass");

    let results = ["dynamo-round-robin", "dynamo-kv"].map(|case| project.result(case));
    let [round_robin, kv] = results.each_ref().map(|result| result["metrics"]["cached_token_share"].as_f64().unwrap());
    println!("cached share: round-robin {round_robin:.3}, kv {kv:.3}");
    assert!(kv > round_robin, "{kv} against {round_robin}");
    for result in &results {
        let [ours, theirs] = totals(result, TOKENS);
        assert_eq!(ours, theirs);
        assert_eq!(served(result), (vec!["worker-0", "worker-1", "worker-2", "worker-3"], 48));
        assert_eq!(result["simulated"], true);
    }
    let cache = &project.json("comparison.json")["comparisons"][0]["explanation"]["cache"];
    assert!(cache["candidate"]["cached"].as_f64() > cache["baseline"]["cached"].as_f64(), "{cache}");
    // So every worker served from the first request on.
    assert!(results[0]["provenance"]["requestsPerPod"].as_object().unwrap().values().all(|count| count == 12));
    assert_eq!(project.json("dynamo-kv/engine-metrics.json")["engines"].as_array().unwrap().len(), 4);
}

#[test]
#[ignore = "needs ai-dynamo; run by cargo xtask e2e"]
fn disaggregated_workers_each_see_every_request() {
    let workers = ["prefill", "decode"].map(|stage| worker(stage, &format!("--disaggregation-mode {stage}")));
    // In Dynamo's log, colour codes stand between these words.
    let expect = json!({"counters": TOKENS, "logs": ["INFO dynamo_llm"]});
    let project = with_workers(&workers, json!({"expect": expect}));
    sealed(&project, "DYNAMO", RUN).exits(0);

    let result = project.result("dynamo");
    assert_eq!(result["provenance"]["requestsPerPod"], json!({"decode": 40, "prefill": 40}));
    assert!(crate::support::warnings_of(&result).iter().all(|it| it.contains("an ordinary client")), "{result:#}");
    let [ours, theirs] = totals(&result, TOKENS);
    assert_eq!(ours, theirs);
}

#[test]
#[ignore = "needs ai-dynamo; run by cargo xtask e2e"]
fn with_quick_ack_the_mean_ttft_is_the_servers_own_and_without_it_the_wait_is_named() {
    let project = with_workers(
        &[worker("worker", "")],
        json!({"matrix": {"quick-ack": [true, false]}, "vllmArgs": {"num-warmups": 20}}),
    );
    sealed(&project, "DYNAMO", RUN).exits(0);

    let (quick, ordinary) = (project.result("dynamo-quick-ack-true"), project.result("dynamo-quick-ack-false"));
    let [sum, count] = TTFT.map(|name| quick["provenance"]["counterRises"][name].as_f64().unwrap());
    let (ours, theirs) = (quick["metrics"]["mean_ttft_ms"].as_f64().unwrap(), 1e3 * sum / count);
    println!(
        "mean TTFT: {ours:.1} ms, by the server {theirs:.1}, without quick-ack {:.1}",
        ordinary["metrics"]["mean_ttft_ms"].as_f64().unwrap()
    );
    assert!((ours - theirs).abs() <= 0.1 * theirs + 3.0, "{ours} ms against the server's {theirs}");
    assert!(!warnings(&quick).contains("came together"));
    assert!(ours >= 30.0 || warnings(&quick).contains("an ordinary client would likely wait 40 ms"), "{quick:#}");
    assert_contains(&warnings(&ordinary), "delayed TCP acknowledgement");
}

#[test]
#[ignore = "needs ai-dynamo; run by cargo xtask e2e"]
fn agent_sessions_in_every_api_agree_with_the_frontends_counts() {
    let backends = ["openai-chat", "openai-responses", "anthropic-messages"];
    let agents = json!({
        "dataset-name": "agent_trace", "num-prompts": 2, "agent-turns": 3, "agent-system-len": 128, "input-len": 256,
        "agent-growth-len": 256, "output-len": 16, "agent-think-ms": 10, "agent-children": 1, "agent-child-turns": 2,
        "session-header": "x-dynamo-session-id", "parent-session-header": "x-dynamo-parent-session-id",
    });
    let project = with_workers(&[worker("worker", "")], json!({"vllmArgs": agents, "matrix": {"backend": backends}}));
    project.edit("scenario.yaml", "--http-port", "--enable-anthropic-api --http-port");
    sealed(&project, "DYNAMO", RUN).exits(0);

    for result in backends.map(|backend| project.result(&format!("dynamo-{backend}"))) {
        let ([ours, theirs], metrics) = (totals(&result, TOKENS), &result["metrics"]);
        assert_eq!((ours, &metrics["completed"]), (theirs, &json!(10)), "{result:#}");
        let [cached, ideal] =
            ["cached", "ideal_cached"].map(|it| metrics[format!("{it}_token_share")].as_f64().unwrap());
        assert!((cached - ideal).abs() < 0.1, "{}: {cached} against {ideal}", result["testcase"]);
    }
}

mod full {
    use super::*;

    /// The load is lighter than the example's, since Dynamo's router gives up cache hits to relieve a busy worker.
    #[test]
    #[ignore = "needs ai-dynamo; run by cargo xtask e2e --full"]
    fn kv_routing_is_explained_by_the_cache() {
        let project = example();
        project.edit("testdata/benchmarks/small-prefixes.yaml", "request-rate: 6", "request-rate: 4");
        sealed(&project, "DYNAMO", RUN).exits(0);
        let explanation = &project.json("comparison.json")["comparisons"][0]["explanation"];
        println!("{}", explanation["sentences"]);
        assert_eq!(explanation["cause"], "cache", "{explanation:#}");
    }

    #[test]
    #[ignore = "needs ai-dynamo; run by cargo xtask e2e --full"]
    fn a_worker_behind_the_frontend_is_killed() {
        let mut workers = worker("worker", "");
        workers["replicas"] = 2.into();
        let project =
            with_workers(&[workers], json!({"events": [{"at": "8s", "kill": "worker"}], "vllmArgs": steady_load()}));
        assert_recovered_from_a_kill(&sealed(&project, "DYNAMO", RUN).exits(0), &project.result("dynamo"));
    }

    /// The frontend answers 404 meanwhile.
    #[rstest]
    #[case::with_a_port("DYN_SYSTEM_PORT={port}")]
    #[case::without_one("")]
    #[ignore = "needs ai-dynamo; run by cargo xtask e2e --full"]
    fn a_worker_that_takes_long_to_start_is_awaited(#[case] variable: &str) {
        let script = format!("sleep 25; {variable} exec {}", mocker(""));
        let project = with_workers(&[json!({"name": "worker", "command": ["sh", "-c", script]})], json!({}));
        sealed(&project, "DYNAMO", RUN).exits(0);
        assert_eq!(project.result("dynamo")["metrics"]["completed"], 40);
    }
}
