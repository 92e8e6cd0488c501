//! The admin of one namespace, under Pod Security `restricted` and a ResourceQuota.

use std::process::Command;

use rstest::rstest;

use crate::sandbox::{
    Applied, BARE_IMAGE, CLIENT_IMAGE, MANIFEST, SCENARIO, Sandbox, WORKLOAD, kubectl, try_kubectl, until,
};
use crate::support::{Expect, assert_contains};

pub const HOME: &str = "team-a";
const RESTRICTED: &str = "securityContext: {runAsNonRoot: true, runAsUser: 1000, allowPrivilegeEscalation: false, \
                          capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}";
const SIZED: &str =
    "resources: {requests: {cpu: 50m, memory: 32Mi}, limits: {cpu: 1, memory: 256Mi, nvidia.com/gpu: 1}}";

pub struct Tenant {
    pub sandbox: Sandbox,
    _rules: Applied,
}

impl Tenant {
    pub fn new() -> Self {
        try_kubectl(&format!("create namespace {HOME}")).output().unwrap();
        kubectl(&format!("label --overwrite namespace {HOME} pod-security.kubernetes.io/enforce=restricted"));
        let rules = Applied::new(&format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: tenant, namespace: {HOME}}},
              roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}}, subjects: [{{kind: User, name: tenant}}]}}\n---
{{apiVersion: v1, kind: ResourceQuota, metadata: {{name: share, namespace: {HOME}}},
              spec: {{hard: {{pods: 6, requests.cpu: 4, limits.cpu: 16, requests.memory: 8Gi, limits.memory: 32Gi, requests.nvidia.com/gpu: 4}}}}}}"
        ));
        until(|| kubectl(&format!("get quota share -n {HOME} -o jsonpath={{.status.used.pods}}")) == "0");
        let sandbox = Sandbox::in_own_namespace().lasting(1);
        sandbox.edit(SCENARIO, "      type:", &format!("      namespace: {HOME}\n      type:"));
        sandbox.add_to_container(RESTRICTED);
        sandbox.add_to_container(SIZED);
        Self { sandbox, _rules: rules }
    }

    pub fn brixbench(&self, words: &str) -> Command {
        let mut command = self.sandbox.brixbench(words);
        command.env("KUBECONFIG", self.sandbox.kubeconfig_of("tenant")).env("BENCHMARK_SCENARIO", SCENARIO);
        command
    }
}

pub fn contents() -> String {
    kubectl(&format!("get deployments,services,jobs,pods,secrets,leases -n {HOME} -o name"))
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let _ = self.sandbox.brixbench(&format!("clean --namespace {HOME}")).output();
    }
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_tenant_runs_a_comparison() {
    let tenant = Tenant::new();
    let sandbox = &tenant.sandbox;
    sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
    sandbox.add_to_case("matrix: {variables.SEED: {old: 1, new: 2}}");
    sandbox.add_to_container("env: [{name: SEED, value: '${SEED}'}]");
    let compare = "Compare: {baseline: sandbox-old, candidates: sandbox-new, metrics: completed, repeat: 2}";
    sandbox.write(SCENARIO, &format!("{}{compare}\n", sandbox.text(SCENARIO)));
    assert_contains(&tenant.brixbench("doctor").exits(0), "Dry run of sandbox-new: admitted");
    assert_contains(&tenant.brixbench("run").exits(0), "sandbox-new against sandbox-old: pass");
    assert_contains(&sandbox.read("sandbox-new/vllm-bench-pod.yaml"), "runAsNonRoot: true");
    assert_eq!(contents(), "");
}

#[rstest]
#[case::several_native_clients(
    "warmupRequests: 4",
    "clients: 2\npodResources: {requests: {cpu: 100m}, limits: {cpu: 1}}"
)]
#[case::vllms("kind: native\nimage: brixbench.local/busybox:dev", "kind: vllm-bench\nimage: vllm/vllm-openai:v0.31.0")]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn every_client_is_admitted(#[case] from: &str, #[case] to: &str) {
    let tenant = Tenant::new();
    tenant.sandbox.edit(WORKLOAD, from, to);
    tenant.brixbench("run").exits(0);
    assert_eq!(contents(), "");
}

#[rstest]
#[case::security(MANIFEST, "runAsNonRoot: true, ", "", "the pods of Deployment simulator: ", "violates PodSecurity")]
#[case::no_limits(MANIFEST, "cpu: 1, ", "", "the pods of Deployment simulator: ", "must specify limits.cpu")]
#[case::gpus(MANIFEST, "replicas: 2", "replicas: 5", "all pods together: ", "requests.nvidia.com/gpu=5")]
#[case::pods(
    WORKLOAD,
    "warmupRequests: 4",
    "clients: 5",
    "all pods together: ",
    "they are 7, and quota share has room for 6"
)]
#[case::host_path(WORKLOAD, "warmupRequests: 4", "modelHostPath: /models", "the client's pod: ", "hostPath")]
#[case::unknown_field(MANIFEST, "replicas: 2", "replicsa: 2", "Deployment simulator: ", "replicsa")]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn doctor_foresees_a_refusal(
    #[case] file: &str,
    #[case] from: &str,
    #[case] to: &str,
    #[case] subject: &str,
    #[case] cause: &str,
) {
    let tenant = Tenant::new();
    tenant.sandbox.edit(file, from, to);
    let said = tenant.brixbench("doctor").exits(2);
    assert_contains(said.split_once(subject).unwrap_or_else(|| panic!("{said}")).1, cause);
    assert_eq!(contents(), "");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn cleaning_one_namespace_leaves_a_colleagues_deployment_alone() {
    let (tenant, colleague) = (Tenant::new(), Sandbox::in_foreign_namespace().lasting(1));
    tenant.sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
    colleague.run().arg("--keep").exits(0);
    let theirs = || kubectl(&format!("get deployments -n {} -o name", colleague.namespace));
    for mut clean in [tenant.brixbench("clean"), colleague.brixbench("clean")] {
        tenant.brixbench("run --keep").exits(0);
        assert_contains(&contents(), "secret/brixbench-journal.team-a");
        clean.args(["--namespace", HOME]).exits(0);
        assert_eq!([contents(), theirs()], ["", "deployment.apps/simulator"]);
    }
}
