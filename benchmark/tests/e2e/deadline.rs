//! What a harness has deployed goes at its deadline, and only if the harness has gone.

use std::time::Duration;

use rustix::process::Signal;

use crate::sandbox::{FOREIGN, RECORDS, Sandbox, kubectl, until};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

const DEADLINE: (&str, &str) = ("BENCHMARK_RELEASE_AFTER", "15s");

fn contents() -> String {
    kubectl(&format!("get deployments,services,jobs,pods -n {FOREIGN} -o name"))
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn the_engines_outlive_the_deadline_with_their_harness_and_go_after_sigkill() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(600).with_gpus();
    let mut run = Running::start(sandbox.run().envs([DEADLINE]));
    run.until_recorded(&sandbox, RECORDS);
    // This many requests take 20 s.
    run.until(|_| sandbox.good_records(RECORDS).len() > 600);
    assert_contains(&contents(), "deployment.apps/simulator");

    run.signal(Signal::KILL);
    assert_contains(&run.exits(None), "the cluster removes what it deployed after 15s");
    until(|| contents().is_empty());
}

mod full {
    use super::*;

    #[rstest::rstest]
    #[case("--keep")]
    #[case("--benchmark.cleanup=false")]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn what_is_kept_has_no_deadline(#[case] flag: &str) {
        let sandbox = Sandbox::in_foreign_namespace().lasting(1);
        sandbox.run().arg(flag).envs([DEADLINE]).exits(0);
        std::thread::sleep(Duration::from_secs(20));
        assert_contains(&contents(), "deployment.apps/simulator");
        assert!(!contents().contains("deadline"), "{}", contents());
    }
}
