//! What the commands print and store, as snapshots. People's scripts read these, so a change must be meant.

use regex::Regex;
use rstest::rstest;

use crate::fixture::{Demo, stored_run};
use crate::support::Expect;

fn replace(text: &str, pattern: &str, by: &str) -> String {
    Regex::new(pattern).unwrap().replace_all(text, by).into_owned()
}

#[rstest]
#[case::analyze("analyze", "analyze run/old-r40 --goodput ttft:30", 0)]
#[case::compare_cases(
    "compare_cases",
    "compare --baseline run/new-r40 --candidate run/old-r40 --threshold 0.1 --noise 0",
    1
)]
#[case::compare_runs("compare_runs", "compare --baseline run --candidate run", 3)]
#[case::check("check", "check scenario.yaml", 0)]
fn commands_on_a_stored_run_print_the_same(#[case] name: &str, #[case] words: &str, #[case] code: i32) {
    let project = stored_run("format-1");
    let said = project.command(words).exits(code);
    insta::assert_snapshot!(name, said.replace(project.path().to_str().unwrap(), "."));
}

#[test]
fn plot_writes_the_stored_junit_file_again() {
    let project = stored_run("format-1");
    project.command("plot run --out again").exits(0);
    let read = |folder: &str| std::fs::read_to_string(project.path().join(folder).join("junit.xml")).unwrap();
    assert_eq!(read("again"), read("run"));
}

#[rstest]
#[case::repeats("repeats", "Compare: {baseline: first, candidates: second, metrics: completed, repeat: 2}", 0)]
#[case::faults(
    "faults",
    "    expect: {logs: never, counters: absent, metrics: {completed: {max: 1}}}\n\
     Compare: {baseline: first, candidates: second, repeat: 2}",
    1
)]
fn a_run_logs_and_stores_the_same(#[case] name: &str, #[case] more: &str, #[case] code: i32) {
    let demo = Demo::new(more);
    demo.run("").exits(code);

    // A busy machine adds warnings and progress, and times decide the widths of the columns.
    let log = replace(&demo.read("brixbench.log"), r"(?m)^\S+Z ", "");
    let log = replace(&log, r"(?m)^(warning: |no completion yet|\d+ of \d+ requests: ).*\n", "");
    // The ranges of repeats, and what explains a difference, show only where noise made one.
    let log = replace(&log, r"(?m)^( +\S+–|why: | *Mean ).*\n", "");
    let mut summary = demo.json("summary.json");
    for result in summary["results"].as_array_mut().unwrap() {
        result.as_object_mut().unwrap().retain(|key, _| key != "warnings");
        // The keys about first chunks and tokens are there only where the packets happened to fall so.
        let keys = result["metrics"]
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| !key.contains("first_") && !key.contains("held_"));
        result["metrics"] = keys.cloned().collect::<Vec<_>>().join(" ").into();
        result["provenance"]["caseHash"] = "of paths, among other things".into();
    }
    let markdown =
        replace(&demo.read("comparison.md"), r"(?m)^- Warning: .*\n|^\| (Time|Share) \|.*\n(\|.*\n)*\n?", "");
    let markdown = replace(&markdown, r"(?m)(\.\*\*) .*", "$1");
    let all = format!("{log}\n{summary:#}\n{}\n", markdown.trim_end());
    let all = replace(&all.replace(demo.path().to_str().unwrap(), "."), r"\b\d[\d.,]*\b|\b\d+T\d+|\d+Z", "N");
    insta::assert_snapshot!(name, replace(&all, r"(\S) {2,}", "$1  "));
}
