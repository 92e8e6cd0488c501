//! Deployments and namespaces that are unlike the bundled ones in some ordinary way.

use serde_json::json;

use crate::providers::mirrors::crd;
use crate::sandbox::{Applied, FOREIGN, MANIFEST, SCENARIO, Sandbox, WORKLOAD, kubectl};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

#[test]
#[ignore = "needs the one-node cluster and helm; run by cargo xtask e2e"]
fn a_charts_crds_and_hooks_are_handled_as_helm_does() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    let [theirs, new] = ["Kept", "Added"].map(|kind| crd("example.com/v1", kind));
    let _theirs = Applied::new(&theirs.to_string());
    let mut changed = theirs.clone();
    changed["spec"]["names"]["shortNames"] = json!(["changed"]);
    let crds = [&changed, &new].map(|crd| serde_yaml::to_string(crd).unwrap());
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: model, version: 1.0.0}");
    sandbox.write("chart/crds/all.yaml", &crds.join("---\n"));
    sandbox.write("chart/templates/all.yaml", &sandbox.text(MANIFEST));
    sandbox.write(
        "chart/templates/hook.yaml",
        "{{ if .Capabilities.APIVersions.Has \"example.com/v2\" }}\n\
         apiVersion: v1\nkind: ConfigMap\nmetadata: {generateName: hook-, annotations: {helm.sh/hook: pre-install}}\n{{ end }}",
    );
    sandbox.edit(SCENARIO, &format!("manifest: {MANIFEST}"), "helm: {chart: chart, apiVersions: [example.com/v2]}");
    sandbox.run().exits(0);

    let name = |crd: &serde_json::Value| crd["metadata"]["name"].as_str().unwrap().to_owned();
    assert_eq!(kubectl(&format!("get crd {} -o jsonpath={{.spec.names.shortNames}}", name(&theirs))), "");
    assert_contains(&kubectl(&format!("delete crd {}", name(&new))), "deleted");
    assert_contains(&sandbox.read("sandbox/inputs/engine-manifest.yaml"), "name: hook-");
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn clients_with_labels_and_a_range_of_user_ids_load_an_engine_on_its_pods_address() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    kubectl(&format!("annotate namespace {FOREIGN} openshift.io/sa.scc.uid-range=1000650000/10000"));
    sandbox.add_to_container("env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]");
    sandbox.edit(MANIFEST, "args: [", "command: [brixbench-client, sim]\n          args: [--host=$(POD_IP), ");
    let keys =
        "kind: native\nclients: 2\npodLabels: {sidecar.istio.io/inject: false}\npodAnnotations: {example.com/team: a}";
    sandbox.edit(WORKLOAD, "kind: native", keys);
    let said = sandbox.run().output().unwrap();
    kubectl(&format!("annotate namespace {FOREIGN} openshift.io/sa.scc.uid-range-"));
    assert!(said.status.success(), "{said:?}");
    let pods = sandbox.read("sandbox/vllm-bench-pod.yaml");
    for part in ["runAsUser: 1000650000", "sidecar.istio.io/inject: 'false'", "example.com/team: a"] {
        assert_contains(&pods, part);
    }
}

mod full {
    use super::*;
    use crate::providers::mirrors::establish;

    /// The test plays KubeRay, which makes the Service only once the model is ready.
    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_service_that_a_controller_makes_may_take_over_a_minute() {
        let sandbox = Sandbox::in_foreign_namespace().lasting(1);
        let kind = crd("example.com/v1", "Late").to_string();
        let _kind = Applied::new(&kind);
        sandbox.write("crd.json", &kind);
        establish(&format!("--filename={}", sandbox.path().join("crd.json").display()));
        let manifest = sandbox.text(MANIFEST);
        let (deployment, service) = manifest.split_once("---").unwrap();
        sandbox.write(
            MANIFEST,
            &format!("{deployment}---\n{{apiVersion: example.com/v1, kind: Late, metadata: {{name: late}}}}"),
        );
        sandbox.edit(SCENARIO, "      type:", "      service: simulator:8000\n      type:");

        let mut run = Running::start(sandbox.run().env("BENCHMARK_READY_TIMEOUT", "5m"));
        run.until(|said| said.contains("it does not exist"));
        std::thread::sleep(std::time::Duration::from_secs(65));
        let _service = Applied::new(
            &service.replace("  name: simulator\nspec", &format!("  name: simulator\n  namespace: {FOREIGN}\nspec")),
        );
        run.exits(Some(0));
    }
}
