//! What the hardware and its state do to a verdict.

use brixbench_model::Outcome::{self, Invalid, Pass, Regression};
use brixbench_model::{CaseResult, Findings, GpuTrouble, RunKey, Warning};
use brixbench_stats::verdict::Comparison;
use rstest::rstest;
use serde_json::{Value, json};

use super::support::{assert_contains, comparison};
use crate::h200;
use crate::support::Merge;

const STEADY: [f64; 6] = [10.0, 10.02, 9.98, 10.01, 9.99, 10.0];

fn slower_by(factor: f64) -> Comparison {
    let mut candidate = STEADY.map(|it| it * factor);
    candidate.reverse();
    comparison("median_tpot_ms", &STEADY, &candidate)
}

fn overheat(runs: &mut [CaseResult], share: f64) {
    let warnings = vec![Warning::Gpu(GpuTrouble::ThermalThrottling { share })];
    runs.iter_mut()
        .for_each(|run| run.metrics.findings = Some(Findings { warnings: warnings.clone(), ..Findings::default() }));
}

/// Each arm has the number of its runs with trouble, and the share of their time.
#[rstest]
#[case::a_hot_candidate_is_slower(1.2, (0, 0.0), (6, 0.4), Invalid, "the regression could have another cause: in new, a GPU was thermally throttled for 40%")]
#[case::a_hot_baseline_hides_it(1.0, (6, 0.4), (0, 0.0), Invalid, "a regression could be hidden")]
#[case::much_hotter(1.2, (6, 0.05), (6, 0.4), Invalid, "another cause")]
#[case::a_hot_candidate_keeps_up(1.0, (0, 0.0), (6, 0.4), Pass, "thermally throttled")]
#[case::slower_than_a_hot_baseline(1.2, (6, 0.4), (0, 0.0), Regression, "thermally throttled")]
#[case::both_always_run_hot(1.2, (6, 0.4), (6, 0.42), Regression, "thermally throttled")]
#[case::the_other_pairs_agree(1.2, (0, 0.0), (1, 0.4), Regression, "also holds without the 1 pair whose")]
fn trouble_voids_only_a_verdict_that_it_could_explain(
    #[case] factor: f64,
    #[case] baseline: (usize, f64),
    #[case] candidate: (usize, f64),
    #[case] outcome: Outcome,
    #[case] said: &str,
) {
    let mut comparison = slower_by(factor);
    overheat(&mut comparison.baseline.runs[..baseline.0], baseline.1);
    overheat(&mut comparison.candidate.runs[..candidate.0], candidate.1);
    let verdict = comparison.judge();
    assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
    assert_contains(&json!(verdict).to_string(), said);
}

fn run_on(runs: &mut [CaseResult], changes: &Value) {
    let mut hardware =
        json!({"gpus": 1, "gpuModels": ["H100"], "drivers": ["580"], "powerLimitsW": [700], "cpuModels": ["EPYC"]});
    hardware.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    runs.iter_mut().for_each(|run| run.provenance.hardware = serde_json::from_value(hardware.clone()).unwrap());
}

#[rstest]
#[case(json!({}), None)]
#[case(json!({"powerLimitsW": []}), None)]
#[case(json!({"gpus": 2}), Some("hardware.gpus"))]
#[case(json!({"gpuModels": ["H200"]}), Some("hardware.gpu-type"))]
#[case(json!({"drivers": ["590"]}), Some("hardware.driver"))]
#[case(json!({"powerLimitsW": [400]}), Some("hardware.power-limit"))]
#[case(json!({"cpuModels": ["Xeon"]}), Some("hardware.cpu"))]
fn other_hardware_has_to_be_announced(#[case] changes: Value, #[case] aspect: Option<&str>) {
    let mut comparison = slower_by(1.0);
    run_on(&mut comparison.baseline.runs, &json!({}));
    run_on(&mut comparison.candidate.runs, &changes);
    let verdict = comparison.judge();
    assert_eq!(verdict.outcome, if aspect.is_some() { Invalid } else { Pass });
    assert_contains(&verdict.reason, aspect.unwrap_or_default());
    assert!(!verdict.notes.concat().contains("the hardware is not recorded"));
    comparison.announced = vec!["hardware".into()];
    assert_eq!(comparison.judge().outcome, Pass);
}

#[test]
fn a_repeat_on_another_cpu_has_to_be_announced_too() {
    let mut comparison = slower_by(1.0);
    run_on(&mut comparison.baseline.runs, &json!({}));
    run_on(&mut comparison.baseline.runs[5..], &json!({"cpuModels": ["Xeon"]}));
    comparison.baseline.runs[5].testcase = RunKey::nth("old", 6);
    assert_contains(&comparison.judge().reason, "the baseline changed between its runs");
    comparison.announced = vec!["hardware".into()];
    assert_eq!(comparison.judge().outcome, Pass);
}

#[rstest]
#[case::less_power(450.0, true)]
#[case::more_power(600.0, false)]
fn a_slower_engine_whose_gpu_does_less_may_wait_for_its_cpu(#[case] watts: f64, #[case] is_said: bool) {
    let mut comparison = slower_by(1.2);
    comparison.baseline.runs.iter_mut().for_each(|run| run.metrics.merge(json!({"avg_power_w": 500.0})));
    let slower = json!({"avg_power_w": watts, "cpu_throttled_share": 0.3});
    comparison.candidate.runs.iter_mut().for_each(|run| run.metrics.merge(slower.clone()));
    let sentence = "The GPUs drew 10% less power, so the engine may be waiting for its CPU; its CPU limit throttled it 30% of the time.";
    let sentences = comparison.judge().explanation.unwrap().sentences;
    assert_eq!(sentences.iter().find(|it| it.contains("CPU")).map(String::as_str), is_said.then_some(sentence));
}

#[test]
fn the_noise_of_the_h200s_equal_arms_is_put_down_to_the_host() {
    #[derive(serde::Deserialize)]
    struct Row {
        run: String,
        median_tpot_ms: f64,
    }
    let (rows, loads) = (h200::rows::<Row>(include_str!("../../h200/pairs.csv")), h200::loads());
    let mut comparison = comparison("median_tpot_ms", &[0.0; 10], &[0.0; 10]);
    for (name, arm) in [('a', &mut comparison.baseline), ('b', &mut comparison.candidate)] {
        for (run, row) in arm.runs.iter_mut().zip(rows.iter().filter(|row| row.run.starts_with(name))) {
            let load = loads.iter().find(|load| load.run == row.run).unwrap();
            let watts = load.energy_j / load.duration_s;
            run.metrics.merge(json!({"median_tpot_ms": row.median_tpot_ms, "avg_power_w": watts}));
        }
    }
    assert_contains(&comparison.judge().notes.concat(), "the slower runs drew less GPU power (correlation -0.8");
}
