//! AIBrix on a cluster that others use too.

use rstest::rstest;
use serde_json::json;

use super::aibrix::{RANDOM, assert_as_found, gateway, stranger};
use super::mirrors::{crd, establish};
use super::{User, object};
use crate::sandbox::{Applied, kubectl};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

const GATEWAY: &str = "deployment/aibrix-gateway-plugins --namespace=aibrix-system";
const ROUTES: &str = "crd httproutes.gateway.networking.k8s.io";
const BUNDLE_VERSION: &str = "gateway.networking.k8s.io/bundle-version";

fn uid(words: &str) -> serde_json::Value {
    object(words)["metadata"]["uid"].take()
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_strangers_pod_of_the_same_model_is_refused_and_its_responses_make_the_case_invalid() {
    let user = User::with_aibrix();
    let _stranger = stranger();
    let mut run = user.run_aibrix("version: v0.6.0", "env: {ROUTING_ALGORITHM: round-robin}");
    assert_contains(&run.exits(1), "others serve this case's model name: Pod default/stranger");
    let said = run.env("BENCHMARK_SKIP_STORMSERVICE_PREFLIGHT", "true").exits(1);
    assert_contains(&said, "invalid: 3 responses came from pod stranger, which is not this case's");
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_strangers_deployment_is_refused_even_without_pods() {
    let user = User::with_aibrix();
    let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "idle", "labels": {"model.aibrix.ai/name": "qwen3-8b"}},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"a": "b"}}, "template": pod},
    });
    let _theirs = Applied::new(&deployment.to_string());
    assert_contains(&user.run_aibrix("version: v0.6.0", RANDOM).exits(1), "Deployment default/idle");
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_gateway_that_its_owner_puts_back_fails_the_case_before_the_load() {
    let user = User::with_aibrix();
    let before = gateway();
    let mut run = user.run_aibrix("version: v0.6.0", RANDOM);
    // The engine waits for this, so the harness cannot get ahead of the owner.
    let manifest = super::bundled("deployments/aibrix/replicas.yaml");
    let needs = "envFrom: [{configMapRef: {name: go}}]\n                  ports:";
    user.write("held.yaml", &std::fs::read_to_string(&manifest).unwrap().replace("ports:", needs));
    user.edit("scenario.yaml", &manifest.to_string_lossy(), "held.yaml");
    let mut run = Running::start(&mut run);
    run.until(|said| said.contains("ready ..."));
    kubectl(&format!("set env {GATEWAY} ROUTING_ALGORITHM-"));
    kubectl(&format!("rollout status {GATEWAY}"));
    kubectl("create configmap go --namespace=brixbench-adhoc");

    assert_contains(&run.exits(Some(1)), "env.ROUTING_ALGORITHM is unset in pod aibrix-gateway-plugins-");
    assert_eq!(gateway()["spec"], before["spec"]);
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_stale_journal_keeps_an_admins_later_upgrade_and_says_so() {
    let user = User::with_aibrix();
    let before = gateway();
    let image =
        |deployment: &serde_json::Value| deployment["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    user.run_aibrix("version: v0.6.0", RANDOM).arg("--benchmark.cleanup=false").exits(0);
    // The admin moves to the very release that was measured.
    let set_image = |image: &serde_json::Value| {
        let pod = json!({"spec": {"containers": [{"name": "gateway-plugin", "image": image}]}});
        let metadata = json!({"name": "aibrix-gateway-plugins", "namespace": "aibrix-system"});
        let patch =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": pod}});
        kubectl(&format!(
            "apply --server-side --force-conflicts --field-manager=admin {}",
            user.manifest(&patch.to_string())
        ));
    };
    set_image(&image(&gateway()));

    let said = user.brixbench("clean").exits(0);
    let after = gateway();
    set_image(&image(&before));
    assert_contains(&said, "so they stay: spec.template.spec.containers[gateway-plugin].image");
    assert_eq!(image(&after), "aibrix/gateway-plugins:v0.6.0");
    assert_eq!(gateway()["spec"], before["spec"]);
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn a_journal_of_format_1_is_replayed() {
    let user = User::with_aibrix();
    let before = gateway();
    let fixture = crate::support::workspace().join("benchmark/tests/fixtures/format-1/journal.json");
    let mut journal: serde_json::Value = brixbench_store::files::read_json(&fixture).unwrap();
    // It is about another cluster's gateway, and this one may have come from the chart or the release.
    let restore = journal["steps"].as_array_mut().unwrap().iter_mut().find_map(|step| step.get_mut("restore")).unwrap();
    restore["saved"]["metadata"]["uid"] = before["metadata"]["uid"].clone();
    kubectl(&format!("set env --field-manager=brixbench {GATEWAY} ROUTING_ALGORITHM=random"));
    let metadata =
        json!({"name": "brixbench-journal.brixbench-adhoc", "labels": {"brixbench.aibrix.ai/journal": "true"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"journal.json": journal.to_string()}});
    kubectl(&format!("create {}", user.manifest(&secret.to_string())));

    assert_contains(&user.brixbench("clean").exits(0), "restored Deployment aibrix-system/aibrix-gateway-plugins");
    assert_as_found(&before);
}

#[rstest]
#[case::a_policy_refuses_the_crds(
    "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: frozen}, spec: {
       matchConstraints: {resourceRules: [{apiGroups: [apiextensions.k8s.io], apiVersions: [v1], operations: ['*'], resources: ['*']}]},
       validations: [{expression: 'false', message: CRDs are frozen}]}}\n---\n\
     {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: frozen},
       spec: {policyName: frozen, validationActions: [Deny]}}",
    "CRDs are frozen"
)]
#[case::a_shared_envoy_gateway_lacks_patch_policies(OTHER_PROXY, "enableEnvoyPatchPolicy")]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn fullstack_removes_nothing_where_its_install_would_fail(#[case] theirs: &str, #[case] cause: &str) {
    let user = User::with_aibrix();
    let before = uid(GATEWAY);
    let theirs = Applied::new(theirs);
    // A policy takes effect a moment after it is stored, and stays in effect a moment after it has gone.
    let trial = user.manifest(&crd("trial.test/v1", "Trial").to_string());
    let is_frozen =
        || !crate::sandbox::try_kubectl(&format!("create --dry-run=server {trial}")).output().unwrap().status.success();
    crate::sandbox::until(|| is_frozen() == cause.contains("frozen"));
    let said = user.run_aibrix("version: v0.6.0, fullstack: true", RANDOM).exits(1);
    drop(theirs);
    crate::sandbox::until(|| !is_frozen());

    assert_contains(&said, "nothing was removed");
    assert_contains(&said, cause);
    assert_eq!(uid(GATEWAY), before);
}

#[test]
#[ignore = "needs a cluster; run by cargo xtask e2e"]
fn fullstack_removes_nothing_for_a_release_with_a_field_that_the_cluster_lacks() {
    let user = User::with_aibrix();
    let (before, core) = (uid(GATEWAY), "web/v0.6.0/aibrix-core-v0.6.0.yaml");
    let text = std::fs::read_to_string(user.mirrors.path(core)).unwrap();
    user.mirrors.write(core, &text.replace("  strategy:", "  fromTheFuture: true\n  strategy:"));
    let said = user.run_aibrix("version: v0.6.0, fullstack: true", RANDOM).exits(1);
    ["nothing was removed", "spec.fromTheFuture"].iter().for_each(|part| assert_contains(&said, part));
    assert_eq!(uid(GATEWAY), before);
}

const OTHER_PROXY: &str = "{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}, metadata: {
  name: theirs, namespace: envoy-gateway-system,
  labels: {gateway.envoyproxy.io/owning-gateway-name: shop, gateway.envoyproxy.io/owning-gateway-namespace: shop}}}";

mod full {
    use super::*;

    #[test]
    #[ignore = "needs a cluster; run by cargo xtask e2e --full"]
    fn fullstack_leaves_newer_crds_and_a_shared_envoy_gateway_alone() {
        let user = User::with_aibrix();
        let config = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "envoy-gateway-config", "namespace": "envoy-gateway-system"},
            "data": {"envoy-gateway.yaml": "extensionApis: {enableEnvoyPatchPolicy: true}"},
        });
        let _theirs = Applied::new(&format!("{OTHER_PROXY}\n---\n{config}"));
        let mut newer = crd("gateway.networking.k8s.io/v1", "HTTPRoute");
        newer["metadata"]["annotations"][BUNDLE_VERSION] = "v1.10.0".into();
        establish(&user.manifest(&newer.to_string()));
        let envoy = "deployment/envoy-aibrix-system-aibrix-eg-903790dc --namespace=envoy-gateway-system";
        let writes = || [ROUTES, envoy].map(|name| object(&format!("{name} --show-managed-fields"))["metadata"].take());
        kubectl(&format!("rollout status {envoy}"));
        let (before, gateway_before) = (writes(), uid(GATEWAY));

        user.run_aibrix("version: v0.6.0, fullstack: true", RANDOM).exits(0);
        assert_eq!(writes(), before);
        assert_ne!(uid(GATEWAY), gateway_before);
        assert_eq!(user.result("case").provenance.stack["aibrix.crd.httproutes.gateway.networking.k8s.io"], "v1.10.0");
    }
}
