//! Which earlier runs make a history, and what happens when it is lost.

use rstest::rstest;
use serde_json::json;

use crate::fixture::{Demo, SCENARIO};
use crate::history::{backdate, judge, levels, nights, read};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

fn set_origin(project: &Project, night: usize, origin: &str) {
    project.edit(&format!("logs/night-{night:02}/metadata.json"), r#""dirty":false"#, origin);
}

const MAIN: &str = r#""dirty":false,"branch":"main""#;

/// Four fast trials would otherwise become the baseline, and turn an ordinary night red.
#[rstest]
#[case::edited(r#""dirty":true,"branch":"main""#, "it had uncommitted edits")]
#[case::another_branch(r#""dirty":false,"branch":"faster""#, "its branch was faster, and not main")]
#[case::a_pull_request(r#""dirty":false,"branch":"main","baseBranch":"main""#, "it is of a pull request")]
fn trials_are_no_part_of_the_history(#[case] origin: &str, #[case] reason: &str) {
    let project = nights(&levels(&[(6, 1.0), (4, 0.7), (1, 1.0)]));
    (0..11).for_each(|night| set_origin(&project, night, if (6..10).contains(&night) { origin } else { MAIN }));
    assert_contains(&judge(&project, 10, "").exits(0), &format!("left out, since {reason}"));
    assert_contains(&project.command("history logs").exits(0), "No step stands out");
    // Each of them is judged against the main branch.
    assert_contains(&judge(&project, 9, "").exits(0), "against 6 earlier runs");
}

#[test]
fn someone_who_never_commits_has_a_history_too() {
    let project = nights(&[1.0; 7]);
    (0..7).for_each(|night| set_origin(&project, night, r#""dirty":true"#));
    assert_contains(&judge(&project, 6, "").exits(0), "against 6 earlier runs");
}

#[test]
fn a_run_that_lacks_a_case_does_not_pass_on_the_others() {
    let project = nights(&[1.0; 7]);
    let mut summary = read(&project, "logs/night-05/summary.json");
    let mut other = summary["results"][0].clone();
    other["testcase"] = "batch".into();
    summary["results"].as_array_mut().unwrap().push(other);
    project.write("logs/night-05/summary.json", &summary.to_string());
    assert_contains(&judge(&project, 6, "").exits(2), "there is no run of batch");
    judge(&project, 6, "--case chat").exits(0);
}

#[test]
fn an_accepted_commit_covers_the_runs_that_contain_it() {
    let (demo, project) = (Demo::new(""), nights(&levels(&[(6, 1.0), (2, 1.3)])));
    let [before, culprit, after] = ["before", "culprit", "after"].map(|subject| demo.commit(subject));
    for night in 0..8 {
        let commit = if night < 6 { &before } else { &after };
        project.edit(&format!("logs/night-0{night}/metadata.json"), &format!("0{night}").repeat(20), commit);
    }
    let (logs, compare) =
        (project.path().join("logs"), |flags: &str| demo.command(&format!("compare {flags} --history")));
    let judged =
        |flags: &str, code: i32| compare(flags).arg(&logs).arg("--candidate").arg(logs.join("night-07")).exits(code);
    judged(&format!("--accept {culprit:.10}"), 0);
    judged(&format!("--accept {before}"), 1);
    judged("--accept HEAD", 1);
}

#[test]
fn a_run_of_a_pull_request_records_both_branches() {
    let demo = Demo::new("");
    let commit = demo.commit("first");
    demo.git("checkout --quiet --detach");
    let job = [
        ("GITHUB_SHA", commit.as_str()),
        ("GITHUB_REF_NAME", "12/merge"),
        ("GITHUB_HEAD_REF", "faster"),
        ("GITHUB_BASE_REF", "main"),
    ];
    demo.run("first").envs(job).exits(0);
    assert_eq!(
        demo.json("metadata.json")["origin"],
        json!({"commit": commit, "dirty": false, "branch": "faster", "baseBranch": "main"})
    );
}

const NIGHTLY: &str = "History: {cases: first, metrics: completed, allowInconclusive: true";

#[test]
fn a_lost_history_fails_until_it_is_accepted() {
    let demo = Demo::new(&format!("{NIGHTLY}}}"));
    demo.run("history").exits(0);
    backdate(&demo, 5);
    demo.edit("load.yaml", "kind: native", "kind: native\nwarmupRequests: 2");
    assert_contains(
        &demo.run("history").exits(3),
        "its history is lost: 5 earlier runs no longer count, the latest since its workload.num-warmups",
    );
    let first = demo.run_dir().file_name().unwrap().to_string_lossy().into_owned();
    for _ in 0..5 {
        assert_contains(&demo.run("history").exits(3), &format!("`accept: {first}`"));
    }
    demo.edit(SCENARIO, "History: {", &format!("History: {{accept: {first}, "));
    assert_contains(&demo.run("history").exits(0), "first against its history: pass");
}

#[test]
fn a_mistyped_place_is_no_new_history() {
    let demo = Demo::new(&format!("{NIGHTLY}, from: testdata/lgos}}"));
    let said = demo.run("history").exits(3);
    assert_contains(&said, "testdata/lgos does not exist");
    assert_contains(&said, "`allowInconclusive` covers neither a lost history");
    demo.write("testdata/lgos/.keep", "");
    demo.run("history").exits(0);
}
