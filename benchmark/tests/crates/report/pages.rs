use brixbench_model::{CaseResult, Simulation};
use brixbench_report::{append_step_summary, render};
use rstest::rstest;
use serde_json::json;

use crate::report::fixture::{self, assert_in_order, case, failed, read};
use crate::support::Merge;

#[rstest]
#[case::no_cases(vec![], &[], "No case has a result")]
#[case::no_comparison(vec![case("a", 1.0)], &[], "Passed: 1 case")]
#[case::pass(vec![case("a", 1.0)], &[1.0; 3], "No metric is worse by more than 5%, or a tail by more than 20% (new against old)")]
#[case::gain(vec![case("a", 1.0)], &[0.36, 0.36], "new beats old: its median TTFT is 64% lower, and no metric is worse by more than 5%, or a tail by more than 20%")]
#[case::gain_in_one_pair(vec![case("a", 1.0)], &[0.5], "Inconclusive for new against old: nothing is ruled out yet")]
#[case::noise(vec![case("a", 1.0)], &[0.8, 1.3], "Inconclusive for new against old: no metric is worse by more than 43%, or a tail by more than 44%, but smaller losses are not ruled out")]
#[case::regression(vec![case("a", 1.0)], &[1.5, 1.5], "Regression: against old, new's median TTFT is 50% higher")]
#[case::failure(vec![case("a", 1.0), failed("b", "no GPU")], &[1.0], "Failed: 1 of 2 cases")]
fn the_headline_is_the_worst_news_or_else_the_winner(
    #[case] results: Vec<CaseResult>,
    #[case] slowness: &[f64],
    #[case] headline: &str,
) {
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
    old.metrics.merge(json!({"errors_by_class": { "http": 3 }}));
    old.metrics.merge(json!({"error_messages": [{ "class": "http", "message": "<h1>Busy</h1>", "count": 3 }]}));
    let run = fixture::run("text", vec![old, case("</script><b>|\u{1b}", 1.0), case("new", 1.5)]);
    fixture::add_comparison(&run, &[1.5, 1.5]);
    let html = std::fs::read_to_string(render(&run).unwrap()).unwrap();

    let order = [
        ">Regression: ",
        "Mean TPOT rose 50%",
        "Median TTFT",
        "<svg",
        "<h2>Cases",
        "<h2>Details",
        "3 × &#60;h1&#62;Busy",
    ];
    assert_in_order(&html, &[&order[..], &["What differed", "v0.5.0", "What ran", "--scenario nightly.yaml"]].concat());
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
fn a_capacity_is_stated_and_steps_over_the_slo_are_marked() {
    let simulation = Some(Simulation { speedup: 10.0, requests: 100, original_requests: 1000 });
    let (mut found, mut step) = (CaseResult { simulation, ..case("a", 1.0) }, case("a.step-1", 2.0));
    found.metrics.merge(json!({"capacity_request_rate": 8}));
    step.metrics.merge(json!({"meets_slo": false}));
    let run = fixture::run("capacity", vec![found, step]);
    append_step_summary(&run, &run.join("step.md")).unwrap();
    assert_in_order(
        &read(&run, "step.md"),
        &[": a meets its SLO up to 8 requests a second\n", "| a | passed", " 200 |", "a.step-1 | over SLO"],
    );
}

#[test]
fn steps_between_a_searchs_two_bounds_are_called_unclear() {
    let mut found = case("a", 1.0);
    found.metrics.merge(json!({"capacity_fewest": 7, "capacity_too_few": 2}));
    let step = |replicas: u32| {
        let sweep = brixbench_model::SweepPoint {
            case: "a".into(),
            values: [("replicas".into(), replicas.to_string())].into(),
        };
        CaseResult { sweep: Some(sweep), ..case(&format!("a.step-{replicas}"), 1.0) }
    };
    let run = fixture::run("unclear", [found].into_iter().chain([2, 3, 6, 7, 8].map(step)).collect());
    render(&run).unwrap();
    assert_in_order(
        &read(&run, "report.html"),
        &["a needs 7 replicas", "With 3 to 6 replicas, a was too near its SLO to tell"],
    );
}

fn priced(name: &str, dollars: f64, attainment: f64) -> CaseResult {
    let mut result = case(name, 1.0);
    let figures = json!({"gpus": 2, "output_throughput_per_gpu": 500.0 / dollars, "cost_per_million_output_tokens": dollars, "slo_attainment": attainment});
    result.metrics.merge(figures);
    result
}

#[rstest]
#[case::over_the_slo("over", vec![priced("a", 0.9, 1.0), priced("b", 0.2, 0.7), priced("c", 0.5, 0.995)], r"c is the cheapest that meets the SLO: \$0.500 for a million output tokens, against \$0.900 for a")]
#[case::failed("failed", vec![priced("a", 0.9, 1.0), CaseResult { status: Default::default(), ..priced("b", 0.2, 1.0) }], "a is the only case that meets the SLO")]
#[case::none("none", vec![priced("a", 0.9, 0.5), priced("b", 0.2, 0.7)], "No case meets the SLO")]
#[case::other_limits("limits", vec![priced("a", 0.9, 1.0), CaseResult { slo_ms: [("ttft".into(), 9.0)].into(), ..priced("b", 0.2, 1.0) }], "No case is named the cheapest")]
fn the_cheapest_is_among_those_that_meet_one_slo(
    #[case] name: &str,
    #[case] results: Vec<CaseResult>,
    #[case] said: &str,
) {
    let run = fixture::run(&format!("cheapest-{name}"), results);
    append_step_summary(&run, &run.join("step.md")).unwrap();
    assert_in_order(&read(&run, "step.md"), &[said]);
}

#[test]
fn an_arm_is_one_row_with_the_range_of_its_sound_repeats_in_the_scenarios_order() {
    let results = vec![
        case("a", 1.0),
        case("z", 1.0),
        case("z.repeat-2", 2.0),
        case("z.repeat-3", 1.5),
        failed("z.repeat-4", "lost"),
    ];
    let run =
        fixture::run_with("arms", results, |metadata| metadata.selected = vec!["nightly/z".into(), "nightly/a".into()]);
    append_step_summary(&run, &run.join("step.md")).unwrap();
    assert_in_order(
        &read(&run, "step.md"),
        &["Failed: 1 of 2 cases", "| z | FAILED 1 of 4", "| 288.4 (200–400) |", "\n| a | passed"],
    );
}
