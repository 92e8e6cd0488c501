//! Events on the one-node cluster.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::sandbox::{Applied, FOREIGN, MANIFEST, SCENARIO, Sandbox, WORKLOAD, kubectl};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

const NOTE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: fault}}";

/// Replies take about a second, so that some are always in flight.
fn drill(seconds: u32, events: &str) -> Sandbox {
    let sandbox = Sandbox::in_foreign_namespace().lasting(seconds);
    sandbox.add_to_case(&format!("events: [{events}]"));
    sandbox.edit(WORKLOAD, "  concurrency: 16\n", "");
    sandbox.edit(WORKLOAD, "random-output-len: 32", "random-output-len: 128");
    sandbox.edit(WORKLOAD, "[ttft:500, tpot:50]", "[ttft:5000]");
    sandbox.write("fault.yaml", NOTE);
    sandbox
}

fn metrics(sandbox: &Sandbox) -> Value {
    let metrics = sandbox.json("sandbox/bench_results.json");
    println!("{:#}", metrics["events"]);
    metrics
}

fn lengths(event: &Value) -> [usize; 2] {
    ["hit", "started"].map(|key| event[key].as_array().unwrap().len())
}

fn faults() -> String {
    kubectl(&format!("get configmap fault --ignore-not-found -n {FOREIGN} -o name"))
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_killed_pod_loses_its_requests_and_the_cold_start_is_split() {
    let sandbox = drill(20, "{at: 4s, kill: engines}");
    assert_contains(&sandbox.run().exits(0), "Killing one of 2 engine pods lost ");
    let metrics = metrics(&sandbox);
    assert!(metrics["requests_lost"].as_u64() > Some(0) && metrics["recovery_s"].is_number());
    let victim = &metrics["events"][0]["hit"][0];
    assert_eq!((lengths(&metrics["events"][0])[0], &victim["was_serving"]), (1, &json!(true)));
    let logs = sandbox.run_dir().join("sandbox/engine-logs").read_dir().unwrap();
    assert!(logs.flatten().any(|log| log.file_name().to_string_lossy().starts_with(victim["name"].as_str().unwrap())));
    let parts = ["", "scheduling_", "image_pull_", "model_load_", "readiness_"];
    assert!(parts.iter().all(|part| metrics[format!("startup_{part}s")].is_number()), "{metrics:#}");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn every_kind_of_event_takes_effect_and_draining_pods_lose_nothing() {
        let events = "{at: 4s, restart: simulator}, {at: 45s, scale: engines, replicas: 3}, \
                      {at: 60s, apply: fault.yaml, for: 2s}, {at: 66s, set: {variables.DRAIN: 11}}, {at: 110s, stop: engines}";
        let sandbox = drill(130, events);
        sandbox.edit(MANIFEST, "--model=sim]", r#"--model=sim, "--shutdown-timeout=${DRAIN|10}"]"#);
        sandbox.add_to_container("lifecycle: {preStop: {exec: {command: [sleep, '4']}}}");
        sandbox.run().exits(0);
        let metrics = metrics(&sandbox);
        let events = metrics["events"].as_array().unwrap();
        assert_eq!(Vec::from_iter(events.iter().map(lengths)), [[2, 2], [0, 1], [1, 0], [3, 2], [1, 1]]);
        assert!(
            events[1]["started"][0]["startup_s"].is_number() && events[1]["started"][0]["scheduling_s"].is_number()
        );
        assert_eq!((&metrics["requests_lost"], &faults()[..]), (&json!(0), ""));
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_change_that_no_event_explains_ends_the_drill() {
        let sandbox = drill(600, "{at: 500s, kill: engines}");
        let run = sandbox.mid_load();
        kubectl(&format!("delete pod {} -n {FOREIGN} --wait=false", sandbox.pod("app=simulator")));
        assert_contains(&run.exits(Some(1)), "it was deleted during the load, which no event explains");
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn after_sigkill_someone_elses_service_is_put_back_as_it_was() {
        let sandbox = drill(600, "{at: 2s, scale: engines, replicas: 1}, {at: 2s, apply: fault.yaml}");
        let theirs = sandbox
            .text(MANIFEST)
            .replace("  name: simulator\nspec", &format!("  name: simulator\n  namespace: {FOREIGN}\nspec"));
        let _theirs = Applied::new(&theirs);
        let deployment = format!("deployment/simulator -n {FOREIGN}");
        kubectl(&format!("rollout status {deployment}"));
        sandbox.edit(SCENARIO, "provider: null", "provider: service\n    allowDisruption: true");
        sandbox.edit(SCENARIO, &format!("manifest: {MANIFEST}"), &format!("service: {FOREIGN}/simulator:8000"));
        let replicas = || kubectl(&format!("get {deployment} -o jsonpath={{.spec.replicas}}"));

        let mut run = Running::start(&mut sandbox.run());
        run.until(|said| said.contains("event:") && replicas() == "1" && !faults().is_empty());
        run.signal(Signal::KILL);
        run.exits(None);
        sandbox.brixbench("clean").exits(0);
        assert_eq!([replicas(), faults()], ["2", ""]);
    }
}
