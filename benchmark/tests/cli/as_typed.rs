//! Scenarios and manifests as people write them.

use rstest::rstest;
use serde_json::json;

use crate::fixture::{Demo, SCENARIO};
use crate::support::{Expect, assert_contains};

#[test]
fn numbers_in_quotes_are_numbers() {
    let demo = Demo::new("Price: {gpuHour: \"2.5\"}\nHistory: {cases: first, runs: \"20\"}");
    demo.run("demo/first --exact").exits(0);
    assert!(demo.result("first")["metrics"]["cost_per_million_tokens"].is_number());
}

#[test]
fn a_variable_between_braces_needs_quotes_and_may_still_be_a_number() {
    let demo = Demo::new("");
    let probe = "m]\n          readinessProbe: {initialDelaySeconds: ${SLOWDOWN}}";
    demo.edit("engine.yaml", "m]", probe);
    assert_contains(&demo.command("check").exits(2), "write a variable in quotes");
    demo.edit("engine.yaml", "${SLOWDOWN}}", "'${SLOWDOWN}'}");
    let scenario = brixbench_scenario::read(&demo.path().join(SCENARIO)).unwrap();
    let deployment = &scenario.cases[0].serving.stack().unwrap().manifest.objects[0].body;
    assert_eq!(deployment["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["initialDelaySeconds"], 1);
}

#[rstest]
#[case("RayCluster", |cluster| cluster)]
#[case("RayService", |cluster| json!({"rayClusterConfig": cluster}))]
fn a_ray_cluster_is_the_engine_and_its_router_is_not(
    #[case] kind: &str,
    #[case] spec: fn(serde_json::Value) -> serde_json::Value,
) {
    let demo = Demo::new("");
    let spec = spec(json!({"headGroupSpec": {"template": {"spec": {"containers": [{"name": "head"}]}}}}));
    let ray = json!({"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": "ray"}, "spec": spec});
    demo.edit("engine.yaml", "[vllm, serve, m]\n", &format!("[router]\n---\n{ray}\n"));
    assert_contains(&demo.command("check").exits(0), "1 x ray");
}
