use brixbench_model::{CaseResult, Simulation};
use brixbench_report::{append_step_summary, render};
use rstest::rstest;
use serde_json::json;

use crate::report::fixture::{self, assert_in_order, case, failed, read};

#[rstest]
#[case::no_cases(vec![], &[], "No case has a result")]
#[case::no_comparison(vec![case("a", 1.0)], &[], "Passed: 1 case")]
#[case::pass(vec![case("a", 1.0)], &[1.0], "Passed: no regression")]
#[case::noise(vec![case("a", 1.0)], &[0.8, 1.3], "Inconclusive")]
#[case::regression(vec![case("a", 1.0)], &[1.5], "Regression")]
#[case::failure(vec![case("a", 1.0), failed("b", "no GPU")], &[1.0], "Failed: 1 of 2 cases")]
fn the_headline_is_the_worst_news(#[case] results: Vec<CaseResult>, #[case] slowness: &[f64], #[case] headline: &str) {
    let run = fixture::run(&brixbench_store::files::slug(headline), results);
    if !slowness.is_empty() {
        fixture::add_comparison(&run, slowness);
    }
    std::fs::write(run.join("step.md"), "earlier step\n").unwrap();
    append_step_summary(&run, &run.join("step.md")).unwrap();
    assert_in_order(&read(&run, "step.md"), &["earlier step", &format!("## brixbench nightly: {headline}\n")]);
}

#[test]
fn the_report_leads_with_the_verdict_and_foreign_text_stays_text() {
    let mut old = CaseResult { version: Some("v0.5.0".into()), ..case("old", 1.0) };
    old.metrics.insert("errors_by_class".into(), json!({ "http": 3 }));
    old.metrics.insert("error_messages".into(), json!([{ "class": "http", "message": "<h1>Busy</h1>", "count": 3 }]));
    let run = fixture::run("text", vec![old, case("</script><b>|\u{1b}", 1.0), case("new", 1.5)]);
    fixture::add_comparison(&run, &[1.5]);
    let html = std::fs::read_to_string(render(&run).unwrap()).unwrap();

    let order =
        [">Regression<", "median_ttft_ms", "<h2>Cases", "<svg", "<h2>What differed", "v0.5.0", "3 × &#60;h1&#62;Busy"];
    assert_in_order(&html, &[&order[..], &["<h2>Provenance", "--scenario nightly.yaml"]].concat());
    assert!(!html.contains("<b>") && !html.contains('\u{1b}'));
    append_step_summary(&run, &run.join("step.md")).unwrap();
    assert_in_order(&read(&run, "step.md"), &["SIMULATED", r"\<b\>\|"]);
}

#[test]
fn junit_has_cases_comparisons_and_what_never_ran() {
    let timed =
        CaseResult { started_at: Some(fixture::day(0)), finished_at: Some(fixture::day(1)), ..case("old", 1.0) };
    let run = fixture::run_with("junit", vec![timed, failed("new", "pod <a> & \"b\"\nlog line\0")], |metadata| {
        metadata.selected = ["old", "new", "new-vs-old", "late"].map(|name| format!("nightly/{name}")).into();
        metadata.may_be_inconclusive = vec!["new-vs-old".into()];
    });
    fixture::add_comparison(&run, &[0.8, 1.3]);
    render(&run).unwrap();
    insta::assert_snapshot!(read(&run, "junit.xml"));
}

#[test]
fn an_unreadable_verdict_is_an_error_and_never_a_pass() {
    let run = fixture::run("torn", vec![case("a", 1.0)]);
    std::fs::write(run.join("comparison.json"), "{").unwrap();
    assert!(render(&run).unwrap_err().to_string().contains("comparison.json"));
}

#[test]
fn a_capacity_is_stated_in_the_scenarios_time_and_steps_over_the_slo_are_marked() {
    let simulation = Some(Simulation { speedup: 10.0, requests: 100, original_requests: 1000 });
    let (mut found, mut step) = (CaseResult { simulation, ..case("a", 1.0) }, case("a.step-1", 2.0));
    found.metrics.insert("capacity_request_rate".into(), json!(80));
    step.metrics.insert("meets_slo".into(), json!(false));
    let run = fixture::run("capacity", vec![found, step]);
    append_step_summary(&run, &run.join("step.md")).unwrap();
    assert_in_order(&read(&run, "step.md"), &["up to 8 requests a second, or 80 at 10× speed", "a.step-1 | over SLO"]);
}
