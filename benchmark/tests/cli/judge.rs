//! One judge: what `analyze` and `compare` make of a run agrees with what the run said.

use std::path::Path;

use brixbench_model::{CaseResult, Metadata, RunKey, Status, Summary};
use brixbench_stats::verdict::planned;
use brixbench_store::files;
use rstest::rstest;
use serde_json::json;

use crate::fixture::{Demo, SCENARIO, stored_run};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

const VERDICT_FILES: [&str; 3] = ["comparison.json", "comparison.csv", "comparison.md"];

fn verdict_files(folder: &Path) -> [String; 3] {
    VERDICT_FILES.map(|name| std::fs::read_to_string(folder.join(name)).unwrap())
}

#[rstest]
#[case::candidates_that_stop_at_different_pairs(
    "  - {<<: *case, name: slow, variables: {SLOWDOWN: 8}}\n\
     Compare: {baseline: first, candidates: [second, slow], threshold: 0.01, repeat: 2, maxRepeat: 4}",
    ""
)]
#[case::arms_that_a_later_comparison_runs_more_often(
    "Compare:\n  - {name: twice, baseline: first, candidates: second, repeat: 2}\n  \
     - {name: thrice, baseline: first, candidates: second, repeat: 3, metrics: p99.9_ttft_ms}",
    ""
)]
#[case::a_failed_arm("    expect: {logs: never}\nCompare: {baseline: first, candidates: second, repeat: 3}", "")]
#[case::arms_that_left_no_records(
    "  - &broken {name: x, provider: process, benchmark: load.yaml, engine: {command: [no-such-program, '{port}']}}\n  \
     - {<<: *broken, name: y}\nCompare: {name: gate, baseline: x, candidates: y}",
    "gate"
)]
#[case::announced("    vllmArgs: {rate: 50}\nCompare: {baseline: first, candidates: second, differ: rate}", "")]
fn analyze_rebuilds_the_verdicts_byte_for_byte(#[case] more: &str, #[case] filter: &str) {
    let demo = Demo::new(more);
    demo.run(filter).output().unwrap();
    let stored = verdict_files(&demo.run_dir());
    for name in VERDICT_FILES {
        std::fs::remove_file(demo.run_dir().join(name)).unwrap();
    }
    std::fs::remove_file(demo.path().join(SCENARIO)).unwrap();

    demo.command("analyze --out again").arg(demo.run_dir()).output().unwrap();
    assert_eq!(verdict_files(&demo.path().join("again")), stored);
}

#[test]
fn analyze_keeps_the_verdicts_of_a_run_without_plans_while_their_figures_stand() {
    let project = stored_run("format-1");
    project.command("analyze run --out again").exits(0);
    let [again, stored] = ["again", "run"].map(|folder| verdict_files(&project.path().join(folder)));
    assert_eq!(
        again[0],
        stored[0].replacen('{', "{\n  \"formatVersion\": 2,", 1).replace("      \"speedup\": 1.0,\n", "")
    );
    assert_eq!(again[1], stored[1]);
    // The Markdown is for people, and has gained a headline since.
    assert_eq!(
        stored[2].replace("figures", "numbers").lines().filter(|line| !again[2].contains(line)).collect::<Vec<_>>(),
        [""; 0]
    );

    project.edit("run/summary.json", "\"median_e2el_ms\": 4", "\"median_e2el_ms\": 3");
    assert_contains(&project.command("analyze run --out other").exits(0), "verdict-r40 has no verdict on new-r40");
    assert!(!project.path().join("other/comparison.json").exists());
}

#[test]
fn resuming_one_arm_does_not_pass_a_comparison_that_lacks_its_pairs() {
    let demo = Demo::new(
        "  - {name: late, provider: process, benchmark: load.yaml, engine: {type: simulator, command: [GONE, sim, --port, '{port}']}}\n\
         Compare: {name: gate, baseline: first, candidates: late, repeat: 2, maxRepeat: 3, allowInconclusive: true}",
    );
    demo.run("gate").exits(1);
    demo.edit(SCENARIO, "GONE", env!("CARGO_BIN_EXE_brixbench"));
    demo.run("late --resume").arg(demo.run_dir()).exits(0);
    assert_contains(&demo.read("comparison.md"), "the candidate has 1 of 2 runs");
    assert!(!brixbench_store::RunFolder::open(&demo.run_dir()).unwrap().has_passed().unwrap());
}

#[test]
fn a_filter_does_not_shrink_the_family_that_is_stored() {
    let demo = Demo::new(
        "Compare:\n  - {name: one, baseline: first, candidates: second, metrics: completed}\n  \
         - {name: other, baseline: first, candidates: second}",
    );
    demo.run("--exact one").exits(0);
    let plan = json!({
        "name": "one", "baseline": "first", "candidates": ["second"],
        "thresholds": [{"metric": "completed", "percent": 5.0}],
        "repeat": 1, "maxRepeat": 8, "loads": null, "interleaved": false, "allowInconclusive": false, "differ": [],
        "family": 10,
    });
    assert_eq!(demo.json("metadata.json")["comparisons"], json!([plan]));
}

/// Six pairs that would pass as a fixed number, but not as one of many looks.
fn undecided_run(metric: &str, keeps_plan: bool) -> Project {
    let run = |case: &str, number: u32, log_ratio: f64| CaseResult {
        testcase: RunKey::nth(case, number),
        status: Status::Passed,
        metrics: serde_json::from_value(
            json!({"completed": 9, "median_tpot_ms": 10.0, metric: 100.0 * log_ratio.exp()}),
        )
        .unwrap(),
        ..CaseResult::default()
    };
    let pairs = (1..)
        .zip([0.06, -0.03, 0.05, -0.04, 0.018, 0.018])
        .flat_map(|(n, ratio)| [run("a", n, 0.0), run("b", n, ratio)]);
    let summary = Summary::new("s", pairs.collect(), Default::default());
    let plan = json!({
        "name": "gate", "baseline": "a", "candidates": ["b"], "thresholds": [{"metric": metric, "percent": 5}],
        "repeat": 1, "maxRepeat": 20, "allowInconclusive": false, "differ": [], "family": 1,
    });
    let metadata: Metadata = serde_json::from_value(json!({"comparisons": [plan], "judged": ["gate"]})).unwrap();

    let project = Project::with(&[]);
    let folder = project.path().join("run");
    brixbench_report::verdicts::write(&planned::of_run(&metadata, &summary, &[]).unwrap(), &folder).unwrap();
    files::write_json(&folder.join(files::METADATA), &if keeps_plan { metadata } else { Metadata::default() }).unwrap();
    files::write_json(&folder.join(files::SUMMARY_JSON), &summary).unwrap();
    for result in &summary.results {
        for name in [files::BENCH_RESULTS, "copy.json"] {
            files::write_json(&folder.join(result.testcase.to_string()).join(name), &result.metrics).unwrap();
        }
    }
    project
}

#[rstest]
#[case::the_cases("run/a --candidate run/b", 3)]
#[case::the_metric_by_name("run/a --candidate run/b --metric METRIC", 3)]
#[case::the_first_pair_alone("run/a/bench_results.json --candidate run/b/bench_results.json", 3)]
#[case::a_run_and_a_case("run --case a --candidate run/b", 3)]
#[case::copies_in_the_cases_folders("run/a/copy.json --candidate run/b/copy.json", 3)]
#[case::the_best_pair_alone("run/a.repeat-4 --candidate run/b.repeat-4 --threshold 5 --noise 0", 3)]
#[case::a_looser_threshold_is_another_question("run/a --candidate run/b --threshold 20", 0)]
#[case::another_metric_is_another_question("run/a --candidate run/b --metric median_tpot_ms", 0)]
fn compare_does_not_pass_what_the_run_left_inconclusive(
    #[case] words: &str,
    #[case] code: i32,
    #[values("median_ttft_ms", "p99_ttft_ms")] metric: &str,
    #[values(true, false)] keeps_plan: bool,
) {
    let project = undecided_run(metric, keeps_plan);
    project.command(&format!("compare --baseline {}", words.replace("METRIC", metric))).exits(code);
}

#[test]
fn pairs_that_no_plan_gathered_are_judged_as_a_fixed_number() {
    let project = undecided_run("median_ttft_ms", false);
    std::fs::remove_file(project.path().join("run/comparison.json")).unwrap();
    assert_contains(&project.command("compare --baseline run/a --candidate run/b").exits(0), "6 pairs");
}

#[test]
fn compare_gives_the_runs_own_bounds() {
    let project = undecided_run("median_ttft_ms", true);
    project.command("compare --baseline run/a --candidate run/b --metric median_ttft_ms --out again").exits(3);
    let metrics = |folder: &str| {
        let verdicts: serde_json::Value =
            files::read_json(&project.path().join(folder).join("comparison.json")).unwrap();
        verdicts["comparisons"][0]["metrics"].clone()
    };
    assert_eq!(metrics("again"), metrics("run"));
}
