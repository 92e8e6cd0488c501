//! Which options tell two loads apart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use brixbench_scenario::{Case, hash_of_shape};
use rstest::rstest;

use super::read;

#[test]
fn stored_runs_keep_their_hashes() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/crates/scenario/shape/scenario.yaml");
    let hash = |case: &Case| (case.name.clone(), hash_of_shape(&case.workload.shape(&case.workload.options)));
    let hashes: BTreeMap<_, _> = brixbench_scenario::read(&path).unwrap().cases.iter().map(hash).collect();
    assert_eq!(hashes, serde_json::from_str(include_str!("shape/released.json")).unwrap());
}

const REQUESTS: &str = "dataset-name: requests, dataset-path: /x";
const CUSTOM: &str = "backend: openai, dataset-name: custom, dataset-path: /x";
const THINKING: &str = "chat-template-kwargs: {enable_thinking: true}";

#[rstest]
#[case("native", "", "port: 1, routing: pd, save-result: true, model: other", "")]
#[case("native", "backend: openai", "backend: vllm, input-len: 8192, custom-output-len: 3", "")]
#[case("native", "rate: inf", "rate: inf, burstiness: 2", "")]
#[case("native", "", "seed: 2, input-len: 9, concurrency: 5", "max-concurrency random-input-len seed")]
#[case("native", "", "request-timeout-sec: 5, stall-timeout-sec: 5", "request-timeout-sec stall-timeout-sec")]
#[case("native", "header: [x-tier=gold]", "header: [x-tier=bronze]", "header")]
#[case("native", "header: [a=1, b=2]", "header: [B=2, a=1, Host=h, X-Api-Key=open-sesame, routing-strategy=pd]", "")]
#[case("native", "connection-per-request: true", "header: [Connection=close]", "")]
#[case("native", REQUESTS, &format!("{REQUESTS}, timed-trace-chunk-hash-size: 512"), "timed-trace-chunk-hash-size")]
#[case("vllm-bench", CUSTOM, &format!("{CUSTOM}, skip-chat-template: true"), "skip-chat-template")]
#[case("native", "", THINKING, "chat-template-kwargs")]
#[case(
    "native",
    &format!("classes.a: {{{THINKING}}}"),
    "classes.a: {chat-template-kwargs: {enable_thinking: false}}",
    "classes.a.chat-template-kwargs"
)]
#[case(
    "native",
    &format!("{THINKING}, classes.a: {{rate: 1}}, classes.b: {{}}"),
    &format!("{THINKING}, classes.a: {{rate: 1, chat-template-kwargs: false}}, classes.b: {{}}"),
    "classes.a.chat-template-kwargs"
)]
#[case("native", "classes.a: {}", "classes.a: {served-model-name: tuned}", "classes.a.served-model-name")]
#[case("native", "classes.a: {}", "classes.a: {header: [x-tier=gold]}", "classes.a.header")]
fn two_loads_differ_in(#[case] kind: &str, #[case] first: &str, #[case] second: &str, #[case] flags: &str) {
    let [first, second] = [first, second].map(|args| {
        let case = format!("    vllmArgs: {{{args}}}\n    benchmark:");
        let workload = read(&[("vllm-bench", kind), ("    benchmark:", &case)]).unwrap().cases.remove(0).workload;
        workload.shape(&workload.options)
    });
    let differing: BTreeSet<_> =
        first.keys().chain(second.keys()).filter(|flag| first.get(*flag) != second.get(*flag)).collect();
    assert_eq!(differing.into_iter().cloned().collect::<Vec<_>>().join(" "), flags);
}
