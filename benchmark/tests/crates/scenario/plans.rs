use brixbench_model::Stage;
use brixbench_scenario::{Flag, Provider, Source};
use rstest::rstest;
use serde_json::json;

use crate::scenario::{adding, read};

#[test]
fn a_workload_gets_the_go_brixbenchs_defaults() {
    let scenario = read(&[("ignore-eos: true", "ignore-eos: false\n  profile: true\n  seed: 7")]).unwrap();
    let words: Vec<_> = scenario.cases[0].workload.options.written().iter().flat_map(Flag::words).collect();
    insta::assert_snapshot!(words.join(" "), @"--model m --max-concurrency 4 --profile --seed 7 --goodput ttft:500 tpot:50 --backend openai-chat --endpoint /v1/chat/completions --request-rate 8 --num-prompts 1000 --dataset-name random --random-prefix-len 512 --random-input-len 8192 --random-output-len 256 --ready-check-timeout-sec 30 --metric-percentiles 50,90,95,99 --percentile-metrics ttft,tpot,itl,e2el");
    assert!(scenario.cases[0].workload.not_native.as_ref().unwrap().contains("vllmArgs.profile"));
}

#[test]
fn text_that_looks_like_a_number_stays_as_typed() {
    let scenario =
        read(&[("version: v0.6.0", "commit: 0123e45\n    gateway: {env: {A: 1.50, B: null, C: no}}")]).unwrap();
    let Provider::Aibrix(aibrix) = &scenario.cases[0].serving.stack().unwrap().provider else { panic!() };
    assert_eq!(aibrix.source, Source::Commit("0123e45".into()));
    assert_eq!(Vec::from_iter(aibrix.gateway_env.values().map(Option::as_deref)), [Some("1.50"), None, Some("no")]);
}

#[test]
fn a_variable_fills_a_value_and_cannot_add_structure() {
    let scenario = read(&[
        ("fullstack: false", "variables: {N: 3, FLAG: \"a\\nkind: Secret\"}"),
        ("replicas: 2", "replicas: ${N}"),
        ("serve, m]", "serve, m, '${FLAG} ${HOME}', '${N}']"),
    ]);
    let stack = scenario.unwrap().cases[0].serving.stack().unwrap().clone();
    let spec = &stack.manifest.objects[0].body["spec"];
    assert_eq!(spec["replicas"], 3);
    assert_eq!(
        spec["template"]["spec"]["containers"][0]["command"].as_array().unwrap()[3..],
        ["a\nkind: Secret ${HOME}", "3"]
    );
}

#[rstest]
#[case("", json!({"rdma/ib": "0"}))]
#[case("variables: {KIND: rdma/hca, COUNT: 1}", json!({"rdma/hca": "1"}))]
fn a_variable_may_have_a_default_and_stand_in_a_key(#[case] keys: &str, #[case] expected: serde_json::Value) {
    let limits = "replicas: 2\n  limits: {'${KIND|rdma/ib}': '${COUNT|0}'}";
    let scenario = read(&[("fullstack: false", keys), ("replicas: 2", limits)]).unwrap();
    assert_eq!(scenario.cases[0].serving.stack().unwrap().manifest.objects[0].body["spec"]["limits"], expected);
}

#[test]
fn matrices_are_compared_point_by_point() {
    let scenario = adding(
        "    matrix: {rate: [4, 0.5], gateway.env.ROUTING_ALGORITHM: [random]}\n\
         \x20 - {name: two, provider: endpoint, engine: {url: 'http://localhost'}, benchmark: load.yaml, matrix: {routing: random, rate: [4, 0.5]}}\n\
         Compare: [{baseline: one, candidates: [two], thresholds: {p99.9_itl_ms: 20}}]",
    )
    .unwrap();
    let names: Vec<_> = scenario.cases.iter().map(|case| case.name.as_str()).collect();
    assert_eq!(names, ["one-random-r4", "one-random-r0.5", "two-random-r4", "two-random-r0.5"]);
    assert_eq!(scenario.comparisons[1].arms().collect::<Vec<_>>(), [names[1], names[3]]);
    assert_eq!(scenario.comparisons[1].thresholds.len(), 10);
    assert!(scenario.cases[3].workload.options.metric_percentiles.contains(&99.9));
}

#[rstest]
#[case("[vllm, serve, org/m, --served-model-name, m, -tp, '4']", Some("m"), Stage::Both, 4, None)]
#[case(
    r#"[sh, -c, "export MODEL=m\npython3 -m dynamo.vllm --model $MODEL \\\n --is-prefill-worker"]"#,
    Some("m"),
    Stage::Prefill,
    1,
    None
)]
#[case(
    r#"[vllm, serve, m, --kv-transfer-config, '{"kv_connector": "NixlConnector"}']"#,
    Some("m"),
    Stage::Both,
    1,
    Some("NixlConnector")
)]
#[case("[vllm, serve, $(FROM_A_CONFIG_MAP)]", None, Stage::Both, 1, None)]
fn the_topology_is_read_from_the_command(
    #[case] command: &str,
    #[case] model: Option<&str>,
    #[case] stage: Stage,
    #[case] tensor_parallel: u32,
    #[case] backend: Option<&str>,
) {
    let scenario = read(&[("[vllm, serve, m]", command)]).unwrap();
    let topology = &scenario.cases[0].serving.stack().unwrap().topology;
    let role = &topology.roles[0];
    assert_eq!((topology.model.as_deref(), role.replicas), (model, 2));
    assert_eq!((role.stage, role.tensor_parallel, role.kv_backend.as_deref()), (stage, tensor_parallel, backend));
}

#[rstest]
#[case(
    "    gateway: {env: {ROUTING_ALGORITHM: random}}\n    vllmArgs: {routing-strategy: least-request}",
    "contradicts ROUTING_ALGORITHM `random`"
)]
#[case("    vllmArgs: {header: routing-strategy=pd}", "routing `pd` needs prefill and decode roles")]
#[case("    gateway: {env: {ROUTING_ALGORITHM: null}}", "it names no routing strategy")]
#[case(
    "    vllmArgs: {routing: random, concurrency: 2000, num-prompts: 4000}",
    "AIBrix's Envoy as released admits 1024"
)]
#[case("    vllmArgs: {routing: random, model: other}", "asks for the model `other`, and the manifest serves `m`")]
fn a_case_that_would_measure_something_else_is_warned_of(#[case] keys: &str, #[case] warning: &str) {
    let warnings = adding(keys).unwrap().cases[0].warnings.clone();
    assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warnings:?}");
}

#[test]
fn a_routing_strategy_that_nothing_reads_is_warned_of() {
    let scenario = read(&[("aibrix\n    version: v0.6.0", "null"), ("ignore-eos: true", "routing: random")]).unwrap();
    assert!(scenario.cases[0].warnings.concat().contains("`random`, so it does nothing here"));
}

#[test]
fn a_trace_is_sent_whole_and_without_a_cap() {
    let trace = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trace, "{}\n".repeat(1200)).unwrap();
    let options = format!("dataset-name: timed_trace\n  dataset-path: {}", trace.path().display());
    let options = read(&[("concurrency: 4", &options)]).unwrap().cases.remove(0).workload.options;
    assert_eq!((options.num_prompts, options.max_concurrency), (1200, None));
}
