//! Experiments are functions of their outcomes, so these run them without any engine.

use brixbench_model::{Capacity, CaseResult, Metric, Plan, Searched, Status, SweepPoint};
use brixbench_stats::experiment::capacity::CapacitySearch;
use brixbench_stats::experiment::{CaseTrial, Experiment, Next};
use rstest::rstest;
use serde_json::json;

use crate::support::Merge;

fn run<E>(experiment: &E, mut results: Vec<CaseResult>, measure: impl Fn(&CaseTrial) -> CaseResult) -> Vec<CaseResult>
where
    E: Experiment<Trial = CaseTrial, Outcome = CaseResult>,
{
    while let Next::Measure(trial) = experiment.next(&results).unwrap() {
        results.push(CaseResult { testcase: trial.key.clone(), status: Status::Passed, ..measure(&trial) });
    }
    results
}

#[rstest]
#[case::inside(20.0, &[1.0, 100.0, 10.0, 31.62, 17.78, 23.71], Some(17.78))]
#[case::above_the_range(500.0, &[1.0, 100.0], Some(100.0))]
#[case::below_the_range(0.5, &[1.0], None)]
fn a_search_brackets_the_capacity_from_wherever_it_is_resumed(
    #[case] truth: f64,
    #[case] rates: &[f64],
    #[case] found: Option<f64>,
) {
    let capacity = Capacity { over: Searched::Rate, min: 1.0, max: 100.0, precision_pct: 50.0, attainment_pct: 99.0 };
    let search = CapacitySearch { case: "a", capacity, bounds: &[] };
    let measure = |trial: &CaseTrial| {
        let (rate, mut step) = (trial.load.unwrap().1, CaseResult::default());
        step.sweep = Some(SweepPoint { case: "a".into(), values: [("request-rate".into(), rate.to_string())].into() });
        step.metrics.merge(json!({"request_rate": rate, "meets_slo": rate <= truth}));
        step
    };
    let steps = run(&search, Vec::new(), measure);
    for done in 0..=steps.len() {
        let resumed = run(&search, steps[..done].to_vec(), measure);
        assert_eq!(Vec::from_iter(resumed.iter().map(|step| step.metrics.named("request_rate").unwrap())), rates);
    }
    let mut answer = CaseResult { testcase: "a".into(), ..CaseResult::default() };
    search.conclude(&steps, &mut answer);
    assert_eq!((answer.metric(Metric::CapacityRequestRate), answer.has_failed()), (found, found.is_none()));
}

#[test]
fn a_comparison_alternates_the_order_of_its_arms() {
    let plan = json!({
        "name": "v", "baseline": "a", "candidates": ["b"], "thresholds": [{"metric": "median_ttft_ms", "percent": 5.0}],
        "repeat": 3, "maxRepeat": 3, "allowInconclusive": false, "differ": [], "family": 1,
    });
    let measure = |_: &CaseTrial| {
        let mut result = CaseResult { finished: true, ..CaseResult::default() };
        result.metrics.merge(json!({"median_ttft_ms": 10.0, "findings": {}}));
        result
    };
    let trial = CaseTrial { key: "a".into(), load: None, followed_by: None };
    let first_pair =
        ["a", "b"].map(|case| CaseResult { testcase: case.into(), status: Status::Passed, ..measure(&trial) });
    let results = run(&serde_json::from_value::<Plan>(plan).unwrap(), first_pair.into(), measure);
    let order = Vec::from_iter(results.iter().map(|result| result.testcase.to_string()));
    assert_eq!(order, ["a", "b", "b.repeat-2", "a.repeat-2", "a.repeat-3", "b.repeat-3"]);
}
