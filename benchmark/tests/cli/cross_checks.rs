//! A result against what the engines say of themselves.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::SCENARIO;
use crate::processes::{SIMULATOR, demo, metrics_server};
use crate::support::{Expect, assert_contains};

fn generated(tokens: usize) -> Option<String> {
    Some(format!("vllm:num_requests_running 0\nvllm:generation_tokens_total {tokens}\n"))
}

#[rstest]
#[case::others_load_them_too(|_: &str, n| generated(n * 1000), "something else loads them too")]
#[case::they_served_nothing(|_: &str, _| generated(5), "the engines generated 0 tokens and the client received 64")]
fn listed_pages_that_disagree_are_a_warning(#[case] page: fn(&str, usize) -> Option<String>, #[case] cause: &str) {
    let demo = demo(json!({"engine": {"command": SIMULATOR, "metrics": [metrics_server(page)]}}));
    demo.run("").exits(0);
    assert_contains(&demo.result("stack")["warnings"].to_string(), cause);
}

/// The front shows no engine's page and answers by itself, as a gateway's cache would.
#[test]
fn a_load_that_the_cases_own_engines_never_saw_is_invalid() {
    let front = json!({"name": "front", "command": SIMULATOR, "env": {"UNUSED": "{port.metrics}"}});
    let processes = json!([{"name": "worker", "command": SIMULATOR}, front]);
    let demo = demo(json!({"engine": {"processes": processes}}));
    assert_contains(&demo.run("").exits(1), "invalid: the engines generated 0 tokens and the client received 64");
}

#[test]
fn an_engine_that_served_nothing_is_named_in_the_verdict_and_the_report() {
    let busy = metrics_server(|_, n| Some(format!("vllm:request_success_total {}\n", n * 40)));
    let idle = metrics_server(|_, _| Some("vllm:request_success_total 3\n".into()));
    let demo = demo(json!({}));
    let case = |name: &str| json!({"name": name, "provider": "process", "benchmark": "load.yaml", "engine": {"command": SIMULATOR, "metrics": [busy, idle]}});
    let compare = json!({"baseline": "a", "candidates": "b", "metrics": "completed", "noise": 0});
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": [case("a"), case("b")], "Compare": compare}).to_string());
    demo.run("").exits(0);
    let warning = format!("b: {} served next to none of the load", idle.trim_start_matches("http://"));
    for file in ["comparison.json", "comparison.md", "report.html"] {
        assert_contains(&demo.read(file), &warning);
    }
}

#[test]
fn each_pair_has_its_own_arrivals_and_its_arms_share_them() {
    let demo =
        crate::fixture::Demo::new("Compare: {baseline: first, candidates: second, metrics: completed, repeat: 2}");
    demo.run("").exits(0);
    let arrivals = |run: &str| {
        let mut times =
            Vec::from_iter(demo.good_records(&format!("{run}/records.arrow")).iter().map(|it| it.scheduled_ns));
        times.sort();
        times
    };
    assert_eq!([arrivals("first"), arrivals("first.repeat-2")], [arrivals("second"), arrivals("second.repeat-2")]);
    assert_ne!(arrivals("first"), arrivals("first.repeat-2"));
}

#[test]
fn a_verdict_shows_how_the_engines_were_set_up_differently() {
    let demo = crate::fixture::Demo::new(
        "    variables: {SLOWDOWN: 2}\nCompare: {baseline: first, candidates: second, metrics: completed}",
    );
    demo.edit("engine.yaml", "serve, m]", "serve, m, '--block-size=${SLOWDOWN}']");
    demo.run("").exits(0);
    let differences = demo.json("comparison.json")["comparisons"][0]["differences"].take();
    let aspects: Value = differences.as_array().unwrap().iter().map(|it| it["aspect"].clone()).collect();
    assert_eq!(aspects, json!(["engine.--block-size", "engine.manifest", "engine.variables.SLOWDOWN"]));
}

#[rstest]
#[case(20, 0)]
#[case(500, 1)]
fn a_bound_on_the_capacity_is_judged_when_the_search_has_ended(#[case] least: u32, #[case] code: i32) {
    let bounds = format!("{{completed: {{min: 1}}, capacity_request_rate: {{min: {least}}}}}");
    let demo = crate::fixture::Demo::new(&format!(
        "    capacity: {{minRate: 20, maxRate: 21}}\n    expect: {{metrics: {bounds}}}"
    ));
    demo.edit("load.yaml", "num-prompts: 8", "num-prompts: 30");
    let said = demo.run("second").exits(code);
    assert_eq!(said.contains("under its minimum of 500"), code == 1, "{said}");
}
