//! Comparisons, expectations, matrices and the capacity search, through a whole run on the simulator.

use brixbench_model::{Role, Stage, Topology};
use rstest::rstest;

use crate::fixture::{Demo, SCENARIO};
use crate::support::{Expect, assert_contains};

const COMPARE: &str = "Compare: {baseline: first, candidates: second, metrics: median_e2el_ms";

#[test]
fn a_slowed_engine_is_a_regression_with_its_metric_named() {
    let demo = Demo::new(&format!("    variables: {{SLOWDOWN: 8}}\n{COMPARE}, repeat: 3, maxRepeat: 10}}"));
    let output = demo.run("").exits(1);
    assert_contains(&output, "second against first: regression: median_e2el_ms");
    let order: Vec<_> =
        output.lines().map(str::trim).filter(|line| line.contains(".repeat-") && !line.contains(' ')).collect();
    assert_eq!(order[..4], ["second.repeat-2", "first.repeat-2", "first.repeat-3", "second.repeat-3"]);
    assert_eq!(demo.json("comparison.json")["outcome"], "regression");
    assert_contains(&demo.read("comparison.csv"), "median_e2el_ms");
    let mut stored = demo.command("compare --metric median_e2el_ms --baseline");
    let said = stored.arg(demo.run_dir().join("second")).arg("--candidate").arg(demo.run_dir().join("first")).exits(0);
    assert_contains(&said, &format!("{} pairs", order.len() / 2 + 1));
}

#[rstest]
#[case::unannounced("", 2, "differ unannounced in workload.request-rate")]
#[case::announced(", differ: rate", 0, "second against first: pass")]
fn arms_with_other_loads_must_say_so(#[case] more: &str, #[case] code: i32, #[case] said: &str) {
    let demo = Demo::new(&format!("    vllmArgs: {{request-rate: 50}}\n{COMPARE}, threshold: 10000{more}}}"));
    assert_contains(&demo.run("").exits(code), said);
}

#[test]
fn a_failed_arm_makes_the_verdict_invalid_without_repeats() {
    let demo = Demo::new(&format!("    expect: {{logs: never}}\n{COMPARE}, repeat: 3}}"));
    demo.run("").exits(1);
    assert_eq!(demo.json("comparison.json")["outcome"], "invalid");
    assert_eq!(demo.json("summary.json")["caseCount"], 2);
    let file = |case: &str| demo.run_dir().join(case).join("bench_results.json");
    assert_contains(
        &demo.command("compare --baseline").arg(file("first")).arg("--candidate").arg(file("second")).exits(2),
        "never",
    );
}

#[rstest]
#[case(
    "{metrics: {p99.5_ttft_ms: {max: 60000}, completed: {min: 8}}, logs: listening, counters: 'vllm:generation_tokens_total', headers: {Target-Pod: ^engine}}",
    None
)]
#[case("{metrics: {p99_ttft_ms: {max: 1}}}", Some("over its maximum of 1"))]
#[case("{metrics: {request_goodput: {min: 1}}}", Some("request_goodput has no value"))]
#[case("{logs: NIXL}", Some("invalid: no engine's log matches `NIXL`"))]
#[case("{counters: 'vllm:nixl_bytes_transferred_sum'}", Some("vllm:nixl_bytes_transferred_sum did not rise"))]
#[case("{counters: absent}", Some("no engine exports the counter absent"))]
#[case("{headers: {prefill-target-pod: }}", Some("0 of 8 responses had a header prefill-target-pod"))]
fn expectations_decide_a_case(#[case] expect: &str, #[case] error: Option<&str>) {
    let demo = Demo::new(&format!("    expect: {expect}"));
    demo.run("second").exits(error.is_some().into());
    assert_contains(demo.result("second")["error"].as_str().unwrap_or_default(), error.unwrap_or_default());
}

#[test]
fn a_matrix_redeploys_only_where_more_than_the_load_differs() {
    let demo = Demo::new("    matrix: {rate: [100, 200], variables.SLOWDOWN: [1, 2]}");
    demo.run("second").exits(0);
    let timings = demo.json("metadata.json")["timings"].take();
    let deploys = |name: &str| timings[name].as_array().unwrap().iter().any(|time| time["phase"] == "deploy");
    let names =
        ["second-slowdown-1-r100", "second-slowdown-1-r200", "second-slowdown-2-r100", "second-slowdown-2-r200"];
    assert_eq!(names.map(deploys), [true, false, true, false]);
    // The same seed on a warm engine would have been served from its prefix cache.
    assert_eq!(demo.result(names[1])["metrics"]["total_cached_tokens"], 0);
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn a_capacity_search_finds_the_simulators_limit() {
    let demo = Demo::new("    capacity: {minRate: 6, maxRate: 48, precision: 20, attainment: 80}");
    demo.edit("engine.yaml", "serve, m]", "serve, m, --max-num-seqs=1]");
    demo.edit("load.yaml", "num-prompts: 8", "duration: 3\n  burstiness: inf\n  goodput: ttft:500");
    demo.edit("load.yaml", "output-len: 8", "output-len: 12");
    demo.run("second").exits(0);

    // One request at a time. The SLO lets a queue grow for the length of a step, which is worth a fifth more.
    let engine = Topology { roles: vec![Role::new("engine", Stage::Both, 1)], ..Default::default() };
    let limit = 1.0 / brixbench_sim::service_time(&engine, 100, 12).as_secs_f64();
    let found = demo.result("second")["metrics"]["capacity_request_rate"].as_f64().unwrap();
    assert!((0.8..1.25).contains(&(found / limit)), "{found} against {limit}");
    assert_eq!(demo.result("second.step-2")["metrics"]["meets_slo"], false);

    demo.edit(SCENARIO, "minRate: 6", "minRate: 24");
    assert_contains(&demo.run("second").exits(1), "even 24 requests/s misses the SLO");
}
