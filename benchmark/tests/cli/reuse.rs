//! `shareEngines`, `--keep` and `--set` on the simulator, and what `check` says of a scenario's cost.

use std::collections::BTreeSet;

use rstest::rstest;

use crate::fixture::{Demo, SCENARIO};
use crate::support::{Expect, assert_contains, brixbench, workspace};

const COMPARE: &str = "Compare: {name: gate, baseline: first, candidates: second, metrics: completed, repeat: 5";

fn addresses(demo: &Demo) -> BTreeSet<String> {
    demo.json("summary.json")["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| result["gatewayURL"].to_string())
        .collect()
}

#[test]
fn five_pairs_start_one_set_of_engines_and_find_no_cache() {
    let demo = Demo::new(&format!("{COMPARE}, shareEngines: true}}"));
    assert_contains(&demo.command("check").exits(0), "at least 10 runs, 1 engine start and 1s of load");
    assert_eq!(demo.run("").exits(0).matches("deploy ...").count(), 1);
    for result in demo.json("summary.json")["results"].as_array().unwrap() {
        assert_eq!(result["metrics"]["cached_token_share"], 0.0, "{}", result["testcase"]);
    }
    assert_contains(&demo.read("comparison.md"), "10 runs shared one set of engines");
    assert_eq!((addresses(&demo).len(), demo.server_count()), (1, 0));
}

#[test]
fn check_suggests_sharing_only_for_equal_engines_and_refuses_it_for_others() {
    let demo = Demo::new(&format!("{COMPARE}}}"));
    let plan = demo.command("check").exits(0);
    assert_contains(&plan, "`shareEngines: true` starts them once, not 10 times");
    assert_contains(&plan, "10 runs, 10 engine starts");
    assert_eq!(demo.run("").exits(0).matches("deploy ...").count(), 10);
    assert!(!demo.read("comparison.md").contains("shared"));

    demo.edit(SCENARIO, "name: second", "name: second\n    variables: {SLOWDOWN: 2}");
    assert!(!demo.command("check").exits(0).contains("shareEngines"));
    demo.edit(SCENARIO, "repeat: 5", "repeat: 5, shareEngines: true");
    assert_contains(&demo.command("check").exits(2), "`second` cannot run on the engines of `first`: they differ in ");
}

#[test]
fn the_bundled_routing_comparison_is_planned_with_one_start() {
    let plan = brixbench(&workspace()).args(["check", "testdata/scenarios/aibrix-routing-comparison.yaml"]).exits(0);
    assert_contains(&plan, "at least 9 runs, 1 engine start and 24m of load");
}

#[test]
fn a_kept_simulator_is_reused_until_it_changes() {
    let demo = Demo::new("");
    demo.run("first --keep").exits(0);
    let kept = addresses(&demo);
    assert_contains(&demo.run("first --keep --set num-prompts=5").exits(0), "the engines are unchanged");
    assert_eq!((addresses(&demo), demo.result("first")["metrics"]["completed"].as_u64()), (kept, Some(5)));
    assert_contains(demo.json("metadata.json")["command"].as_str().unwrap(), "num-prompts=5");

    assert!(!demo.run("first --keep --set variables.SLOWDOWN=2").exits(0).contains("unchanged"));
    assert_eq!((demo.is_serving("first"), demo.server_count()), (true, 1));
}

#[test]
fn a_resumed_run_keeps_what_was_set() {
    let demo = Demo::new("");
    demo.run("first --set num-prompts=5").exits(0);
    assert_contains(&demo.run("--resume").arg(demo.run_dir()).exits(0), "first has finished before");
    assert_contains(&demo.run("--set num-prompts=6 --resume").arg(demo.run_dir()).exits(2), "give the same");
}

#[test]
fn set_fixes_a_swept_key() {
    let demo = Demo::new("    matrix: {request-rate: [50, 100]}");
    assert_contains(&demo.run("--list --set rate=70").exits(0), "demo/first: test\ndemo/second-r70: test\n");
}

#[rstest]
#[case("num-prompts", "--set takes KEY=VALUE")]
#[case("num-promts=3", "did you mean `num-prompts`?")]
#[case("request-rate=fast", "invalid value 'fast'")]
#[case("variables.ABSENT=1", "--set variables.ABSENT: no case uses this variable")]
fn a_bad_setting_stops_the_run(#[case] setting: &str, #[case] cause: &str) {
    assert_contains(&Demo::new("").run("--set").arg(setting).exits(2), cause);
}

#[test]
fn stated_gpus_give_a_local_server_its_gpu_hours() {
    let command = serde_json::json!([env!("CARGO_BIN_EXE_brixbench"), "sim", "--port", "{port}"]);
    let demo = Demo::new(&format!(
        "  - {{name: own, provider: process, gpus: 4, benchmark: load.yaml, vllmArgs: {{tokenizer: builtin}}, engine: {{type: simulator, command: {command}}}}}"
    ));
    assert_contains(&demo.run("own").exits(0), " GPU-hours: ");
    let timings = demo.json("metadata.json")["timings"]["own"].take();
    let load = timings.as_array().unwrap().iter().find(|time| time["phase"] == "load").unwrap();
    assert_eq!(demo.result("own")["gpuSeconds"]["measuring"], 4.0 * load["seconds"].as_f64().unwrap());
}
