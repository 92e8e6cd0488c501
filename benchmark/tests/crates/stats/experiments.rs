//! Experiments are functions of their outcomes, so these run them without any engine.

use brixbench_model::{Capacity, CaseResult, Metric, Plan, RunSeconds, Searched, Status, SweepPoint, Warning};
use brixbench_stats::experiment::capacity::CapacitySearch;
use brixbench_stats::experiment::comparison::further_load;
use brixbench_stats::experiment::{CaseTrial, Experiment, Next};
use rstest::rstest;
use serde_json::{Value, json};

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

const SEARCH: Capacity = Capacity {
    over: Searched::Rate,
    min: 1.0,
    max: 100.0,
    precision_pct: 50.0,
    attainment_pct: 99.0,
    is_recorded: false,
};

/// A step of a workload of 20 requests, whose dataset has `rows`.
fn step(trial: &CaseTrial, meets_slo: bool, rows: u64) -> CaseResult {
    let (rate, mut step) = (trial.load.unwrap().1, CaseResult::default());
    let requests = trial.length.map_or(20, |length| length.arrivals).min(rows);
    step.sweep = Some(SweepPoint { case: "a".into(), values: [("request-rate".into(), rate.to_string())].into() });
    step.metrics.merge(json!({
        "request_rate": rate, "meets_slo": meets_slo, "slo_attainment": f64::from(meets_slo), "completed": requests,
        "duration": requests as f64 / rate, "findings": {},
    }));
    step
}

fn answer(steps: &[CaseResult]) -> CaseResult {
    let mut answer = CaseResult { testcase: "a".into(), ..CaseResult::default() };
    CapacitySearch { case: "a", capacity: SEARCH, bounds: &[] }.conclude(steps, &mut answer);
    answer
}

fn bounds(answer: &CaseResult) -> [Option<f64>; 2] {
    [Metric::CapacityRequestRate, Metric::CapacityUpperBound].map(|metric| answer.metric(metric))
}

#[rstest]
#[case::inside(20.0, &[1.0, 100.0, 10.0, 31.62, 17.78, 23.71, 17.78, 17.78, 23.71], [Some(17.78), Some(23.71)])]
#[case::above_the_range(500.0, &[1.0, 100.0, 100.0, 100.0], [Some(100.0), None])]
#[case::below_the_range(0.5, &[1.0, 1.0], [None, None])]
fn a_search_brackets_the_capacity_from_wherever_it_is_resumed(
    #[case] truth: f64,
    #[case] rates: &[f64],
    #[case] found: [Option<f64>; 2],
) {
    let search = CapacitySearch { case: "a", capacity: SEARCH, bounds: &[] };
    let measure = |trial: &CaseTrial| step(trial, trial.load.unwrap().1 <= truth, u64::MAX);
    let steps = run(&search, Vec::new(), measure);
    for done in 0..=steps.len() {
        let resumed = run(&search, steps[..done].to_vec(), measure);
        assert_eq!(Vec::from_iter(resumed.iter().map(|step| step.metrics.named("request_rate").unwrap())), rates);
    }
    let answer = answer(&steps);
    assert_eq!((bounds(&answer), answer.has_failed()), (found, found[0].is_none()));
    assert!(found[0].is_none() || answer.metric(Metric::Completed) == Some(459.0));
}

#[rstest]
fn no_lucky_or_unlucky_step_decides(#[values(1, 2, 3, 4, 5, 6, 7)] odd_step: u32) {
    let measure =
        |trial: &CaseTrial| step(trial, (trial.load.unwrap().1 <= 20.0) != (trial.key.number() == odd_step), u64::MAX);
    let steps = run(&CapacitySearch { case: "a", capacity: SEARCH, bounds: &[] }, Vec::new(), measure);
    let [lower, upper] = bounds(&answer(&steps)).map(Option::unwrap);
    assert!((10.0..=20.0).contains(&lower) && (20.0..=40.0).contains(&upper), "{lower} to {upper}");
}

#[test]
fn a_dataset_that_runs_out_leaves_the_capacity_unconfirmed() {
    let measure = |trial: &CaseTrial| step(trial, trial.load.unwrap().1 <= 20.0, 20);
    let answer = answer(&run(&CapacitySearch { case: "a", capacity: SEARCH, bounds: &[] }, Vec::new(), measure));
    assert_eq!(bounds(&answer), [Some(17.78), Some(23.71)]);
    assert_eq!(answer.metrics.findings().warnings, [Warning::CapacityUnconfirmed]);
}

/// Runs a plan of two pairs as the harness does, and gives the names of its runs. Loads differ by `noise`.
fn order(mut keys: Value, seconds: RunSeconds, noise: f64) -> String {
    let plan = json!({
        "name": "v", "baseline": "a", "candidates": ["b"], "thresholds": [{"metric": "median_ttft_ms", "percent": 5.0}],
        "repeat": 2, "maxRepeat": 2, "allowInconclusive": false, "differ": [], "family": 1,
    });
    plan.as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| _ = keys.as_object_mut().unwrap().entry(key).or_insert(value.clone()));
    let (plan, mut results) = (serde_json::from_value::<Plan>(keys).unwrap(), Vec::new());
    let mut own_tests = plan.arms().map(|arm| Next::Measure(CaseTrial::of(arm.into())));
    while let Next::Measure(trial) = own_tests.next().unwrap_or_else(|| plan.next(&results).unwrap()) {
        let mut next = Some(trial.key);
        while let Some(key) = next {
            let luck = if key.case == "a" { noise * f64::from(key.load() % 2) } else { 0.0 };
            let mut result = CaseResult {
                testcase: key.clone(),
                status: Status::Passed,
                seconds: Some(seconds),
                ..CaseResult::default()
            };
            result.metrics.merge(json!({"median_ttft_ms": 10.0 * (1.0 + luck), "findings": {}}));
            results.push(result);
            next = further_load(&plan, &results, &key).unwrap();
        }
    }
    results
        .iter()
        .map(|result| result.testcase.to_string().replace(".repeat-", "").replace("-load-", "."))
        .collect::<Vec<_>>()
        .join(" ")
}

const SLOW_START: RunSeconds = RunSeconds { start: 90.0, load: 10.0 };

#[rstest]
#[case::the_arms_alternate(json!({"repeat": 3, "maxRepeat": 3}), SLOW_START, "a b b2 a2 a3 b3")]
#[case::loads_follow_each_start(json!({"loads": 2}), SLOW_START, "a a1.2 b b1.2 b2 b2.2 a2 a2.2")]
#[case::shared_engines_alternate_at_each_load(json!({"loads": 2, "interleaved": true}), SLOW_START, "a b b1.2 a1.2 b2 a2 a2.2 b2.2")]
#[case::and_so_do_several_candidates(json!({"loads": 2, "interleaved": true, "candidates": ["b", "c"]}), SLOW_START, "a b c c1.2 b1.2 a1.2 c2 b2 a2 a2.2 b2.2 c2.2")]
#[case::steady_loads_are_not_repeated_after_the_pilot(json!({"loads": null}), SLOW_START, "a a1.2 a1.3 a1.4 b b1.2 b1.3 b1.4 b2 a2")]
#[case::a_long_load_has_no_pilot(json!({"loads": null}), RunSeconds { start: 90.0, load: 300.0 }, "a b b2 a2")]
#[case::nor_has_a_quick_run(json!({"loads": null}), RunSeconds { start: 1.0, load: 0.2 }, "a b b2 a2")]
fn the_order_of_a_comparison(#[case] keys: Value, #[case] seconds: RunSeconds, #[case] expected: &str) {
    assert_eq!(order(keys, seconds, 0.0), expected);
}

#[test]
fn noisy_loads_are_repeated_more_often_where_starts_cost_more() {
    let loads = |start: f64| {
        order(json!({"loads": null, "maxRepeat": 30}), RunSeconds { start, load: 10.0 }, 0.15).matches("b2").count()
    };
    assert!((2..loads(300.0)).contains(&loads(30.0)), "{} and {}", loads(30.0), loads(300.0));
}
