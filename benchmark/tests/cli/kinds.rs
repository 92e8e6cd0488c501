//! Each kind of request against the simulator: its metrics, its checks and its gate.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::processes::demo;
use crate::support::{Expect, assert_contains};

const SIMULATOR: &str = "brixbench sim --port {port} --model m --ttft-ms 1";

fn served(flags: &str, args: Value) -> Demo {
    demo(json!({"engine": {"type": "simulator", "command": format!("{SIMULATOR} {flags}")}, "vllmArgs": args}))
}

fn with_schema() -> Value {
    let schema = json!({"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}});
    json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}})
}

fn gates(demo: &Demo) -> Vec<String> {
    let verdict = demo.json("comparison.json");
    let metrics = verdict["comparisons"][0]["metrics"].as_array().unwrap_or_else(|| panic!("{verdict:#}")).iter();
    metrics.map(|metric| metric["metric"].as_str().unwrap().to_owned()).collect()
}

#[rstest]
#[case(json!({"disable-stream": true}), [8, 64])]
#[case(json!({"disable-stream": true, "backend": "openai-chat"}), [8, 64])]
#[case(json!({"disable-stream": true, "backend": "openai-responses"}), [8, 64])]
#[case(json!({"disable-stream": true, "backend": "anthropic-messages"}), [8, 64])]
#[case(json!({"backend": "openai-embeddings", "random-batch-size": 2}), [4, 0])]
#[case(json!({"backend": "vllm-rerank", "dataset-name": "random-rerank", "random-batch-size": 4}), [2, 0])]
fn a_metric_that_a_kind_lacks_is_absent(#[case] args: Value, #[case] expected: [u64; 2]) {
    let demo = served("", args);
    demo.run("").exits(0);
    let result = demo.result("stack");
    let (metrics, [requests, output_tokens]) = (result["metrics"].as_object().unwrap(), expected);
    let of_streams =
        |key: &&String| ["ttft", "tpot", "itl"].iter().any(|name| key.contains(name)) && !key.starts_with("server");
    assert_eq!(metrics.keys().filter(of_streams).collect::<Vec<_>>(), [""; 0]);
    assert_eq!((&metrics["completed"], &metrics["failed"]), (&json!(requests), &json!(0)));
    assert_eq!(metrics.get("total_output_tokens").and_then(Value::as_u64), Some(output_tokens).filter(|it| *it > 0));
    assert_eq!(metrics.get("total_input_sequences").and_then(Value::as_u64), (output_tokens == 0).then_some(8));
    assert!(metrics["median_e2el_ms"].as_f64() > Some(0.0));
}

#[test]
fn generated_images_miss_the_engines_cache() {
    let demo = served("", json!({"backend": "openai-chat", "dataset-name": "random-mm", "num-warmups": 2}));
    demo.run("").exits(0);
    let metrics = &demo.result("stack")["metrics"];
    assert_eq!(json!([metrics["total_generated_images"], metrics["server_image_cache_hit_share"]]), json!([8, 0.0]));
}

#[rstest]
#[case("", 0)]
#[case("--fault leak", 1)]
fn after_cancellations_the_engines_must_be_idle(#[case] fault: &str, #[case] code: i32) {
    let demo =
        served(&format!("--itl-ms 5 {fault}"), json!({"cancel-rate": 0.5, "num-prompts": 20, "random-output-len": 60}));
    let said = demo.run("").exits(code);
    assert_eq!(said.contains("the engines did not return to idle"), code == 1, "{said}");
    let metrics = &demo.result("stack")["metrics"];
    let [completed, cancelled] = ["completed", "cancelled"].map(|key| metrics[key].as_u64().unwrap());
    assert!(cancelled >= 5 && completed + cancelled == 20, "{metrics:#}");
    assert_eq!(json!([metrics["failed"], metrics["error_rate"]]), json!([0, 0.0]));
}

#[test]
fn a_candidate_that_is_faster_because_it_ignores_the_schema_does_not_pass() {
    let case = |name: &str, flags: &str| {
        let args = json!({"backend": "openai-chat", "extra-body": with_schema()});
        let engine = json!({"type": "simulator", "command": format!("{SIMULATOR} {flags}")});
        json!({"name": name, "provider": "process", "engine": engine, "benchmark": "load.yaml", "vllmArgs": args})
    };
    let cases = [case("old", "--itl-ms 5"), case("new", "--fault ignore-schema")];
    let compare = json!([{"baseline": "old", "candidates": ["new"], "repeat": 2}]);
    let demo = Demo::new("");
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": cases, "Compare": compare}).to_string());
    let said = demo.run("").exits(1);
    assert_contains(&said, "100.0% of 8 replies do not fit the JSON schema");
    assert_contains(&said, "new against old: regression");
    assert_eq!(["old", "new"].map(|name| demo.result(name)["metrics"]["invalid_reply_share"].take()), [0.0, 1.0]);
}

#[test]
fn generated_kinds_run_beside_each_other_on_the_simulated_target() {
    let demo = Demo::new("");
    let classes = "classes:
  chat: {}
  whole: {disable-stream: true}
  pictures: {dataset-name: random-mm}
  search: {backend: openai-embeddings, random-batch-size: 2}
  ranking: {backend: vllm-rerank, dataset-name: random-rerank, random-batch-size: 4}
vllmArgs:";
    demo.edit("load.yaml", "vllmArgs:", classes);
    demo.command("run first").exits(0);
    let classes = &demo.result("first")["metrics"]["classes"];
    let of_class =
        |name: &str| (classes[name]["completed"].as_u64().unwrap(), classes[name]["median_ttft_ms"].is_number());
    let expected = [(8, true), (8, false), (8, true), (4, false), (2, false)];
    assert_eq!(["chat", "whole", "pictures", "search", "ranking"].map(of_class), expected);
}

/// Sixty requests of four kinds within 1.2 s.
fn mixed_log() -> String {
    let row = |number: u32| {
        let text = format!("{number} {}", "word ".repeat(200));
        let mut chat = json!({"messages": [{"role": "user", "content": text}], "max_tokens": 8});
        let (url, body) = match number % 4 {
            0 => ("/v1/embeddings", json!({"input": [text, "b"]})),
            1 => ("/v1/rerank", json!({"query": text, "documents": ["a", "b"]})),
            2 => ("/v1/chat/completions", {
                chat["stream"] = true.into();
                chat
            }),
            _ => ("/v1/chat/completions", {
                chat["response_format"] = with_schema()["response_format"].take();
                chat
            }),
        };
        format!("{}\n", json!({"timestamp": 20 * number, "url": url, "body": body}))
    };
    (0..60).map(row).collect()
}

fn replaying(more: &str) -> Demo {
    let demo = Demo::new(more);
    demo.write("log.jsonl", &mixed_log());
    let args = "{model: m, dataset-name: requests, dataset-path: log.jsonl}";
    demo.write("load.yaml", &format!("kind: native\nimage: busybox\nvllmArgs: {args}\n"));
    demo
}

#[test]
fn each_kind_of_a_log_is_reported_and_gated_by_what_it_has() {
    let demo = replaying("    variables: {SLOWDOWN: 8}\nCompare: [{baseline: first, candidates: [second], repeat: 2}]");
    let said = demo.command("check").exits(0);
    assert_contains(&said, "over 1.2 s, at a mean rate of 50.85 a second and a peak of 5");
    assert_contains(&said, "Kinds: 15 streamed, 15 unstreamed, 15 embeddings, 15 rerank; 15 with a JSON schema");
    assert_contains(&demo.run("").exits(1), "second against first: regression");

    let gates = gates(&demo);
    let is_gated = |metric: &str| gates.iter().any(|gate| gate.ends_with(metric));
    for metric in [
        "streamed.median_ttft_ms",
        "rerank.median_e2el_ms",
        "embeddings.input_sequence_throughput",
        "unstreamed.invalid_reply_share",
    ] {
        assert!(is_gated(metric), "{metric}: {gates:?}");
    }
    assert!(
        !["embeddings.median_ttft_ms", "unstreamed.median_tpot_ms", "rerank.output_throughput"]
            .into_iter()
            .any(is_gated)
    );
    assert_contains(&demo.read("report.html"), "Inputs/s");
}

#[test]
fn a_log_from_a_spreadsheet_keeps_its_times() {
    let demo = replaying("");
    demo.write("log.csv", "Exported today\ntime;prompt\n2025-03-02 09:00:00;a\n2025-03-02 09:00:07;b\n");
    demo.edit("load.yaml", "log.jsonl", "log.csv");
    assert_contains(&demo.command("check").exits(0), "Requests: 2 of the file's 2, over 7.0 s");
}

#[test]
fn a_search_says_how_many_times_the_recorded_traffic_can_be_served() {
    let demo = replaying("    capacity: {minScale: 0.5, maxScale: 64}\n    vllmArgs: {goodput: 'e2el:400'}");
    assert_contains(&demo.run("second").exits(0), "times the recorded traffic");
    let scale = demo.result("second")["metrics"]["capacity_traffic_scale"].as_f64().unwrap();
    assert!((0.5..64.0).contains(&scale), "{scale}");
}
