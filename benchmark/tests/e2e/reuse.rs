//! Engines that serve more than one run, and what a run cost.

use brixbench_model::GpuTime;

use crate::sandbox::{MANIFEST, SCENARIO, Sandbox, WORKLOAD, pods_of};
use crate::support::{Expect, assert_contains};

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn shared_engines_start_once_and_carry_no_cache_over() {
    let sandbox = Sandbox::in_foreign_namespace().with_gpus().lasting(1);
    sandbox.edit(MANIFEST, "replicas: 2", "replicas: 1");
    sandbox.edit(WORKLOAD, "random-prefix-len: 32", "random-prefix-len: 0");
    sandbox.add_to_case("matrix: {concurrency: [8, 16]}");
    let compare = "Compare: {baseline: sandbox-c8, candidates: sandbox-c16, metrics: completed, repeat: 2, differ: max-concurrency, shareEngines: true}";
    sandbox.write(SCENARIO, &format!("{}{compare}\n", sandbox.text(SCENARIO)));
    let said = sandbox.run().exits(0);
    sandbox.assert_nothing_left();

    let summary = sandbox.json("summary.json");
    let mut results = summary["results"].as_array().unwrap().clone();
    results.sort_by_key(|result| result["startedAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    let order: Vec<_> = results.iter().map(|result| result["testcase"].as_str().unwrap()).collect();
    assert_eq!(order, ["sandbox-c8", "sandbox-c16", "sandbox-c16.repeat-2", "sandbox-c8.repeat-2"]);
    for (index, result) in results.iter().enumerate() {
        assert_eq!(pods_of(result), pods_of(&results[0]));
        assert!(result["metrics"]["cached_token_share"].as_f64().unwrap() < 0.1, "{result:#}");
        let time: GpuTime = serde_json::from_value(result["gpuSeconds"].clone()).unwrap();
        assert!((time.loading > 0.0) == (index == 0) && time.measuring > 0.0 && time.waiting > 0.0, "{time:?}");
    }
    assert_contains(&sandbox.read("comparison.md"), "the verdict holds for this deployment");
    assert_contains(&said, " GPU-hours: ");
    assert_contains(&sandbox.read("report.html"), " GPU-hours: ");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_kept_deployment_is_reused_until_it_changes() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    sandbox.add_to_container("env: [{name: FLAVOUR, value: '${FLAVOUR|plain}'}]");
    let run = |flags: &str| {
        sandbox.run().args(flags.split_whitespace()).exits(0);
        let result = sandbox.result("sandbox");
        (pods_of(&result).join(" "), result["metrics"]["completed"].as_u64().unwrap())
    };
    let (pods, _) = run("--keep");
    assert_eq!(run("--keep --set num-prompts=12"), (pods.clone(), 12));
    assert_ne!(run("--keep --set variables.FLAVOUR=other").0, pods);
    run("");
    sandbox.assert_nothing_left();
}
