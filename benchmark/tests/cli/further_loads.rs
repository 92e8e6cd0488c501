//! Comparisons that add pairs by themselves, and loads that share one start of the engines.

use std::collections::BTreeSet;

use crate::fixture::Demo;
use crate::support::{Expect, assert_contains};

fn comparing(keys: &str) -> Demo {
    Demo::new(&format!("Compare: {{baseline: first, candidates: second, metrics: completed, {keys}}}"))
}

#[test]
fn a_comparison_that_names_no_repeats_stops_once_it_is_decided() {
    let demo = comparing("threshold: 50");
    let plan = demo.command("check").exits(0);
    assert_contains(
        &plan,
        "runs of each: 2 to 8, each of which may load its engines several times where that saves starts",
    );
    assert_contains(&plan, "at least 4 runs, 4 engine starts");
    assert_contains(&plan, "at most 384 runs, 16 engine starts");
    assert_contains(&demo.run("").exits(0), "second against first, 2 pairs");
}

#[test]
fn one_pair_says_what_to_run_and_check_warns_of_it() {
    let demo = comparing("repeat: 1");
    assert_contains(&demo.command("check").exits(0), "one pair cannot pass without a `History` or a stated `noise`");
    assert_contains(&demo.run("").exits(3), "pairs (`repeat: 4`), which takes about 1 minute");
    assert_contains(&comparing("noise: 1").run("").exits(0), "second against first, 1 pair");
}

#[test]
fn the_loads_of_a_pair_share_their_engines_and_differ_in_their_seeds() {
    let demo = comparing("repeat: 2, loads: 3");
    assert_contains(&demo.run("").exits(0), "an arm had 3 loads with different seeds, which count as one sample");
    assert_eq!(demo.read("metadata.json").matches("\"deploy\"").count(), 4);
    let seeds = |arm: &str| {
        let runs = ["", ".repeat-1-load-2", ".repeat-1-load-3", ".repeat-2", ".repeat-2-load-2", ".repeat-2-load-3"];
        let arrivals = |run: &str| {
            demo.good_records(&format!("{arm}{run}/records.arrow")).iter().map(|it| it.scheduled_ns).sum::<i64>()
        };
        runs.map(arrivals)
    };
    assert_eq!(seeds("first"), seeds("second"));
    assert_eq!(BTreeSet::from(seeds("first")).len(), 6);
    assert_eq!(demo.server_count(), 0);

    let (run, verdict) = (demo.run_dir(), demo.read("comparison.json"));
    demo.command("analyze --out again").arg(&run).exits(0);
    assert_eq!(std::fs::read_to_string(demo.path().join("again/comparison.json")).unwrap(), verdict);
    let mut compare = demo.command("compare --metric completed --baseline");
    assert_contains(&compare.arg(&run).arg("--candidate").arg(&run).exits(0), "first against first, 2 pairs");
}

#[test]
fn a_case_that_runs_alone_gets_no_further_loads() {
    let demo = comparing("loads: 3");
    demo.run("--exact first").exits(0);
    assert_eq!(demo.json("summary.json")["caseCount"], 1);
}

#[test]
fn a_resumed_run_goes_on_without_a_load_that_was_cut_short() {
    let demo = comparing("repeat: 2, loads: 2");
    demo.run("").exits(0);
    let (run, mut summary) = (demo.run_dir(), demo.json("summary.json"));
    let results = summary["results"].as_array_mut().unwrap();
    results.retain(|it| !it["testcase"].as_str().unwrap().starts_with("first.repeat-2"));
    let cut = results.iter_mut().find(|it| it["testcase"] == "second.repeat-2-load-2").unwrap();
    (cut["finished"], cut["status"]) = (false.into(), "failed".into());
    brixbench_store::files::write_json(&run.join("summary.json"), &summary).unwrap();
    let said = demo.run("--resume").arg(&run).exits(0);
    assert_contains(&said, "second against first, 2 pairs");
    assert_contains(&said, "this is attempt 2, after those in first.repeat-2.attempt-1");
}
