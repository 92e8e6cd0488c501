//! A case whose engines are scaled while it is loaded.

use brixbench_model::Replicas;
use rustix::process::Signal;

use crate::sandbox::{MANIFEST, Sandbox, kubectl};
use crate::support::assert_contains;

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn replicas_that_come_and_go_are_recorded_with_their_logs_and_their_cost() {
    let sandbox = Sandbox::in_foreign_namespace().with_gpus().lasting(600);
    sandbox.add_to_case("elastic: true");
    sandbox.edit(MANIFEST, "replicas: 2", "replicas: 1");
    let mut run = sandbox.mid_load();
    let deployment = format!("deployment/simulator -n {}", sandbox.namespace);
    kubectl(&format!("scale {deployment} --replicas=3"));
    kubectl(&format!("rollout status {deployment}"));
    let recorded = || sandbox.good_records(crate::sandbox::RECORDS).len();
    let before = recorded();
    run.until(|_| recorded() > before + 90);
    kubectl(&format!("scale {deployment} --replicas=1"));
    run.until(|_| kubectl(&format!("get pods -n {} -l app=simulator -o name", sandbox.namespace)).lines().count() == 1);
    let before = recorded();
    run.until(|_| recorded() > before + 60);
    run.signal(Signal::INT);
    run.exits(Some(130));
    assert_eq!(sandbox.error(), "interrupted by SIGINT");

    let replicas: Replicas = serde_json::from_value(sandbox.json("sandbox/replicas.json")).unwrap();
    assert_eq!(Vec::from_iter(replicas.ready.iter().map(|change| change.count)), [1, 2, 3, 2, 1]);
    assert!(replicas.pods.iter().all(|pod| pod.startup_s.is_some() && pod.gpus == 1), "{replicas:?}");
    let departed: Vec<_> = replicas.pods.iter().filter(|pod| pod.left_s.is_some()).collect();
    assert_eq!((replicas.pods.len(), departed.len()), (3, 2));
    let logs: Vec<_> =
        sandbox.run_dir().join("sandbox/engine-logs").read_dir().unwrap().map(|log| log.unwrap().path()).collect();
    for pod in departed {
        let log = logs.iter().find(|log| log.to_string_lossy().contains(&pod.name)).unwrap();
        assert_contains(&std::fs::read_to_string(log).unwrap(), "listening");
    }
    let metrics = sandbox.result("sandbox")["metrics"].take();
    let mean_gpus = metrics["gpu_seconds"].as_f64().unwrap() / metrics["duration"].as_f64().unwrap();
    assert!(mean_gpus > 1.0 && mean_gpus < 3.0, "{mean_gpus}");
    assert_eq!(sandbox.json("sandbox/engine-metrics.json")["engines"].as_array().unwrap().len(), 3);
    assert_contains(&sandbox.read("figures/14-replicas-over-time.svg"), "Ready replicas");
}
