//! `--test-threads`, and what `--detach` refuses without a cluster.

use rstest::rstest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

fn endless(count: usize) -> Demo {
    let demo = Demo::new("");
    let case = |number: usize| {
        json!({
            "name": format!("case-{number}"), "provider": null, "engine": {"type": "vllm", "manifest": "engine.yaml"},
            "variables": {"SLOWDOWN": number}, "benchmark": "load.yaml", "vllmArgs": {"num-prompts": 12000, "request-rate": 20},
        })
    };
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": Vec::from_iter((1..=count).map(case))}).to_string());
    demo
}

#[test]
fn no_more_cases_run_at_once_than_asked_and_one_signal_ends_them_all() {
    let demo = endless(3);
    let mut run = Running::start(&mut demo.run("--test-threads 2"));
    run.until_all_recorded(&demo, ["case-1", "case-2"]);
    run.signal(Signal::INT);
    let said = run.exits(Some(130));

    assert!(said.lines().filter(|line| line.contains("ready ...")).all(|line| line.starts_with("[case-")), "{said}");
    assert!(!demo.run_dir().join("case-3").exists());
    assert_eq!(demo.result("case-1")["provenance"]["ranBeside"], json!(["demo/case-2"]));
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn the_arms_of_a_comparison_have_nothing_beside_them() {
    let other = "  - {<<: *case, name: other, variables: {SLOWDOWN: 2}}";
    let demo =
        Demo::new(&format!("{other}\nCompare: {{baseline: first, candidates: second, metrics: completed, repeat: 2}}"));
    assert_contains(&demo.run("--test-threads 4").exits(0), "4 passed");
    let summary = demo.json("summary.json");
    let results = summary["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|result| &result["provenance"]["ranBeside"])), [&Value::Null; 5]);
}

#[rstest]
#[case::simulated("--target simulated", "--detach runs on a cluster")]
#[case::no_threads("--test-threads 0", "--test-threads must be at least 1")]
fn a_run_that_cannot_be_detached_is_refused(#[case] flags: &str, #[case] message: &str) {
    assert_contains(&Demo::new("").run(&format!("--detach --scenario {SCENARIO} {flags}")).exits(2), message);
}
