//! The Go brixbench's own files, unchanged.

use std::path::PathBuf;

use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

fn scenarios() -> PathBuf {
    PathBuf::from(std::env::var_os("BRIXBENCH_PREDECESSOR_DIR").unwrap()).join("testdata/scenarios")
}

#[test]
#[ignore = "needs BRIXBENCH_PREDECESSOR_DIR; run by cargo xtask e2e"]
fn every_scenario_passes_check() {
    let project = Project::with(&[]);
    let plan = project.command("check").arg(scenarios()).env("HOME", project.path()).exits(0);
    assert_eq!(plan.lines().filter(|line| !line.starts_with(' ')).count(), scenarios().read_dir().unwrap().count());
    assert_contains(&plan, "aibrix does not exist on this machine");
    assert_contains(&plan, "routing-strategy `random` contradicts ROUTING_ALGORITHM `vtc-basic`");
    assert_contains(&plan, "routing `pd` needs prefill and decode roles");
}

#[test]
#[ignore = "needs BRIXBENCH_PREDECESSOR_DIR; run by cargo xtask e2e"]
fn the_go_brixbenchs_three_stacks_run_on_the_simulator() {
    let project = Project::with(&[]);
    let scenario = scenarios().join("routing-compare-qwen3-8b-4p4d-singlenode.yaml");
    project.command("run singlenode-r8 --target simulated --scenario").arg(scenario).exits(0);
    assert_eq!(project.json("summary.json")["successful"], 3);
}
