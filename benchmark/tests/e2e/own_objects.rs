//! What people bring besides a Deployment: kinds that we do not know, secrets, and Services that already run.

use std::process::Command;

use serde_json::json;

use crate::providers::mirrors::{crd, establish};
use crate::sandbox::{Applied, FOREIGN, MANIFEST, SCENARIO, Sandbox, kubectl, pods_of, until};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains, warnings_of};

/// The test plays the operator.
#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn an_unknown_kind_is_measured_once_all_the_pods_that_it_owns_are_ready() {
    let sandbox = Sandbox::in_foreign_namespace().with_gpus().lasting(1);
    let kind = crd("example.com/v1", "Fleet").to_string();
    let _kind = Applied::new(&kind);
    sandbox.write("crd.json", &kind);
    establish(&format!("--filename={}", sandbox.path().join("crd.json").display()));
    let _bystander = Applied::new(&format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: bystander, namespace: {FOREIGN}}}, spec: {{containers: [{{name: c, image: 'brixbench.local/sim:dev'}}]}}}}"
    ));
    let made = sandbox
        .text(MANIFEST)
        .replace("replicas: 2", "replicas: 1")
        .replace("  name: simulator\nspec", &format!("  name: simulator\n  namespace: {FOREIGN}\nspec"));
    sandbox.write(MANIFEST, "{apiVersion: example.com/v1, kind: Fleet, metadata: {name: fleet}, spec: {replicas: 2}}");
    sandbox.edit(
        SCENARIO,
        "      type:",
        &format!("      namespace: {FOREIGN}\n      service: simulator:8000\n      type:"),
    );

    let mut run = Running::start(&mut sandbox.run());
    run.until(|said| said.contains("ready ..."));
    let uid = kubectl(&format!("get fleet fleet -n {FOREIGN} -o jsonpath={{.metadata.uid}}"));
    let owner = json!([{"apiVersion": "example.com/v1", "kind": "Fleet", "name": "fleet", "uid": uid}]);
    let _made =
        Applied::new(&made.replace("  name: simulator\n", &format!("  name: simulator\n  ownerReferences: {owner}\n")));
    run.until(|said| said.contains("1 of 2 are ready"));
    assert!(!run.output().contains("load ..."));
    kubectl(&format!("scale deployment simulator -n {FOREIGN} --replicas=2"));
    run.exits(Some(0));

    let result = sandbox.result("sandbox");
    let pods = pods_of(&result);
    assert!(pods.len() == 2 && pods.iter().all(|pod| pod.starts_with("simulator-")), "{pods:?}");
    assert_eq!(result["provenance"]["pods"][1]["gpus"], 1);
    assert_contains(&sandbox.read(&format!("sandbox/engine-logs/{}.log", pods[1])), "listening");
    until(|| !kubectl(&format!("get pods -n {FOREIGN} -o name")).contains("simulator"));
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn secrets_reach_the_pods_and_no_artifact() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    let _theirs = Applied::new(
        "{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: kube-public}, stringData: {word: copied-sesame}}",
    );
    sandbox.add_to_case("secrets: {hf: {word: {env: MINE}}, copy: {copyFrom: kube-public/login}}");
    sandbox.add_to_container("env: [{name: A, valueFrom: {secretKeyRef: {name: hf, key: word}}}, {name: B, valueFrom: {secretKeyRef: {name: copy, key: word}}}]");
    sandbox.add_to_container(
        "command: [sh, -c, 'echo got $A and $B, ${#A} and ${#B} long; exec brixbench-client sim --host 0.0.0.0 $0 $1']",
    );
    assert_contains(&sandbox.run().exits(2), "the Secret `hf` needs the environment variable MINE");

    let said = sandbox.run().env("MINE", "open-sesame").exits(0);
    let log = sandbox.read(&format!("sandbox/engine-logs/{}.log", pods_of(&sandbox.result("sandbox"))[0]));
    assert_contains(&log, ", 11 and 13 long");
    assert!(!said.contains("sesame"));
    Command::new("grep").args(["-rE", "sesame|b3Blbi1zZXNhbW|Y29waWVkLXNlc2Ft"]).arg(sandbox.run_dir()).exits(1);
    assert_eq!(kubectl(&format!("get secrets -n {FOREIGN} -o name")), "");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_running_service_is_loaded_and_nothing_of_theirs_changes() {
    let sandbox = Sandbox::in_foreign_namespace().with_gpus().lasting(1);
    let theirs = sandbox
        .text(MANIFEST)
        .replace("  name: simulator\nspec", &format!("  name: simulator\n  namespace: {FOREIGN}\nspec"));
    let theirs = Applied::new(&theirs);
    kubectl(&format!("rollout status deployment/simulator -n {FOREIGN}"));
    let state = || {
        kubectl(&format!(
            "get deployments,services,pods -n {FOREIGN} -o custom-columns=:.metadata.name,:.metadata.resourceVersion"
        ))
    };
    let before = state();
    sandbox.edit(SCENARIO, "provider: null", "provider: service");
    sandbox.edit(SCENARIO, &format!("manifest: {MANIFEST}"), &format!("service: {FOREIGN}/simulator:8001"));
    assert_contains(&sandbox.run().exits(1), "has no port 8001, only [8000]");

    sandbox.edit(SCENARIO, ":8001", ":8000");
    sandbox.run().exits(0);
    assert_eq!(state(), before);
    let result = sandbox.result("sandbox");
    assert_eq!((warnings_of(&result), &result["provenance"]["pods"][1]["gpus"]), (vec![], &json!(1)));
    assert_eq!(result["gpuSeconds"]["loading"], 0.0);
    assert_contains(&sandbox.read(&format!("sandbox/engine-logs/{}.log", pods_of(&result)[0])), "listening");
    assert_eq!(sandbox.json("sandbox/engine-metrics.json")["engines"].as_array().unwrap().len(), 2);

    sandbox.edit(crate::sandbox::WORKLOAD, "num-prompts: 30", "num-prompts: 18000");
    let run = sandbox.mid_load();
    run.signal(rustix::process::Signal::KILL);
    run.exits(None);
    sandbox.brixbench("clean").exits(0);
    assert_eq!(state(), before);
    drop(theirs);
    until(|| kubectl(&format!("get pods -n {FOREIGN} -o name")).is_empty());
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_jobs_refused_pods_end_the_wait_with_their_cause() {
    assert_refused_pods_end_the_wait("Job");
}

fn assert_refused_pods_end_the_wait(kind: &str) {
    let sandbox = Sandbox::in_foreign_namespace();
    let selector = if kind == "Job" { json!(null) } else { json!({"matchLabels": {"a": "b"}}) };
    let (version, policy) = if kind == "Job" { ("batch/v1", "Never") } else { ("apps/v1", "Always") };
    let pod =
        json!({"priorityClassName": "absent", "restartPolicy": policy, "containers": [{"name": "c", "image": "none"}]});
    let spec = json!({"selector": selector, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod}});
    sandbox.add_object(
        &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "refused"}, "spec": spec}).to_string(),
    );
    sandbox.run().exits(1);
    assert_contains(&sandbox.error(), &format!("{kind} {FOREIGN}/refused: its pods are refused: "));
    assert_contains(&sandbox.error(), "no PriorityClass with name absent");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn an_object_too_large_to_put_back_is_named_and_left_alone() {
    let sandbox = Sandbox::in_foreign_namespace();
    let config = |fill: &str| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "large"}, "data": {"it": fill.repeat(700_000)}}).to_string()
    };
    sandbox.write("large.json", &config("a"));
    kubectl(&format!("create -n {FOREIGN} --filename={}", sandbox.path().join("large.json").display()));
    sandbox.add_object(&config("b"));
    let said = sandbox.run().output().unwrap();
    let left = kubectl(&format!("get configmap large -n {FOREIGN} -o jsonpath={{.data.it}}"));
    kubectl(&format!("delete configmap large -n {FOREIGN}"));
    assert_eq!((said.status.code(), &left[..1]), (Some(1), "a"));
    assert_contains(&sandbox.error(), &format!("ConfigMap {FOREIGN}/large alone takes"));
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_stateful_sets_refused_pods_end_the_wait_with_their_cause() {
        assert_refused_pods_end_the_wait("StatefulSet");
    }
}
