//! `run --detach`, by the admin of one namespace under Pod Security `restricted`.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::sandbox::{Applied, BARE_IMAGE, CLIENT_IMAGE, SCENARIO, WORKLOAD, kubectl, on_cluster};
use crate::support::project::{Project, Running};
use crate::support::{Expect, assert_contains};
use crate::tenant::{HOME, Tenant, contents};

const KEY: &str = "sk-open-sesame-12345";

/// The cluster has no provisioner, so a volume waits for the run's claim.
pub struct Volume {
    _object: Applied,
    folder: TempDir,
}

impl Volume {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
        let spec = format!(
            "capacity: {{storage: 10Gi}}, accessModes: [ReadWriteOnce], hostPath: {{path: {:?}}}",
            folder.path()
        );
        let object = format!("{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: runs}}, spec: {{{spec}}}}}");
        Self { _object: Applied::new(&object), folder }
    }
}

/// The name of the run, from what its submission printed.
pub fn name_in(said: &str) -> &str {
    said.split_once("`brixbench attach ").and_then(|(_, rest)| rest.split_once('`')).unwrap().0
}

/// A command of the same user, in a folder that has none of the scenario's files.
fn from_elsewhere(tenant: &Tenant, folder: &Project, words: &str) -> Command {
    let mut command = on_cluster(folder.command(words));
    command.env("KUBECONFIG", tenant.sandbox.kubeconfig_of("tenant"));
    command
}

fn files_in(folder: &Path) -> BTreeSet<String> {
    let listed = Command::new("find").args([".", "-type", "f"]).current_dir(folder).exits(0);
    let has_a_random_name = |file: &&str| file.contains("engine-logs/") || file.contains("/pod-");
    listed.lines().filter(|file| !has_a_random_name(file) && !file.contains(".attempt-")).map(Into::into).collect()
}

/// A result has the metrics that begin so only where its timing gives rise to them.
const DEPEND_ON_TIMING: [&str; 5] =
    ["requests_held_by_cap", "requests_with_held_first_tokens", "queue_growth", "steady_", "cpu_"];

/// All of a result that does not depend on time.
fn untimed(result: &Value) -> Value {
    let is_always_there = |key: &&String| !DEPEND_ON_TIMING.iter().any(|start| key.starts_with(start));
    let keys = |object: &Value| Value::from_iter(object.as_object().unwrap().keys().filter(is_always_there).cloned());
    let counts =
        ["completed", "failed", "total_input_tokens", "total_output_tokens"].map(|key| result["metrics"][key].clone());
    let facts =
        ["testcase", "status", "simulated", "workloadHash", "benchmarkPath", "sweep"].map(|key| result[key].clone());
    serde_json::json!([facts, counts, keys(&result["metrics"]), keys(&result["provenance"])])
}

fn assert_nothing_left() {
    let ours = kubectl(&format!("get pvc,roles,rolebindings,serviceaccounts -n {HOME} -o name"));
    assert!(contents().is_empty() && !ours.contains("brixbench"), "{}\n{ours}", contents());
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_run_survives_its_submitter_and_its_pod_and_equals_an_attached_one() {
    let (volume, tenant, elsewhere) = (Volume::new(), Tenant::new(), Project::with(&[]));
    let sandbox = &tenant.sandbox;
    sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
    sandbox.add_to_case("matrix: {num-prompts: [30, 300]}");
    sandbox.edit(WORKLOAD, "model: sim", &format!("model: sim\n  header: [x-api-key={KEY}]"));

    let mut submitter = Running::start(tenant.brixbench("run --detach").env("OPENAI_API_KEY", KEY));
    submitter.until(|said| said.contains("`brixbench clean "));
    let said = submitter.output();
    drop(submitter);
    let run = name_in(&said);
    assert_contains(&said, "Created Role ");
    assert!(!said.contains("ClusterRole") && !kubectl(&format!("get jobs,pvc -n {HOME} -o yaml")).contains(KEY));

    let mut follower = Running::start(&mut from_elsewhere(&tenant, &elsewhere, &format!("attach {run}")));
    follower.until(|said| said.split_once("-300").is_some_and(|(_, rest)| rest.contains("load ...")));
    kubectl(&format!("delete pods -n {HOME} -l brixbench.aibrix.ai/run"));
    assert_contains(&follower.exits(Some(0)), "has finished before");

    Command::new("grep").args(["-r", KEY]).arg(volume.folder.path()).exits(1);
    from_elsewhere(&tenant, &elsewhere, &format!("fetch {run}")).exits(0);
    assert_nothing_left();

    tenant.brixbench("run").env("OPENAI_API_KEY", KEY).exits(0);
    assert_eq!(files_in(&elsewhere.run_dir()), files_in(&sandbox.run_dir()));
    for result in sandbox.json("summary.json")["results"].as_array().unwrap() {
        assert_eq!(untimed(&elsewhere.result(result["testcase"].as_str().unwrap())), untimed(result));
    }
    assert_eq!(elsewhere.json("summary.json")["target"], sandbox.json("summary.json")["target"]);
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn attach_ends_with_the_exit_code_of_the_run_as_often_as_it_is_asked() {
        let (_volume, tenant) = (Volume::new(), Tenant::new());
        tenant.sandbox.add_to_case("expect: {metrics: {completed: {max: 1}}}");
        let said = tenant.brixbench("run --detach").exits(0);
        for _ in 0..2 {
            assert_contains(&tenant.brixbench("attach").arg(name_in(&said)).exits(1), "completed");
        }
        tenant.brixbench("fetch").arg(name_in(&said)).exits(0);
        assert_eq!(tenant.sandbox.result("sandbox")["metrics"]["completed"], 30);
        assert_contains(&tenant.brixbench("attach").arg(name_in(&said)).exits(2), "there is no detached run");
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn clean_stops_a_run_and_keeps_its_results_until_they_are_fetched() {
        let (_volume, tenant) = (Volume::new(), Tenant::new());
        tenant.sandbox.edit(WORKLOAD, "num-prompts: 30", "num-prompts: 30000");
        tenant.sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
        let said = tenant.brixbench("run --detach").exits(0);
        let mut follower = Running::start(tenant.brixbench("attach").arg(name_in(&said)));
        follower.until(|said| said.contains("load ..."));
        follower.signal(Signal::KILL);

        assert_contains(&tenant.brixbench(&format!("clean --namespace {HOME}")).exits(0), "stay on their volume");
        assert_eq!(contents(), "");
        tenant.brixbench("fetch").arg(name_in(&said)).exits(0);
        assert_contains(&tenant.sandbox.error(), "interrupted");
        assert_nothing_left();
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_run_in_the_default_namespace_leaves_nothing() {
        let (_volume, sandbox) = (Volume::new(), crate::sandbox::Sandbox::in_own_namespace().lasting(1));
        let said = sandbox.brixbench(&format!("run --detach --scenario {SCENARIO}")).exits(0);
        sandbox.brixbench("attach").arg(name_in(&said)).exits(0);
        sandbox.brixbench("fetch").arg(name_in(&said)).exits(0);
        sandbox.assert_nothing_left();
        assert!(!kubectl("get clusterroles,clusterrolebindings,pvc -o name").contains("brixbench-sandbox-smoke"));
    }
}
