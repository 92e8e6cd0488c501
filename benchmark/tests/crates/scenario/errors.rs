use rstest::rstest;

use crate::scenario::{Edits, SCENARIO, adding, read};

#[track_caller]
fn assert_begins(error: &str, expected: &str) {
    assert!(error.starts_with(expected), "{error}");
}

#[rstest]
#[case(&[("fullstack", "fulstack")], "demo.yaml:6: Tests[0].fulstack: unknown key; did you mean `fullstack`?")]
#[case(&[("false", "maybe")], "demo.yaml:6: Tests[0].fullstack: expected true or false, found `maybe`")]
#[case(&[("aibrix", "aibirx")], "demo.yaml:4: Tests[0].provider: unknown value `aibirx`; did you mean `aibrix`?")]
#[case(&[("aibrix", "''")], "demo.yaml:4: Tests[0].provider: unknown value ``")]
#[case(&[("    provider: aibrix\n", "")], "demo.yaml:3: Tests[0]: the key `provider` is missing")]
#[case(&[("provider", "deployer")], "demo.yaml:4: Tests[0].deployer: this key is retired; use `provider`")]
#[case(&[("    benchmark: load.yaml\n", "")], "demo.yaml:3: Tests[0]: the key `benchmark` is missing")]
#[case(&[("load.yaml", "laod.yaml")], "demo.yaml:10: Tests[0].benchmark: there is no file `laod.yaml`; did you mean `load.yaml`?\n  tried")]
#[case(&[("aibrix", "null")], "demo.yaml:5: Tests[0].version: provider null has no use for this key")]
#[case(&[("aibrix", "dynamo")], "demo.yaml:9: Tests[0].engine.manifest: engine.yaml has no DynamoGraphDeployment")]
#[case(&[("aibrix", "llmd")], "demo.yaml:3: Tests[0].controlplane: llm-d needs at least one file")]
#[case(&[("version: v0.6.0", "commit: --upload-pack=x")], "demo.yaml:5: Tests[0].commit: expected a git tag or revision")]
#[case(&[("fullstack: false", "commit: main")], "demo.yaml:3: Tests[0]: provider aibrix needs exactly one of")]
#[case(&[("fullstack: false", "vkeDev: true")], "demo.yaml:6: Tests[0].vkeDev: this needs `fullstack: true`")]
#[case(&[("fullstack: false", "name: two")], "demo.yaml:6: Tests[0].name: this key is already set on line 3")]
#[case(&[("name: one", "name: Figures")], "demo.yaml:3: Tests[0].name: a run's folder needs the name `figures`")]
#[case(&[("    version", "\tversion")], "demo.yaml:5: this line is indented with a tab")]
#[case(&[("    version", "\u{a0}\u{a0}version")], "demo.yaml:5: this line is indented with non-breaking spaces")]
#[case(&[(SCENARIO, "Scenario: demo\nTests: []")], "demo.yaml:2: Tests: the scenario has no cases")]
#[case(&[(SCENARIO, "# nothing\n")], "demo.yaml:1: the file is empty")]
#[case(&[("concurrency", "concurency")], "load.yaml:6: vllmArgs.concurency: unknown load option; did you mean `concurrency`?")]
#[case(&[("concurrency: 4", "request-rate: 0,5")], "load.yaml:6: vllmArgs.request-rate: invalid value '0,5'")]
#[case(&[("ignore-eos: true", "max_concurrency: 2")], "load.yaml:7: vllmArgs.max_concurrency: --max-concurrency is already set on line 6")]
#[case(&[("ignore-eos: true", "duration: 60")], "load.yaml:7: vllmArgs.duration: `vllm bench serve` has no such flag")]
#[case(&[("vllm-bench", "native"), ("ignore-eos", "profile")], "load.yaml:7: vllmArgs.profile: the native client does not support this")]
#[case(&[("ignore-eos: true", "dataset-name: sonnet\n  max-error-rate: 5")], "load.yaml:8: vllmArgs.max-error-rate: must be between 0 and 1")]
#[case(&[("ignore-eos: true", "profile: true\n  endpoint: /v1/completions\n  backend: openai-chat")], "load.yaml:8: vllmArgs.endpoint: ")]
#[case(&[("warmupRequests: 2", "sliceDuration: 1ms"), ("ignore-eos: true", "rate: 1")], "load.yaml:3: sliceDuration: would cut a run of 1000 s")]
#[case(&[("  model: m\n", "")], "load.yaml:4: vllmArgs: the key `model` is missing")]
#[case(&[("warmupRequests: 2", "sliceDuration: 0")], "load.yaml:3: sliceDuration: ")]
#[case(&[("warmupRequests: 2", "sliceDuration: -1")], "load.yaml:3: sliceDuration: expected a duration")]
#[case(&[("warmupRequests: 2", "artifacts: {resultFilename: ../x.json}")], "load.yaml:3: artifacts.resultFilename: expected a plain file name")]
#[case(&[("replicas: 2", "replicas: '2'")], "demo.yaml:9: Tests[0].engine.manifest: engine.yaml:1: the replicas of engine must be a whole number")]
#[case(&[("Scenario: ", "Scenario:\u{a0}")], "demo.yaml:1: a non-breaking space follows the colon")]
#[case(&[("kind: Service\n", "")], "engine.yaml:12: this is no Kubernetes object: it lacks `kind`")]
#[case(&[("aibrix\n    version: v0.6.0", "null"), ("kind: Service", "kind: ConfigMap")], "demo.yaml:8: Tests[0].engine.manifest: engine.yaml has no Service")]
fn a_slip_is_named_by_file_line_and_key(#[case] edits: Edits, #[case] expected: &str) {
    assert_begins(&read(edits).unwrap_err(), expected);
}

const SECOND: &str = "provider: endpoint, engine: {url: 'http://localhost'}, benchmark: load.yaml}";

#[rstest]
#[case(&format!("  - {{name: one, {SECOND}"), "demo.yaml:11: Tests[1].name: `one` is already used on line 3")]
#[case(&format!("  - {{name: ONE, {SECOND}"), "demo.yaml:11: Tests[1].name: `ONE` and `one` (line 3) would share the folder `one`")]
#[case(
    "    variables: {BACKEND: UCX}",
    "demo.yaml:11: Tests[0].variables.BACKEND: this variable is never used: write `${BACKEND}`"
)]
#[case("    matrix: {rate: []}", "demo.yaml:11: Tests[0].matrix.rate: list at least one value")]
#[case("    matrix: {rate: [1, fast]}", "demo.yaml:11: Tests[0].matrix.rate[1]: invalid value 'fast'")]
#[case("    expect: {metrics: {p99_tftt_ms: {max: 1}}}", "demo.yaml:11: Tests[0].expect.metrics.p99_tftt_ms: ")]
#[case("    expect: {logs: ['(']}", "demo.yaml:11: Tests[0].expect.logs[0]: regex parse error")]
#[case("    capacity: {minRate: 2, maxRate: 1}", "demo.yaml:11: Tests[0].capacity: `minRate` must be over 0")]
#[case(
    "Compare: [{baseline: one, candidates: [onee]}]",
    "demo.yaml:11: Compare[0].candidates[0]: there is no case `onee`; did you mean `one`?"
)]
#[case(
    "Compare: [{baseline: one, candidates: [one]}]",
    "demo.yaml:11: Compare[0].candidates[0]: `one` is already an arm"
)]
#[case("Compare: [{baseline: one, candidates: [x], loads: 0}]", "demo.yaml:11: Compare[0].loads: expected 1 to 100")]
#[case(
    "Compare: [{baseline: one, candidates: [x], noise: -1}]",
    "demo.yaml:11: Compare[0].noise: expected a percentage"
)]
#[case(
    "    matrix: {prefix-repetition-prefix-len: [64, 128]}",
    "demo.yaml:11: Tests[0].matrix.prefix-repetition-prefix-len: this would change nothing"
)]
#[case(
    "Compare: [{baseline: one, candidates: [x], repeat: 6, maxRepeat: 5}]",
    "demo.yaml:11: Compare[0].maxRepeat: expected"
)]
#[case(
    "    matrix: {seed: [1, 2]}\nCompare: [{baseline: one-seed-1, candidates: [one-seed-2], threshold: 100}]",
    "demo.yaml:12: Compare[0]: output_throughput cannot fall by 100%"
)]
#[case("    expect: {\n\tlogs: [a,# why\n\t'(']}", "demo.yaml:13: Tests[0].expect.logs[1]: regex parse error")]
#[case(
    "    expect:\n      logs:\n        - |\n\n          (",
    "demo.yaml:15: Tests[0].expect.logs[0]: regex parse error"
)]
#[case("    expect: {metrics: {capacity_request_rate: {min: 1}}}", "demo.yaml:11: Tests[0].expect: only a case with")]
#[case("    capacity: {minRate: 0.001, maxRate: 1}", "demo.yaml:11: Tests[0].capacity.minRate: --slice-duration: ")]
#[case("Comparisons: []", "demo.yaml:11: Comparisons: unknown key; did you mean `Compare`?")]
fn a_slip_in_the_keys_that_judge_is_named_by_file_line_and_key(#[case] keys: &str, #[case] expected: &str) {
    assert_begins(&adding(keys).unwrap_err(), expected);
}

fn laughs() -> String {
    let level = |n: usize| format!("x-{n}: &l{n} [{}]\n", vec![format!("*l{}", n - 1); 9].join(", "));
    format!("x-0: &l0 ha\n{}", (1..12).map(level).collect::<String>())
}

#[rstest]
#[case::aliases(laughs(), "aliases expand past the limit of 32 MiB")]
#[case::nesting(format!("x-deep: {}{}", "[".repeat(150), "]".repeat(150)), "nested past the limit of 100 levels")]
#[case::nesting_past_the_parser(format!("x-deep: {}", "[".repeat(900)), "nested past the limit of 100 levels")]
#[case::cycle("x-loop: &a [*a]".into(), "this alias is inside its own anchor")]
#[case::size(format!("#{}", "x".repeat(16 << 20)), "over the limit of 16 MiB")]
#[case::matrix(format!("    matrix: {{rate: {0:?}, seed: {0:?}}}", Vec::from_iter(1..=17)), "over the limit of 256 combinations")]
fn limits_are_stated(#[case] keys: String, #[case] expected: &str) {
    let error = adding(&keys).unwrap_err();
    assert!(error.contains(expected), "{error}");
}
