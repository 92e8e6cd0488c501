//! Things that break in mid-run. Each test's sandbox ends by checking that `brixbench clean` leaves nothing.

use std::process::Command;

use rstest::rstest;
use rustix::process::Signal;

use crate::sandbox::{CLIENT_IMAGE, MANIFEST, RECORDS, Sandbox, WORKLOAD, kubectl, part, try_kubectl};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

const CLIENT: &str = "brixbench.aibrix.ai/client";
const ENGINE: &str = "app=simulator";

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn ctrl_c_collects_and_tears_down_while_a_second_run_is_refused() {
    let sandbox = Sandbox::in_own_namespace().lasting(600);
    let run = sandbox.mid_load();
    assert_contains(&sandbox.run().exits(2), "namespace brixbench-adhoc is in use by ");
    assert_contains(&sandbox.brixbench("clean").exits(1), "(scenario sandbox-smoke)");

    run.signal(Signal::INT);
    run.exits(Some(130));
    assert_eq!(sandbox.error(), "interrupted by SIGINT");
    assert!(sandbox.result("sandbox")["metrics"]["completed"].is_u64());
    assert_eq!(sandbox.run_dir().join("sandbox/engine-logs").read_dir().unwrap().count(), 2);
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_second_ctrl_c_leaves_at_once_and_the_run_can_be_resumed() {
    let sandbox = Sandbox::in_own_namespace().lasting(600);
    let mut run = sandbox.mid_load();
    run.signal(Signal::INT);
    run.until(|output| output.contains("a second Ctrl-C"));
    run.signal(Signal::INT);
    assert_contains(&run.exits(Some(130)), "this remains: the deployment in namespace brixbench-adhoc");

    sandbox.edit(WORKLOAD, "18000", "10");
    sandbox.brixbench("run --resume").arg(sandbox.run_dir()).exits(0);
    assert!(!sandbox.good_records("sandbox.attempt-1/records.arrow").is_empty());
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_killed_engine_fails_the_case_and_keeps_the_records() {
    assert_a_killed_pod_fails_the_case(ENGINE);
}

fn assert_a_killed_pod_fails_the_case(labels: &str) {
    let sandbox = Sandbox::in_foreign_namespace().lasting(600);
    let run = sandbox.mid_load();
    let pod = sandbox.pod(labels);
    kubectl(&format!("delete pod {pod} -n {} --wait=false", sandbox.namespace));
    run.exits(Some(1));
    assert_contains(&sandbox.error(), &format!("{pod}: it was deleted during the load"));
    assert!(!sandbox.good_records(RECORDS).is_empty());
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn an_engine_that_joins_fails_the_case() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(600);
    let run = sandbox.mid_load();
    kubectl(&format!("scale deployment simulator -n {} --replicas=3", sandbox.namespace));
    run.exits(Some(1));
    assert_contains(&sandbox.error(), "it joined the engines during the load");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn one_lost_client_of_several_makes_the_case_invalid_and_keeps_what_arrived() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(600);
    sandbox.edit(WORKLOAD, "warmupRequests: 4", "clients: 2");
    let mut run = Running::start(&mut sandbox.run());
    run.until_recorded(&sandbox, "sandbox/records-0.arrow");
    run.until_recorded(&sandbox, "sandbox/records-1.arrow");
    kubectl(&format!("delete pod {} -n {} --wait=false", sandbox.pod(CLIENT), sandbox.namespace));
    run.exits(Some(1));
    assert_contains(&sandbox.result("sandbox")["metrics"]["invalid_reasons"].to_string(), "partial");
    let records = sandbox.good_records(RECORDS);
    assert!([0, 1].iter().all(|client| records.iter().any(|record| record.client == *client)));
}

mod full {
    use super::*;

    #[rstest]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_signal_in_any_phase_leaves_nothing_that_clean_misses(
        #[values(Signal::INT, Signal::TERM, Signal::KILL)] signal: Signal,
        #[values("reset", "deploy", "ready", "client", "load", "collect", "teardown")] phase: &str,
    ) {
        let has_measured = matches!(phase, "collect" | "teardown");
        let sandbox = Sandbox::in_own_namespace().lasting(if has_measured { 1 } else { 600 });
        if phase == "reset" {
            kubectl("create namespace brixbench-adhoc");
        }
        let mut run = if phase == "load" { sandbox.mid_load() } else { Running::start(&mut sandbox.run()) };
        run.until(|output| output.contains(&format!("  {phase} ...")));
        run.signal(signal);
        if signal == Signal::KILL {
            run.exits(None);
            assert!(has_measured || sandbox.error() == "the run ended before this case finished");
        } else {
            assert_contains(&run.exits(Some(130)), "The run was interrupted by SIG");
            if phase != "reset" {
                sandbox.assert_nothing_left();
            }
        }
        assert!(!(has_measured || phase == "load") || !sandbox.good_records(RECORDS).is_empty());
    }

    #[rstest]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_pod_out_of_memory_is_named(#[values(CLIENT, ENGINE)] labels: &str) {
        let sandbox = Sandbox::in_foreign_namespace().lasting(600);
        // This image has both the client and `dd`.
        sandbox.edit(WORKLOAD, CLIENT_IMAGE, "brixbench.local/sim:dev");
        sandbox.edit(WORKLOAD, "kind: native", "kind: native\npodResources: {limits: {memory: 48Mi}}");
        sandbox.edit(MANIFEST, "          ports:", "          resources: {limits: {memory: 48Mi}}\n          ports:");
        let run = sandbox.mid_load();
        // Shared memory counts against the container and belongs to no process, so the kernel picks the largest.
        let pod = sandbox.pod(labels);
        try_kubectl(&format!("exec {pod} -n {} -- dd if=/dev/zero of=/dev/shm/ballast bs=4k", sandbox.namespace))
            .output()
            .unwrap();
        run.exits(Some(1));
        assert_contains(&sandbox.error(), &pod);
        assert_contains(&sandbox.error(), "OOMKilled");
        assert!(!sandbox.good_records(RECORDS).is_empty());
    }

    #[test]
    #[ignore = "needs the one-node cluster, and root to mount; run by cargo xtask e2e --full"]
    fn a_full_disk_is_named_and_the_teardown_still_happens() {
        struct Mount(std::path::PathBuf);
        impl Drop for Mount {
            fn drop(&mut self) {
                let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
            }
        }
        let sandbox = Sandbox::in_foreign_namespace().lasting(600);
        let disk = Mount(sandbox.path().join("testdata/logs"));
        std::fs::create_dir(&disk.0).unwrap();
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=4m", "tmpfs"]).arg(&disk.0).exits(0);
        let run = sandbox.mid_load();
        std::fs::write(disk.0.join("ballast"), vec![1; 4 << 20]).unwrap_err();
        assert_contains(&run.exits(Some(2)), "records.arrow: No space left on device");
        assert_eq!(sandbox.result("sandbox")["status"], "failed");
        assert!(!sandbox.good_records(RECORDS).is_empty());
        sandbox.assert_nothing_left();
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_stuck_namespace_names_its_blocker_and_finalizers_are_stripped_only_on_request() {
        let sandbox = Sandbox::in_own_namespace().lasting(1);
        let held = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: held, finalizers: [example.com/hold]}\n---\napiVersion: apps/v1";
        sandbox.edit(MANIFEST, "apiVersion: apps/v1", held);
        sandbox.run().env("BENCHMARK_TEARDOWN_TIMEOUT", "10s").exits(1);
        assert_contains(&sandbox.error(), "ConfigMap brixbench-adhoc/held is held by example.com/hold");
        assert_eq!(sandbox.result("sandbox")["metrics"]["completed"], 30);
        sandbox.brixbench("clean").env("BENCHMARK_TEARDOWN_TIMEOUT", "2s").exits(1);
        sandbox.brixbench("clean").env("BENCHMARK_STRIP_FINALIZERS", "true").exits(0);
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_restart_of_the_api_server_does_not_fail_the_case() {
        let sandbox = Sandbox::in_own_namespace().lasting(10);
        let run = sandbox.mid_load();
        Command::new(part("XTASK")).args(["cluster", "restart-api"]).exits(0);
        let output = run.exits(Some(0));
        assert_contains(&output, "lost the connection to the API server");
        assert_contains(&output, "are whole (SHA-256 ");
        assert_eq!(sandbox.result("sandbox")["metrics"]["completed"], 300);
        sandbox.assert_nothing_left();
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_killed_client_fails_the_case_and_keeps_the_records() {
        assert_a_killed_pod_fails_the_case(CLIENT);
    }
}
