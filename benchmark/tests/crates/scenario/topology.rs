//! The spellings of the engines' and routers' own guides.

use brixbench_model::Topology;
use rstest::rstest;
use serde_json::{Value, json};

use crate::scenario::{MANIFEST, read};

fn topology(edits: &[(&str, &str)]) -> Topology {
    read(edits).unwrap().cases[0].serving.stack().unwrap().topology.clone()
}

const PLAIN: (&str, &str) = ("aibrix\n    version: v0.6.0", "null");

#[rstest]
#[case("trtllm-serve, serve, m, --tp_size=2", "/model", json!("m"))]
#[case("trtllm-serve, m, --tp_size, '2'", "/roles/0/tensorParallel", json!(2))]
#[case(r#"vllm, serve, m, '--kv-transfer-config={"kv_role": "kv_producer"}'"#, "/roles/0/stage", json!("prefill"))]
#[case("vllm, serve, m, --kv-transfer-config.kv_role=kv_consumer", "/roles/0/stage", json!("decode"))]
#[case("trtllm-serve, m, --max_batch_size, '8'", "/roles/0/maxBatch", json!(8))]
#[case("trtllm-serve, disaggregated, -c, servers.yaml", "/model", json!(null))]
#[case(r#"vllm, serve, m, --kv_transfer_config, '{"kv_connector": "Nixl"}'"#, "/roles/0/kvBackend", json!("Nixl"))]
#[case(r#"vllm, serve, m, '--kv-transfer-config={"kv_connector": "Nixl"}'"#, "/roles/0/kvBackend", json!("Nixl"))]
#[case("vllm, serve, m, --no_enable_prefix_caching", "/roles/0/prefixCaching", json!(false))]
#[case("python3, -m, sglang.launch_server, --model-path, m, --disable-radix-cache", "/roles/0/prefixCaching", json!(false))]
#[case("python3, -m, sglang.launch_server, --model-path, m, --max-running-requests=8", "/roles/0/maxBatch", json!(8))]
#[case("python3, -m, sglang_router.launch_server, --model-path, m, --policy, cache_aware", "/routing", json!("prefix-cache"))]
#[case("vllm-router, --policy=round_robin", "/routing", json!("round-robin"))]
#[case("python3, -m, dynamo.mocker, --model-path, /m, --model-name, m", "/model", json!("m"))]
fn a_flag_is_read_in_each_spelling(#[case] command: &str, #[case] place: &str, #[case] expected: Value) {
    assert_eq!(json!(topology(&[PLAIN, ("vllm, serve, m", command)])).pointer(place), Some(&expected));
}

#[rstest]
#[case::v1beta1(
    "v1beta1",
    "components:
      - {name: Front, type: frontend, podTemplate: {spec: {containers: [{env: [{name: DYN_ROUTER_MODE, value: kv}]}]}}}
      - {name: A, type: prefill, replicas: 2, podTemplate: &pod {spec: {containers: [{args: [--model, m]}]}}}
      - {name: B, type: decode, podTemplate: *pod}"
)]
#[case::v1alpha1(
    "v1alpha1",
    "services:
      Front: {componentType: frontend, envs: [{name: DYN_ROUTER_MODE, value: kv}]}
      A: {componentType: worker, subComponentType: prefill, replicas: 2, extraPodSpec: &pod {mainContainer: {args: [--model, m]}}}
      B: {componentType: worker, subComponentType: decode, extraPodSpec: *pod}"
)]
fn a_dynamo_graph_is_read_in_either_version(#[case] version: &str, #[case] spec: &str) {
    let graph = format!(
        "apiVersion: nvidia.com/{version}\nkind: DynamoGraphDeployment\nmetadata: {{name: g}}\nspec:\n  {spec}"
    );
    let topology = topology(&[("aibrix", "dynamo"), (MANIFEST, &graph)]);
    let roles: Vec<_> = topology.roles.iter().map(|role| format!("{} {:?}", role.replicas, role.stage)).collect();
    assert_eq!((roles.join(", "), topology.routing.as_deref()), ("2 Prefill, 1 Decode".into(), Some("kv")));
}

#[rstest]
#[case("prefix-cache-scorer", "prefix-cache")]
#[case("prefix-cache-affinity-filter", "prefix-cache")]
#[case("random-picker", "random")]
#[case("queue-scorer", "least-request")]
fn llmds_routing_follows_its_plugins(#[case] plugin: &str, #[case] routing: &str) {
    // The manifest serves as the values too.
    let values = format!("name: engine\n  annotations: {{plugins: {plugin}}}");
    let edits = [("aibrix", "llmd\n    controlplane: [engine.yaml]"), ("name: engine", &values)];
    assert_eq!(topology(&edits).routing.as_deref(), Some(routing));
}
