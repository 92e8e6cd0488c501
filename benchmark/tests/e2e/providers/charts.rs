//! Dynamo and llm-d.

use std::process::Command;

use rstest::rstest;

use super::mirrors::{crd, establish};
use super::{User, bundled, object};
use crate::sandbox::{Applied, kubectl};
use crate::support::{Expect, assert_contains};

const DYNAMO: &str = "dynamo/replicas.yaml";
const LLMD: &str = "llmd/replicas.yaml";

fn llmd(version: &str) -> String {
    let values = bundled("deployments/llmd/router-values.yaml");
    format!("provider: llmd, version: {version}, controlplane: [{}]", values.display())
}

/// Runs a case with cleanup off, on a cluster that has the kind, and gives its PodMonitors' names and jobs.
fn monitors_of(user: &User, run: &mut Command) -> Vec<String> {
    let file = user.manifest(&crd("monitoring.coreos.com/v1", "PodMonitor").to_string());
    establish(&file);
    run.arg("--benchmark.cleanup=false").env("BENCHMARK_POD_MONITORING_STRICT", "true").exits(0);
    let monitors = object("podmonitors --all-namespaces --selector=brixbench.aibrix.ai/managed=true");
    kubectl(&format!("delete {file}"));
    let describe = |monitor: &serde_json::Value| {
        let job = &monitor["spec"]["podMetricsEndpoints"][0]["relabelings"][0]["replacement"];
        format!("{} {}", monitor["metadata"]["name"], job).replace('"', "")
    };
    monitors["items"].as_array().unwrap().iter().map(describe).collect()
}

fn assert_clean_removes(user: &User, namespace: &str) {
    user.brixbench("clean").env("BENCHMARK_TEARDOWN_TIMEOUT", "2m").exits(0);
    let left = kubectl("get namespaces,clusterrolebindings --output=name");
    assert!(!left.contains(namespace) && !left.contains("dynamo"), "{left}");
}

#[test]
#[ignore = "needs a cluster and helm; run by cargo xtask e2e"]
fn dynamo_serves_its_graph_and_is_removed_in_an_order_that_frees_its_finalizers() {
    let user = User::new();
    let monitors = monitors_of(&user, &mut user.run_case(DYNAMO, "provider: dynamo, version: 1.6.1"));
    assert_eq!(
        monitors,
        [
            "brixbench-dynamo-frontend-metrics dynamo-vllm-frontend",
            "brixbench-dynamo-kvbm-metrics dynamo-kvbm",
            "brixbench-dynamo-vllm-worker-metrics dynamo-vllm-worker",
        ]
    );
    let result = user.result("case");
    assert_eq!(result.provenance.stack["dynamo.chart"], "dynamo-platform 1.6.1");
    assert_eq!(result.provenance.stack["dynamo.scope"], "cluster");
    assert_eq!(result.provenance.requests_per_pod.values().sum::<u64>(), 6);
    assert_eq!(result.provenance.pods.iter().map(|pod| pod.gpus).sum::<u32>(), 2);
    assert_contains(&user.evidence("case", "dynamo-runtime"), "tag: 1.6.1");
    assert_clean_removes(&user, "brixbench-dynamo");
}

const OLD_GRAPH: &str = "
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata: {name: old}
spec:
  services:
    Frontend:
      componentType: frontend
      extraPodSpec: {mainContainer: {image: &image 'nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1', command: [python3, -m, dynamo.frontend]}}
    Worker:
      componentType: worker
      extraPodSpec: {mainContainer: {image: *image, command: [python3, -m, dynamo.vllm, --model=qwen3-8b]}}
";

#[test]
#[ignore = "needs a cluster and helm; run by cargo xtask e2e"]
fn beside_another_operator_dynamo_keeps_to_its_namespace_or_is_refused() {
    let user = User::new();
    let _theirs = Applied::new(
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: theirs, labels: {app.kubernetes.io/part-of: dynamo-operator}},
          spec: {replicas: 0, selector: {matchLabels: {a: b}},
            template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: none}]}}}}",
    );
    let said = user.run_case(DYNAMO, "provider: dynamo, version: 1.2.1").exits(1);
    assert_contains(&said, "another Dynamo operator (default/theirs), and that of v1.2.1 would take over");

    let mut run = user.run_case(DYNAMO, "provider: dynamo, version: 1.6.1");
    user.write("old.yaml", OLD_GRAPH);
    user.edit("scenario.yaml", &bundled(&format!("deployments/{DYNAMO}")).to_string_lossy(), "old.yaml");
    run.exits(0);
    assert_eq!(user.result("case").provenance.stack["dynamo.scope"], "namespace");
}

#[test]
#[ignore = "needs a cluster and helm; run by cargo xtask e2e"]
fn dynamo_takes_over_nobodys_objects() {
    let user = User::new();
    let _kind = Applied::new(&crd("nvidia.com/v1alpha1", "DynamoModel").to_string());
    establish(&user.manifest(&crd("nvidia.com/v1alpha1", "DynamoModel").to_string()));
    let _theirs = Applied::new("{apiVersion: nvidia.com/v1alpha1, kind: DynamoModel, metadata: {name: theirs}}");
    let said = user.run_case(DYNAMO, "provider: dynamo, version: 1.6.1").exits(1);
    assert_contains(&said, "the DynamoModel default/theirs and no Dynamo operator");
}

#[test]
#[ignore = "needs a cluster and helm; run by cargo xtask e2e"]
fn llmd_installs_what_its_release_pins_and_keeps_the_registry_password_out_of_the_run() {
    let user = User::new();
    let mut run = user.run_case(LLMD, &llmd("v0.8.1"));
    run.envs([("LLMD_REGISTRY_USERNAME", "robot"), ("LLMD_REGISTRY_PASSWORD", "not-for-artifacts")]);
    assert_eq!(
        monitors_of(&user, &mut run),
        ["brixbench-llmd-epp-metrics llmd-epp", "brixbench-llmd-vllm-metrics llmd-vllm"]
    );

    let result = user.result("case");
    assert_eq!(result.provenance.stack["llmd.chart"], "llm-d-router-standalone v0.9.0");
    assert_eq!(result.provenance.stack["llmd.crd.inferencepools.inference.networking.k8s.io"], "v1.5.0");
    assert_eq!(result.provenance.requests_per_pod.values().sum::<u64>(), 6);
    assert_contains(&user.evidence("case", "llmd-artifacts"), "aibrix-registry-secret");
    Command::new("grep").args(["-rE", "not-for-artifacts|dockerconfigjson"]).arg(user.run_dir()).exits(1);
    assert_clean_removes(&user, "brixbench-llmd");
}

#[rstest]
#[case::dynamo(DYNAMO, "provider: dynamo, version: 9.9.9".into())]
#[case::llmd(LLMD, llmd("9.9.9"))]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_tag_that_does_not_exist_is_named(#[case] manifest: &str, #[case] keys: String) {
    assert_contains(&User::new().run_case(manifest, &keys).exits(1), "has no tag v9.9.9");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs a cluster and helm; run by cargo xtask e2e --full"]
    fn the_bundled_comparison_runs_on_all_four_stacks() {
        let user = User::new();
        user.mirrors.ensure_aibrix();
        user.run_bundled("stack-comparison", &[]).exits(0);
        let results = user.results();
        let served: Vec<_> =
            results.iter().map(|result| (result.provider.as_str(), result.metrics.named("completed"))).collect();
        assert_eq!(served, ["aibrix", "dynamo", "llmd", "vllm"].map(|provider| (provider, Some(96.0))));
    }

    #[test]
    #[ignore = "needs a cluster and helm; run by cargo xtask e2e --full"]
    fn dynamos_finalizers_are_stripped_only_on_request() {
        let user = User::new();
        user.write("values.yaml", "\u{feff}dynamo-operator: {controllerManager: {manager: {image: {repository: brixbench.local/stand-in, tag: dev}}}}\r\n");
        let keys = "provider: dynamo, version: 1.2.1, platform: {valuesFile: values.yaml}";
        user.run_case(DYNAMO, keys).arg("--benchmark.cleanup=false").exits(0);
        assert_contains(&user.evidence("case", "dynamo-artifacts"), "brixbench.local/stand-in:dev");
        kubectl(
            "delete deployments --namespace=brixbench-dynamo --cascade=foreground --selector=app.kubernetes.io/managed-by=Helm",
        );

        let said = user.brixbench("clean").env("BENCHMARK_TEARDOWN_TIMEOUT", "2s").exits(1);
        assert_contains(&said, "is held by nvidia.com/finalizer");
        user.brixbench("clean").env("BENCHMARK_STRIP_FINALIZERS", "true").exits(0);
        assert_clean_removes(&user, "brixbench-dynamo");
    }
}
