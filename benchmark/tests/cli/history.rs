//! `compare --history`, `brixbench history` and a scenario's `History`.

use std::fs;
use std::process::Command;

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO, stored_run};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

/// Stands in for noise.
const WOBBLE: [f64; 7] = [1.0, 1.01, 0.99, 1.005, 0.995, 1.012, 0.988];

/// Runs called `night-NN` in `logs`, with one case whose TTFT has these levels.
pub fn nights(levels: &[f64]) -> Project {
    let project = Project::with(&[]);
    for (index, level) in levels.iter().enumerate() {
        let (run, is_slow) = (format!("logs/night-{index:02}"), *level > 1.05);
        let metadata = json!({
            "formatVersion": 1, "scenario": "nightly", "target": "lab (https://lab.example)",
            "startedAt": jiff::Timestamp::from_second(1_800_000_000 + 86_400 * index as i64).unwrap(),
            "origin": {"commit": format!("{index:02}").repeat(20), "dirty": false},
        });
        let image = if is_slow { "vllm:v2" } else { "vllm:v1" };
        let result = json!({
            "testcase": "chat", "status": "passed", "provider": "vllm",
            "metrics": {"median_ttft_ms": 100.0 * level * WOBBLE[index % 7], "output_throughput": 500.0 * WOBBLE[(index + 3) % 7], "failed": if is_slow { 1 } else { 0 }, "invalid_reasons": []},
            "provenance": {"workload": {"request-rate": 8}, "pods": [{"gpus": 1, "gpuType": "H100", "images": {image: "sha256:0"}}]},
        });
        project.write(&format!("{run}/metadata.json"), &metadata.to_string());
        project.write(&format!("{run}/summary.json"), &json!({"scenario": "nightly", "results": [result]}).to_string());
        project.write(&format!("{run}/chat/inputs/engine-manifest.yaml"), &format!("kind: Pod\nimage: {image}\n"));
    }
    project
}

pub fn levels(stretches: &[(usize, f64)]) -> Vec<f64> {
    stretches.iter().flat_map(|(count, level)| vec![*level; *count]).collect()
}

pub fn judge(project: &Project, night: usize, more: &str) -> Command {
    project.command(&format!("compare --history logs --candidate logs/night-{night:02} {more}"))
}

pub fn read(project: &Project, path: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(project.path().join(path)).unwrap()).unwrap()
}

#[rstest]
#[case::too_few(3, "", 3, "it has 3 comparable earlier runs and needs 5, so 2 more")]
#[case::usual(7, "", 0, "history-chat: pass (chat against 7 earlier runs)")]
#[case::first_slow_night(10, "", 1, "`--accept night-10`")]
#[case::second(
    11,
    "",
    1,
    "the last run at the old level was night-09 (commit 0909090909), and the new level began with night-10"
)]
#[case::long_after(39, "", 1, "began with night-10")]
#[case::mended(40, "", 0, "pass")]
#[case::accepted(11, "--accept night-10", 0, "the level from night-10 on is accepted")]
#[case::accepted_by_commit(39, "--accept 1010101", 0, "pass")]
#[case::accepted_too_early(39, "--accept night-08", 1, "regression")]
#[case::accepted_by_a_slip(39, "--accept nihgt-10", 1, "nor a commit that one contains, so nothing is accepted")]
#[case::under_a_looser_threshold(39, "--threshold 30", 0, "pass")]
#[case::a_count_that_was_zero(39, "--metric failed", 1, "failed rose from 0 to 1")]
fn a_regression_stays_until_it_is_mended_or_accepted(
    #[case] night: usize,
    #[case] flags: &str,
    #[case] code: i32,
    #[case] said: &str,
) {
    let project = nights(&levels(&[(10, 1.0), (30, 1.2), (1, 1.0)]));
    assert_contains(&judge(&project, night, flags).exits(code), said);
}

#[rstest]
#[case(
    "summary.json",
    r#""request-rate":8"#,
    r#""request-rate":4"#,
    "its workload.request-rate was 4, and not 8",
    "request-rate"
)]
#[case("summary.json", "H100", "A100", "its hardware.gpu-type was A100, and not H100", "hardware")]
#[case("metadata.json", "lab (", "ci (", "its target was ci (", "target")]
#[case("metadata.json", "nightly", "weekly", "it is of the scenario weekly", "scenario")]
#[case("summary.json", r#""passed""#, r#""failed""#, "it failed or is not valid", "")]
#[case("summary.json", r#""passed""#, r#""passed","simulated":true"#, "it is simulated", "")]
#[case("summary.json", r#""chat""#, r#""other""#, "it has no result of chat", "")]
#[case("summary.json", "{", "{{", "cannot read", "")]
fn a_run_that_measured_something_else_is_left_out_by_name(
    #[case] file: &str,
    #[case] from: &str,
    #[case] to: &str,
    #[case] reason: &str,
    #[case] aspect: &str,
) {
    let project = nights(&[1.0; 8]);
    project.edit(&format!("logs/night-02/{file}"), from, to);
    assert_contains(&judge(&project, 7, "--out out").exits(0), &format!("left out, since {reason}"));
    let standing = read(&project, "out/comparison.json")["comparisons"][0]["history"].take();
    assert_eq!((&standing["runs"], &standing["leftOut"][0]["run"]), (&json!(6), &json!("night-02")));
    if !aspect.is_empty() {
        assert_contains(&judge(&project, 7, &format!("--differ {aspect}")).exits(0), "against 7 earlier runs");
    }
}

#[test]
fn an_odd_night_is_named_and_blinds_nothing() {
    let project = nights(&levels(&[(5, 1.0), (1, 2.0), (4, 1.0), (1, 1.1)]));
    insta::assert_snapshot!(judge(&project, 10, "").exits(1));
}

/// Result files with these TTFTs, and their names.
fn results(project: &Project, prefix: &str, ttfts: &[f64]) -> String {
    let write = |(index, ttft): (usize, &f64)| {
        let date = format!("2026010{}-00000{}", if prefix == "b" { 2 } else { 1 }, index % 10);
        let result =
            json!({"date": date, "completed": 100, "median_ttft_ms": ttft, "median_tpot_ms": 10.0 * WOBBLE[index % 7]});
        project.write(&format!("{prefix}{index}.json"), &result.to_string());
        format!("{prefix}{index}.json")
    };
    ttfts.iter().enumerate().map(write).collect::<Vec<_>>().join(" ")
}

#[rstest]
#[case::too_noisy_alone(&[100.0, 102.0], &[102.0, 101.0], false, 3, "the runs were not interleaved")]
#[case::shortened(&[100.0, 102.0], &[102.0, 101.0], true, 0, "was learned from other runs")]
#[case::one_pair(&[100.0], &[110.0], true, 1, "was learned from other runs")]
#[case::contradicted(&[100.0, 108.0, 92.0], &[107.0, 99.0, 98.0], true, 3, "these pairs contradict the stated or learned noise")]
#[case::odd_run_set_aside(&[100.0, 101.0, 200.0, 99.0, 100.0], &[110.0, 110.0, 111.0, 110.0, 109.0], false, 1, "a2.json is an outlier, with median_ttft_ms at +100.0% against its arm's median; its pair was set aside")]
#[case::odd_run_among_three(&[100.0, 101.0, 100.0], &[110.0, 220.0, 111.0], true, 1, "b1.json is an outlier")]
#[case::odd_run_grants_no_pass(&[100.0, 101.0, 100.0, 99.0, 100.0], &[100.0, 200.0, 101.0, 100.0, 99.0], false, 3, "it still counts")]
#[case::many_against_one(&[100.0; 7], &[100.0], false, 2, "give those to --history")]
fn pairs(#[case] old: &[f64], #[case] new: &[f64], #[case] has_history: bool, #[case] code: i32, #[case] said: &str) {
    let project = Project::with(&[]);
    let mut words = format!("compare --metric median_ttft_ms --baseline {}", results(&project, "a", old));
    words += &format!(" --candidate {}", results(&project, "b", new));
    if has_history {
        words += &format!(
            " --history {}",
            results(&project, "h", &WOBBLE.repeat(3).iter().map(|it| 100.0 * it).collect::<Vec<_>>())
        );
    }
    assert_contains(&project.command(&words).exits(code), said);
}

#[test]
fn a_drift_is_one_change_and_the_gate_agrees() {
    let project = nights(&Vec::from_iter((-9..=25).map(|night: i32| 1.01_f64.powi(night.max(0)))));
    let said = project.command("history logs --metric median_ttft_ms --out out").exits(0);
    assert_contains(&said, "1 drift in 35 runs, with 1 worse than the threshold");
    assert_contains(&said, "A regression of chat stands since run 1");
    assert_eq!(read(&project, "out/history.json")["changes"][0]["isDrift"], true);
    assert_contains(&judge(&project, 34, "--metric median_ttft_ms").exits(1), "median_ttft_ms rose 2");
}

#[test]
fn result_files_are_taken_in_the_order_of_their_dates() {
    let project = Project::with(&[]);
    let history = results(&project, "h", &[100.0, 101.0, 99.0, 100.0, 102.0, 99.0, 130.0, 131.0, 129.0, 130.0]);
    let (backwards, tonight) =
        (history.split(' ').rev().collect::<Vec<_>>().join(" "), results(&project, "b", &[130.0]));
    assert_contains(
        &project.command(&format!("compare --history {backwards} --candidate {tonight}")).exits(1),
        "began with h6.json",
    );
}

#[test]
fn result_files_make_a_history_too() {
    let project = Project::with(&[]);
    let history = results(&project, "h", &[100.0, 101.0, 99.0, 100.0, 102.0, 99.0, 80.0, 81.0, 79.0, 80.0]);
    let tonight = results(&project, "b", &[100.0]);
    let said = project.command(&format!("compare --history {history} --candidate {tonight}")).exits(1);
    assert_contains(&said, "median_ttft_ms rose 25.0%");
    project.command(&format!("history {history} --out out")).exits(0);
    let changes = read(&project, "out/history.json")["changes"].take();
    assert_eq!(
        (changes.as_array().unwrap().len(), &changes[0]["index"], &changes[0]["run"]),
        (1, &json!(6), &json!("h6.json"))
    );
    let few = results(&project, "few", &[100.0, 100.0, 100.0]);
    project.command(&format!("history {few} --out few")).exits(0);
    let page = fs::read_to_string(project.path().join("few/history.html")).unwrap();
    assert!(page.contains(">1</text>") && !page.contains(">1.6</text>"), "the axis has parts of runs");
}

#[test]
fn steps_come_with_what_changed_at_them() {
    let project = nights(&levels(&[(12, 1.0), (1, 0.5), (7, 1.0), (10, 1.08), (10, 1.0)]));
    project.edit("logs/night-19/summary.json", r#""passed""#, r#""failed""#);
    project.edit("logs/night-00/summary.json", "H100", "A100");
    project.edit("logs/night-20/chat/inputs/engine-manifest.yaml", "Pod", "<script>");
    insta::assert_snapshot!(project.command("history logs --out out").exits(0));
    let change = read(&project, "out/history.json")["changes"][0].take();
    assert_eq!([&change["case"], &change["metric"], &change["run"]], ["chat", "median_ttft_ms", "night-20"]);
    assert_eq!((&change["index"], &change["between"]), (&json!(20), &json!([18, 20])));
    assert!((change["changePct"].as_f64().unwrap() - 8.0).abs() < 0.5, "{change}");
    assert_contains(&fs::read_to_string(project.path().join("out/history.html")).unwrap(), "+kind: &#60;script&#62;");
}

#[rstest]
#[case("history logs/night-00", "a history needs at least 2 runs")]
#[case("history logs --case caht", "did you mean `chat`")]
#[case("history logs --metric p99_ttft_ms", "chat has no value of p99_ttft_ms")]
#[case("history logs absent", "absent")]
#[case("compare --history logs --candidate logs/night-06 logs/night-07", "are two runs")]
#[case("compare --history logs --candidate logs/night-07 --runs 2", "--runs")]
#[case("compare --history logs --candidate logs/night-07 --metric p99_ttft_ms", "has no value in chat")]
fn slips_are_named(#[case] words: &str, #[case] said: &str) {
    assert_contains(&nights(&[1.0; 8]).command(words).exits(2), said);
}

#[test]
fn runs_of_the_first_release_make_a_history() {
    let project = stored_run("format-1");
    (1..=5).for_each(|copy| {
        drop(Command::new("cp").args(["-R", "run", &format!("run{copy}")]).current_dir(project.path()).exits(0))
    });
    assert_contains(
        &project.command("history run1 run2 run3 run4 run5 run").exits(0),
        "No step stands out from the noise of 6 runs",
    );
    assert_contains(
        &project.command("compare --history run1 run2 run3 run4 run5 --candidate run").exits(0),
        "against 5 earlier runs",
    );
}

#[rstest]
#[case("{cases: frist}", "there is no case `frist`; did you mean `first`?")]
#[case("{runs: 3}", "expected 5 or more")]
#[case("{from: 'https://example.com/runs'}", "a folder, or a store")]
#[case("{metrics: ttft}", "name a statistic of it")]
#[case("[{cases: first}, {cases: first}]", "`history-first` is already used")]
fn a_wrong_history_block_is_refused_with_its_line(#[case] block: &str, #[case] said: &str) {
    let output = Demo::new(&format!("History: {block}")).command("check").exits(2);
    assert_contains(&output, said);
    assert_contains(&output, "demo.yaml:11");
}

#[rstest]
#[case::clean("", json!({"dirty": false, "branch": "main"}))]
#[case::edited("load.yaml", json!({"dirty": true, "branch": "main"}))]
#[case::only_the_ci_knows(".git/HEAD", json!({"commit": "abc123", "dirty": null, "branch": "release"}))]
fn a_run_knows_its_origin(#[case] edited: &str, #[case] mut expected: Value) {
    let demo = Demo::new("");
    let commit = demo.commit("first");
    match edited {
        "" => demo.write("untracked.txt", ""),
        "load.yaml" => demo.edit(edited, "kind", "# edited\nkind"),
        _ => fs::remove_dir_all(demo.path().join(".git")).unwrap(),
    }
    expected.as_object_mut().unwrap().entry("commit").or_insert(commit.into());
    demo.run("first").envs([("GITHUB_SHA", "abc123"), ("GITHUB_REF_NAME", "release")]).exits(0);
    assert_eq!(demo.json("metadata.json")["origin"], expected);
}

/// Copies of the newest run, on earlier days and with their E2EL a little apart.
pub fn backdate(demo: &Project, copies: usize) {
    let run = demo.run_dir();
    for (day, wobble) in WOBBLE.iter().enumerate().take(copies) {
        let (mut metadata, mut summary) = (demo.json("metadata.json"), demo.json("summary.json"));
        metadata["startedAt"] = format!("2020-01-0{}T00:00:00Z", day + 1).into();
        for result in summary["results"].as_array_mut().unwrap() {
            result["metrics"]["median_e2el_ms"] =
                (result["metrics"]["median_e2el_ms"].as_f64().unwrap() * wobble).into();
        }
        for (name, value) in [("metadata.json", metadata), ("summary.json", summary)] {
            brixbench_store::files::write_json(&run.with_file_name(format!("2020010{}", day + 1)).join(name), &value)
                .unwrap();
        }
    }
    fs::remove_dir_all(run).unwrap();
}

#[test]
fn a_history_block_is_a_test_whose_verdict_outlives_the_earlier_runs() {
    let demo = Demo::new("History: {cases: first, metrics: median_e2el_ms, threshold: 150}");
    assert_contains(&demo.run("--list").exits(0), "demo/history-first: test");
    assert_contains(&demo.run("history").exits(3), "it has 0 comparable earlier runs and needs 5");
    backdate(&demo, 6);
    assert_contains(&demo.run("history").exits(0), "first against its history: pass");

    demo.edit(SCENARIO, "SLOWDOWN: 1", "SLOWDOWN: 12");
    assert_contains(&demo.run("history").exits(1), "after `SLOWDOWN` went from 1 to 12");
    let (run, verdict) = (demo.run_dir(), demo.read("comparison.json"));
    assert_contains(&demo.read("junit.xml"), "regression: median_e2el_ms rose");
    assert_contains(&demo.read("report.html"), "Regression: against its earlier runs");
    demo.run("history").exits(1);
    demo.edit(SCENARIO, "History: {", &format!("History: {{accept: {}, ", run.file_name().unwrap().display()));
    demo.run("history").exits(0);

    fs::rename(&run, demo.path().join("kept")).unwrap();
    fs::remove_dir_all(run.parent().unwrap()).unwrap();
    fs::remove_file(demo.path().join("kept/comparison.json")).unwrap();
    demo.command("analyze kept --out out").exits(0);
    assert_eq!(fs::read_to_string(demo.path().join("out/comparison.json")).unwrap(), verdict);
}

#[test]
fn a_comparison_learns_its_noise_from_the_baselines_history() {
    let gates = "metrics: median_e2el_ms, threshold: 500";
    let demo = Demo::new(&format!(
        "Compare: {{baseline: first, candidates: second, {gates}}}\nHistory: {{cases: first, allowInconclusive: true}}"
    ));
    assert_contains(&demo.run("").exits(0), "second against first: pass");
    backdate(&demo, 7);
    // The machine decides whether live pairs agree with that noise. `pairs` tests both outcomes with fixed numbers.
    assert_contains(&demo.run("compare").exits(0), "noise of median_e2el_ms");
    assert_eq!(demo.json("metadata.json")["comparisons"][0]["noise"][0]["freedom"], 6);
}
