use brixbench_model::{Grade, Metadata, Summary, Verdict, grades};
use rstest::rstest;
use serde_json::{Value, from_value, json};

fn result(name: &str, status: &str) -> Value {
    json!({"testcase": name, "status": status})
}

#[rstest]
#[case::all_pass(vec![], Some(("gate", "pass")), Grade::Passed, 0)]
#[case::undecided(vec![], Some(("gate", "inconclusive")), Grade::Inconclusive, 3)]
#[case::undecided_and_allowed(vec![result("gate", "passed")], Some(("soft", "inconclusive")), Grade::InconclusiveAllowed, 0)]
#[case::undecided_and_cut_short(vec![result("gate", "passed")], Some(("long", "inconclusive")), Grade::Inconclusive, 3)]
#[case::a_step_with_no_success_is_only_a_miss(
    vec![json!({"testcase": "a.step-2", "status": "passed", "metrics": {"completed": 0, "meets_slo": false}})],
    Some(("gate", "pass")), Grade::Passed, 0
)]
#[case::a_selected_test_never_ran(vec![], None, Grade::Unfinished, 1)]
#[case::a_repeat_failed(vec![result("a.repeat-2", "failed")], Some(("gate", "invalid")), Grade::RepeatFailed, 2)]
#[case::a_case_failed(vec![result("b", "failed")], Some(("gate", "invalid")), Grade::Failed, 1)]
#[case::passed_with_no_success(
    vec![json!({"testcase": "b", "status": "passed", "metrics": {"completed": 0}})], Some(("gate", "pass")), Grade::Failed, 1
)]
#[case::regressed(vec![result("b", "failed")], Some(("gate", "regression")), Grade::Regression, 1)]
fn a_run_has_the_gravest_grade_of_its_tests(
    #[case] more: Vec<Value>,
    #[case] verdict: Option<(&str, &str)>,
    #[case] expected: Grade,
    #[case] exit_code: u8,
) {
    let long = json!({
        "name": "long", "baseline": "a", "candidates": ["b"], "thresholds": [], "repeat": 2, "maxRepeat": 5,
        "allowInconclusive": true, "differ": [], "family": 1,
    });
    let metadata = json!({"selected": ["s/a", "s/gate"], "mayBeInconclusive": ["soft", "long"], "comparisons": [long]});
    let metadata: Metadata = from_value(metadata).unwrap();
    let results = [vec![result("a", "passed")], more].concat();
    let summary: Summary = from_value(json!({"scenario": "s", "results": results})).unwrap();
    let verdict = verdict.map(|(name, outcome)| {
        let verdict = json!({
            "name": name, "baseline": "a", "candidate": "b", "outcome": outcome, "reason": "", "simulated": false,
            "pairs": 1, "metrics": [], "differences": [], "notes": [],
        });
        from_value::<Verdict>(verdict).unwrap()
    });
    let grades = grades(Some(&metadata), &summary, verdict.as_slice());
    let worst = grades.into_iter().map(|(_, grade)| grade).max().unwrap();
    assert_eq!((worst, worst.exit_code(), worst.is_pass()), (expected, exit_code, exit_code == 0));
}
