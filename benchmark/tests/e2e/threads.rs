//! `--test-threads` on the one-node cluster.

use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{BARE_IMAGE, CLIENT_IMAGE, MANIFEST, SCENARIO, Sandbox, WORKLOAD, kubectl};
use crate::support::project::Running;

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn cases_in_two_namespaces_run_at_once_and_one_signal_cleans_up_both() {
    let sandbox = Sandbox::in_own_namespace().lasting(600);
    sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
    let case = |name: &str, namespace: &str| {
        let engine = json!({"type": "simulator", "manifest": MANIFEST, "namespace": namespace});
        json!({"name": name, "provider": null, "engine": engine, "benchmark": WORKLOAD})
    };
    let cases = [case("a", "lane-a"), case("after-a", "lane-a"), case("b", "lane-b")];
    sandbox.write(SCENARIO, &json!({"Scenario": "lanes", "Tests": cases}).to_string());

    let mut run = Running::start(sandbox.run().arg("--test-threads=3"));
    run.until_all_recorded(&sandbox, ["a", "b"]);
    run.signal(Signal::INT);
    run.exits(Some(130));

    assert!(!sandbox.run_dir().join("after-a").exists());
    assert_eq!(sandbox.result("a")["provenance"]["ranBeside"], json!(["lanes/b"]));
    assert_eq!(kubectl("get namespaces lane-a lane-b --ignore-not-found -o name"), "");
}
