//! `Tune`, and the search for the fewest replicas.

use rstest::rstest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

/// The simulator refuses to start with a negative time, as an engine does that is out of memory.
const SERVER: &str = "brixbench sim --port {port} --model m --ttft-ms ${TTFT} --itl-ms ${ITL}";

fn merged(mut base: Value, keys: Value) -> Value {
    base.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    base
}

fn scenario(case: Value, tune: Option<Value>) -> Demo {
    let (demo, case) = (Demo::new(""), merged(json!({"name": "serve", "benchmark": "load.yaml"}), case));
    let tune = Vec::from_iter(tune.map(|keys| merged(json!({"case": "serve"}), keys)));
    demo.write(
        SCENARIO,
        &json!({"Scenario": "demo", "Price": {"gpuHour": 2}, "Tests": [case], "Tune": tune}).to_string(),
    );
    demo
}

/// A closed loop on a local server, so that shorter times are cheaper.
fn local(matrix: Value, tune: Value) -> Demo {
    let load = json!({"request-rate": "inf", "concurrency": 4, "num-prompts": 8});
    let case =
        json!({"provider": "process", "engine": {"command": SERVER}, "gpus": 1, "vllmArgs": load, "matrix": matrix});
    scenario(case, Some(tune))
}

/// Replicas that take one request at a time, for 50 ms times their slowdown.
fn simulated(keys: Value, tune: Option<Value>) -> Demo {
    let case = json!({"provider": "plain", "engine": {"type": "vllm", "manifest": "engine.yaml"}});
    let demo = scenario(merged(case, keys), tune);
    demo.edit("engine.yaml", "spec:\n  template", "spec:\n  replicas: ${REPLICAS|1}\n  template");
    demo.edit("engine.yaml", "[vllm, serve, m]", "[vllm, serve, m, '--max-num-seqs=${SEQS|1}']");
    demo
}

fn study(demo: &Demo) -> Value {
    demo.json("tune.json")["studies"][0].take()
}

fn runs(demo: &Demo) -> Vec<Value> {
    demo.json("summary.json")["results"].as_array().unwrap().clone()
}

#[test]
fn the_winner_is_confirmed_on_fresh_pairs_and_a_crash_is_a_result() {
    let matrix = json!({"variables.TTFT": [40, -1, 160], "variables.ITL": [40, 10]});
    let demo = local(matrix, json!({"baseline": {"variables.TTFT": 160}, "budget": {"runs": 14}}));
    assert_eq!(demo.command("run --list").exits(0).lines().next(), Some("demo/tune-serve: test"));
    assert_contains(
        &demo.command("check").exits(0),
        "at most 14 runs: trials of up to about 6 points, and about 6 runs to confirm",
    );
    assert_contains(&demo.run("").exits(0), "Run ITL=10, TTFT=40: its cost per million output tokens is ");

    let study = study(&demo);
    assert_eq!(
        (&study["winner"], &study["confirmed"]),
        (&json!({"variables.ITL": 10, "variables.TTFT": 40}), &json!(true))
    );
    assert!(study["runs"] == runs(&demo).len() && runs(&demo).len() <= 14, "{study:#}");
    let fresh = |case: &str| {
        let runs = [case.to_owned(), format!("{case}.repeat-2")].map(|run| demo.result(&run));
        runs.iter()
            .map(|run| run["metrics"]["cost_per_million_output_tokens"].as_f64().unwrap())
            .product::<f64>()
            .sqrt()
    };
    let change_pct = 100.0 * (fresh("serve-ttft-40-itl-10") / fresh("serve-ttft-160-itl-40") - 1.0);
    assert!(
        study["change"]["pairs"] != 2 || (study["change"]["change_pct"].as_f64().unwrap() - change_pct).abs() < 1e-6
    );
    let crashed = study["ranking"].as_array().unwrap().last().unwrap();
    assert_contains(crashed["error"].as_str().unwrap(), "the server ended");
    assert_eq!(demo.read("tune-serve/values.yaml"), "variables:\n  ITL: 10\n  TTFT: 40\n");
    assert_contains(&demo.read("tune-serve/commands.txt"), "--ttft-ms 40 --itl-ms 10");
    assert_contains(&demo.read("junit.xml"), r#"tests="1" failures="0""#);
    assert_contains(&demo.read("figures/21-effects-tune-serve.svg"), "likely fails or misses the SLO");

    demo.command("analyze --out again").arg(demo.run_dir()).exits(0);
    assert_eq!(std::fs::read_to_string(demo.path().join("again/tune.json")).unwrap(), demo.read("tune.json"));
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn where_the_baseline_is_the_best_the_answer_is_to_keep_it() {
    let demo = local(json!({"variables.TTFT": [20, 200], "variables.ITL": [10]}), json!({"goal": "median_ttft_ms"}));
    assert_contains(&demo.run("").exits(0), "Keep what you have");
    let study = study(&demo);
    assert_eq!((&study["winner"], &study["confirmed"], &study["runs"]), (&study["baseline"], &json!(false), &json!(2)));
}

#[test]
fn a_cheaper_winner_with_a_worse_latency_says_so_and_a_load_option_needs_no_new_engines() {
    let matrix =
        json!({"variables.TTFT": [20], "variables.ITL": [10], "concurrency": [1, 8], "random-output-len": [8, 32]});
    let demo = local(matrix, json!({}));
    let said = demo.run("").exits(0);
    assert_contains(
        &said,
        "max-concurrency=8, random-output-len=32, ITL=10, TTFT=20: its cost per million output tokens is ",
    );
    assert_contains(study(&demo)["headline"].as_str().unwrap(), "median end-to-end latency is ");
    let engines = |is_trial: bool| {
        let runs =
            runs(&demo).into_iter().filter(|run| run["testcase"].as_str().unwrap().contains(".trial-") == is_trial);
        runs.map(|run| run["provenance"]["enginesId"].to_string()).collect::<std::collections::BTreeSet<_>>().len()
    };
    assert!(engines(true) == 1 && engines(false) >= 2, "{said}");
}

#[test]
fn a_study_in_which_nothing_meets_the_slo_fails() {
    let demo = local(json!({"variables.TTFT": [100, 200], "variables.ITL": [1]}), json!({}));
    demo.edit(SCENARIO, r#""gpus":1"#, r#""gpus":1,"expect":{"metrics":{"median_ttft_ms":{"max":50}}}"#);
    assert_contains(&demo.run("").exits(1), "no point that was tried works and meets the SLO");
    assert_eq!(study(&demo)["winner"], Value::Null);
}

#[test]
fn a_run_that_would_overrun_the_budget_is_cut_off() {
    let demo =
        local(json!({"variables.TTFT": [600_000, 20], "variables.ITL": [1]}), json!({"budget": {"duration": "2s"}}));
    assert_contains(&demo.run("").exits(1), "a budget of 2s is not enough for one run");
    assert_eq!(runs(&demo)[0]["error"], "cut off, since the study's budget is spent");
    assert_eq!((runs(&demo).len(), demo.server_count()), (1, 0));
}

/// Kills a run once it has printed `cue`, and resumes it.
fn assert_that_finished_runs_are_kept(demo: &Demo, cue: &str, least: usize) {
    let mut run = Running::start(&mut demo.run(""));
    run.until(|said| said.contains(cue));
    run.signal(Signal::KILL);
    run.exits(None);
    let mut before = runs(demo);
    before.retain(|run| run["finished"] == true);
    demo.run("--resume").arg(demo.run_dir()).exits(0);
    assert!(before.len() >= least && before.iter().all(|run| runs(demo).contains(run)));
}

#[test]
fn a_killed_capacity_search_keeps_its_finished_steps() {
    let capacity = json!({"minRate": 8, "maxRate": 64, "precision": 50});
    let expect = json!({"metrics": {"median_ttft_ms": {"max": 100}}});
    let demo = simulated(json!({"variables": {"SLOWDOWN": 1}, "capacity": capacity, "expect": expect}), None);
    assert_that_finished_runs_are_kept(&demo, ".step-3", 2);
}

#[test]
fn a_killed_comparison_keeps_its_finished_pairs() {
    let demo = Demo::new("Compare: {baseline: first, candidates: second, metrics: completed, repeat: 5}");
    assert_that_finished_runs_are_kept(&demo, ".repeat-3", 4);
    assert_eq!(runs(&demo).len(), 10);
}

#[test]
fn a_killed_study_keeps_its_finished_trials() {
    let demo = local(json!({"variables.TTFT": [160, -1, 80, 20], "variables.ITL": [10]}), json!({}));
    assert_that_finished_runs_are_kept(&demo, ".trial-4", 3);
    assert_eq!(study(&demo)["winner"]["variables.TTFT"], 20);
}

#[test]
fn each_point_of_a_capacity_is_searched_from_its_neighbours_answers() {
    let keys = json!({
        "variables": {"SLOWDOWN": 1}, "matrix": {"variables.SEQS": [1, 8]}, "capacity": {"minRate": 2, "maxRate": 400},
        "vllmArgs": {"num-prompts": 60}, "expect": {"metrics": {"median_ttft_ms": {"max": 100}}},
    });
    let demo = simulated(keys, Some(json!({"goal": "capacity_request_rate", "budget": {"runs": 60}})));
    assert_contains(&demo.command("run").exits(0), "Run SEQS=8: its capacity request rate is ");
    let first =
        runs(&demo).into_iter().filter(|run| run["testcase"].as_str().unwrap().starts_with("serve-seqs-8.trial"));
    let first = first.min_by_key(|run| run["startedAt"].to_string()).unwrap();
    let load: f64 = first["sweep"]["values"]["request-rate"].as_str().unwrap().parse().unwrap();
    assert_eq!(study(&demo)["ranking"][1]["load"], load);
    assert_contains(&demo.read("tune-serve/manifest.yaml"), "--max-num-seqs=8");
}

#[test]
fn sizing_finds_the_fewest_replicas_and_their_cost() {
    // A replica serves 4.7 requests a second, so two are overloaded and three have a fifth to spare.
    let keys = json!({
        "provider": "aibrix", "version": "v0.6.0", "gateway": {"env": {"ROUTING_ALGORITHM": "least-request"}},
        "variables": {"SLOWDOWN": 4}, "capacity": {"fewest": "variables.REPLICAS", "max": 16},
        "vllmArgs": {"num-prompts": 100, "request-rate": 11.5, "burstiness": "inf"},
        "expect": {"metrics": {"median_ttft_ms": {"max": 300}}},
    });
    let demo = simulated(keys, None);
    assert_contains(
        &demo.command("run").exits(0),
        "serve needs 3 replicas, which cost $4,380 a month; with 2 it misses the SLO",
    );
    assert_eq!(demo.json("serve/bench_results.json")["capacity_fewest"], 3.0);
    let tried =
        ["serve.step-1", "serve.step-2", "serve.step-3"].map(|step| demo.result(step)["metrics"]["gpus"].take());
    assert_eq!(tried, [1.0, 2.0, 4.0]);
}

#[test]
fn check_counts_a_start_for_each_step_of_a_sizing_and_places_a_mistyped_variable() {
    let expect = json!({"metrics": {"median_ttft_ms": {"max": 300}}});
    let keys = json!({"variables": {"SLOWDOWN": 1}, "capacity": {"fewest": "variables.REPLICAS", "max": 16}, "expect": expect});
    let demo = simulated(keys, None);
    assert_contains(&demo.command("check").exits(0), "at most 30 engine starts and 30 runs");
    demo.edit(SCENARIO, r#""fewest":"variables.REPLICAS""#, "\n\n \"fewest\": \"variables.REPLICA\"");
    assert_contains(&demo.command("check").exits(2), ":3: variables.REPLICA: this variable is never used");
}

#[rstest]
#[case::missing("gone.jsonl", "gone.jsonl does not exist on this machine")]
#[case::broken("log.jsonl", "log.jsonl:1: expected JSON Lines")]
fn a_search_over_a_log_that_cannot_be_read_says_why(#[case] log: &str, #[case] cause: &str) {
    let load = json!({"dataset-name": "requests", "dataset-path": log, "goodput": "ttft:500"});
    let demo = simulated(
        json!({"variables": {"SLOWDOWN": 1}, "capacity": {"minScale": 1, "maxScale": 8}, "vllmArgs": load}),
        None,
    );
    demo.write("log.jsonl", "// a comment\n{}\n");
    assert_contains(&demo.command("check").exits(2), cause);
}

#[rstest]
#[case::unknown_case(json!({"case": "serv"}), "there is no case `serv`; did you mean `serve`")]
#[case::unknown_key(json!({"baseline": {"variables.TFT": 20}}), "the matrix has no such key")]
#[case::unknown_value(json!({"baseline": {"variables.TTFT": 30}}), "expected one of the matrix's values, 20, 40")]
#[case::no_direction(json!({"goal": "total_input_tokens"}), "neither better when higher nor when lower")]
#[case::no_search(json!({"goal": "capacity_request_rate"}), "needs the `capacity` that finds it")]
#[case::few_runs(json!({"budget": {"runs": 3}}), "fewer cannot confirm a winner")]
#[case::two_budgets(json!({"budget": {"runs": 30, "duration": "1h"}}), "give one of")]
#[case::no_time(json!({"budget": {"gpuHours": 0}}), "this is too little")]
fn a_study_that_cannot_work_is_refused(#[case] tune: Value, #[case] message: &str) {
    assert_contains(
        &local(json!({"variables.TTFT": [20, 40], "variables.ITL": [1]}), tune).command("check").exits(2),
        message,
    );
}
