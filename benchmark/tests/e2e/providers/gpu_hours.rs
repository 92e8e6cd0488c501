//! The bundled scenarios that start engines or download a model once, and routers that change in front of kept engines.

use std::collections::BTreeSet;

use super::aibrix::{assert_as_found, gateway};
use super::{User, bundled};
use crate::sandbox::{Applied, kubectl};
use crate::support::{Expect, assert_contains};

impl User {
    /// The different sets of engine pods that the newest run used.
    fn engine_sets(&self) -> BTreeSet<Vec<String>> {
        let names = |pods: Vec<brixbench_model::PodFacts>| {
            pods.into_iter().filter(|pod| pod.gpus > 0).map(|pod| pod.name).collect()
        };
        self.results().into_iter().map(|result| names(result.provenance.pods)).collect()
    }
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn the_bundled_routing_comparison_starts_its_engines_once() {
    let user = User::with_aibrix();
    let before = gateway();
    let edits = [
        ("repeat: 3", "repeat: 2"),
        ("REPLICAS: 4", "REPLICAS: 2"),
        ("  - {<<: *comparison", "#"),
        ("least-request, ", ""),
        ("[median_ttft_ms]", "[completed]"),
        ("    matrix:", "    vllmArgs: {num-prompts: 32, request-rate: 16}\n    matrix:"),
    ];
    let said = user.run_bundled("aibrix-routing-comparison", &edits).exits(0);
    assert_eq!(said.matches("namespace deletion ...").count(), 1, "{said}");
    assert_as_found(&before);

    assert_eq!((user.results().len(), user.engine_sets().len()), (4, 1));
    for result in user.results() {
        let (run, algorithm) = (result.testcase.to_string(), &result.provenance.stack["gateway.env.ROUTING_ALGORITHM"]);
        assert_contains(&run, algorithm);
        assert_contains(&user.evidence(&run, "gateway-logs"), &format!("default algorithm: {algorithm}"));
    }
}

#[test]
#[ignore = "needs a cluster and helm; run by cargo xtask e2e"]
fn the_bundled_chart_keeps_its_model_cache_between_cases() {
    let user = User::new();
    let _volume = Applied::new(
        "{apiVersion: v1, kind: PersistentVolume, metadata: {name: models},
          spec: {capacity: {storage: 30Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /tmp/brixbench-models, type: DirectoryOrCreate}}}",
    );
    let ran = user.run_bundled("../examples/vllm-chart", &[]).args(["--set", "num-prompts=10"]).output().unwrap();
    let cleaned = user.brixbench("clean").output().unwrap();
    let left = kubectl("get pvc,deployments,services,pods -n brixbench-chart -o name");
    kubectl("delete namespace brixbench-chart --ignore-not-found");

    assert!(ran.status.success(), "{ran:?}");
    assert_eq!(left, "persistentvolumeclaim/engine-models");
    assert_contains(&String::from_utf8_lossy(&cleaned.stdout), "Namespace brixbench-chart stays");
    let uids = ["chart-batch-4", "chart-batch-256"].map(|case| {
        let claim = user.evidence(case, "resource-yaml/persistentvolumeclaim-engine-models.yaml");
        claim.lines().find(|line| line.contains(" uid: ")).unwrap().to_owned()
    });
    assert_eq!(uids[0], uids[1]);
    assert_eq!(user.result("chart-batch-4").provenance.setup.values().filter(|value| *value == "4").count(), 2);
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs a cluster; run by cargo xtask e2e --full"]
    fn the_bundled_sglang_scenario_gives_each_case_its_arguments() {
        let user = User::new();
        user.run_bundled("sglang-settings", &[]).args(["--set", "num-prompts=10"]).exits(0);
        for (case, last) in
            [("default", "--enable-cache-report"), ("no-cache", "--disable-radix-cache"), ("small-chunks", "512")]
        {
            let applied = user.evidence(&format!("sglang-{case}"), "resource-yaml/deployment-engine.yaml");
            let applied: serde_json::Value = serde_yaml::from_str(&applied).unwrap();
            assert_eq!(
                applied["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().last().unwrap(),
                last
            );
        }
    }

    #[test]
    #[ignore = "needs a cluster and helm; run by cargo xtask e2e --full"]
    fn llmds_router_is_replaced_in_front_of_shared_engines() {
        let user = User::new();
        user.write("other.yaml", "unused: true");
        let (manifest, values) =
            (bundled("deployments/llmd/replicas.yaml"), bundled("deployments/llmd/router-values.yaml"));
        let case = |name: &str, files: serde_json::Value| serde_json::json!({"name": name, "provider": "llmd", "version": "v0.8.1", "controlplane": files, "engine": {"type": "vllm", "manifest": manifest}, "benchmark": "workload.yaml"});
        let cases = [case("old", serde_json::json!([values])), case("new", serde_json::json!([values, "other.yaml"]))];
        let compare =
            serde_json::json!({"baseline": "old", "candidates": "new", "metrics": "completed", "shareEngines": true});
        user.write(
            "scenario.yaml",
            &serde_json::json!({"Scenario": "test", "Tests": cases, "Compare": compare}).to_string(),
        );
        user.run("scenario.yaml".as_ref()).exits(0);
        assert_eq!(user.engine_sets().len(), 1);
        let all_pods = |case: &str| Vec::from_iter(user.result(case).provenance.pods.into_iter().map(|pod| pod.name));
        assert_ne!(all_pods("old"), all_pods("new"));
    }
}
