//! What the default gate judges, and what it says.

use brixbench_model::Outcome::{self, Inconclusive, Invalid, Pass, Regression};
use brixbench_model::{CaseResult, GpuTime, RunKey, RunSeconds, Status, Verdict};
use brixbench_report::verdicts::table;
use brixbench_stats::verdict::defaults::default_gates;
use brixbench_stats::verdict::{Arm, Comparison};
use rstest::rstest;
use serde_json::{Value, json};

use crate::stats::support::assert_contains;
use crate::support::Merge;

fn run(key: RunKey, changes: &Value) -> CaseResult {
    let mut run = CaseResult { testcase: key, status: Status::Passed, ..CaseResult::default() };
    run.metrics.merge(json!({"completed": 1000, "failed": 0, "output_throughput": 500.0, "slo_attainment": 1.0}));
    for statistic in ["median", "p90", "p95", "p99"] {
        ["ttft", "tpot", "e2el"]
            .iter()
            .for_each(|name| run.metrics.merge(json!({format!("{statistic}_{name}_ms"): 46.0})));
    }
    run.metrics.merge(changes.clone());
    run
}

/// Each arm has one run for each of its changes to the usual metrics.
fn judge(baseline: &[Value], candidate: &[Value]) -> Verdict {
    let arm = |name: &str, changes: &[Value]| Arm {
        name: name.into(),
        runs: (1..).zip(changes).map(|(number, changes)| run(RunKey::nth(name, number), changes)).collect(),
    };
    Comparison::new("gate", arm("a", baseline), arm("b", candidate), default_gates(&[], 5.0).unwrap()).judge()
}

fn four_pairs(baseline: Value, candidate: Value) -> Verdict {
    judge(&vec![baseline; 4], &vec![candidate; 4])
}

#[rstest]
#[case::equal(json!({}), Pass, "No metric is worse by more than 5%, or a tail by more than 20% (b against a).")]
#[case::a_tail_within_its_threshold(json!({"p99_ttft_ms": 48.0}), Pass, "No metric is worse")]
#[case::a_tail(json!({"p99_ttft_ms": 345.0}), Regression, "b's p99 TTFT is 7.5 times as high")]
#[case::attainment(json!({"slo_attainment": 0.96}), Regression, "SLO attainment is 4.0 points lower")]
#[case::one_miss(json!({"slo_attainment": 0.999}), Pass, "SLO attainment is not worse by more than 1 point")]
#[case::errors_within_the_budget(json!({"completed": 992, "failed": 8}), Regression, "32 of 4000 requests failed, and none of the baseline's")]
#[case::errors_over_the_budget(json!({"completed": 952, "failed": 48}), Regression, "b fails where a does not")]
#[case::every_request_fails(json!({"completed": 0, "failed": 3}), Regression, "all 3 requests failed")]
#[case::wrong_answers(json!({"probe_leaks": 1}), Regression, "wrong answers")]
#[case::the_clients_fault(json!({"failed": 48, "errors_by_class": {"client": 48}}), Invalid, "client-limited")]
#[case::a_gain_of_nothing(json!({"output_throughput": 500.1}), Pass, "No metric is worse")]
#[case::a_gain(json!({"median_ttft_ms": 23.0}), Pass, "b beats a: its median TTFT is 50% lower, and no metric is worse")]
fn against_a_flawless_baseline(#[case] candidate: Value, #[case] outcome: Outcome, #[case] said: &str) {
    let verdict = four_pairs(json!({}), candidate);
    assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
    assert_contains(&table(&[verdict]), said);
}

#[rstest]
#[case::both_fail_a_little(&[3, 5, 4, 4, 3, 5], &[4, 4, 3, 5, 4, 3], Pass)]
#[case::one_stray_failure(&[0; 4], &[0, 1, 0, 0], Pass)]
#[case::too_few_to_tell(&[0; 4], &[2, 1, 2, 1], Inconclusive)]
#[case::one_pair(&[0], &[8], Regression)]
#[case::either_side_of_the_budget(&[9, 9], &[9, 12], Invalid)]
fn failures(#[case] old: &[u32], #[case] new: &[u32], #[case] outcome: Outcome) {
    let [old, new] = [old, new].map(|counts| Vec::from_iter(counts.iter().map(|count| json!({"failed": count}))));
    let verdict = judge(&old, &new);
    assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
}

#[rstest]
#[case(459, "p99_ttft_ms", "")]
#[case(458, "p95_ttft_ms", "a run has 458 requests and p99 needs 459, so p95 is judged in its place")]
#[case(89, "p90_ttft_ms", "so p90 is judged in its place")]
#[case(43, "", "so no tail is judged")]
fn a_short_run_is_judged_by_a_lower_percentile(#[case] requests: u32, #[case] judged: &str, #[case] note: &str) {
    let verdict = four_pairs(json!({"completed": 5000}), json!({"completed": requests}));
    let tails =
        verdict.metrics.iter().map(|it| it.metric.as_str()).filter(|it| it.starts_with('p') && it.contains("ttft"));
    assert_eq!(tails.collect::<String>(), judged);
    assert_contains(&verdict.notes.concat(), note);
    assert_eq!((verdict.outcome, verdict.reason.contains("no tail was judged")), (Pass, judged.is_empty()));
}

#[rstest]
#[case(50.0, Pass)]
#[case(56.0, Inconclusive)]
#[case(92.0, Regression)]
fn a_percentile_that_was_replaced_still_counts_past_its_threshold(#[case] p99: f64, #[case] outcome: Outcome) {
    let candidate = [1.0, 1.1, 0.9, 1.0].map(|luck| json!({"completed": 200, "p99_ttft_ms": p99 * luck}));
    assert_eq!(judge(&vec![json!({"completed": 200}); 4], &candidate).outcome, outcome);
}

/// Two pairs of four loads each, on two GPUs that take 90 s to start for 10 s of load.
fn with_further_loads(luck: [f64; 4]) -> Verdict {
    let arm = |name: &str, luck: [f64; 4]| {
        let loads = (1..=2).flat_map(|repeat| (1..).zip(luck).map(move |(load, luck)| (repeat, load, luck)));
        let runs = loads.map(|(repeat, load, luck)| CaseResult {
            seconds: Some(RunSeconds { start: if load == 1 { 90.0 } else { 0.0 }, load: 10.0 }),
            gpu_seconds: Some(GpuTime::default()),
            ..run(RunKey::of_load(name, repeat, load), &json!({"median_ttft_ms": 46.0 * luck, "gpus": 2}))
        });
        Arm { name: name.into(), runs: runs.collect() }
    };
    Comparison::new("gate", arm("a", [1.0; 4]), arm("b", luck), default_gates(&[], 5.0).unwrap()).judge()
}

#[test]
fn the_loads_of_one_start_are_one_sample_and_doubt_comes_with_its_price() {
    let verdict = with_further_loads([1.12, 0.9, 1.1, 0.92]);
    assert_eq!((verdict.outcome, verdict.pairs), (Inconclusive, 2));
    insta::assert_snapshot!(table(&[verdict]));
}

#[rstest]
#[case::near_the_threshold(&[50.0, 46.0], true)]
#[case::far_past_it(&[70.0, 48.0], false)]
fn only_doubt_near_the_threshold_is_tolerable(#[case] ttfts: &[f64], #[case] is_tolerable: bool) {
    let verdict = judge(&vec![json!({}); 2], &Vec::from_iter(ttfts.iter().map(|ms| json!({"median_ttft_ms": ms}))));
    assert_eq!((verdict.outcome, verdict.is_tolerable_doubt()), (Inconclusive, is_tolerable));
    assert_eq!(verdict.explanation.unwrap().cause, None);
}

#[test]
fn advice_on_capacity_searches_names_no_key_that_they_lack() {
    let verdict = judge(&[json!({"capacity_request_rate": 10})], &[json!({"capacity_request_rate": 10})]);
    assert_contains(&verdict.advice.unwrap(), "pairs of searches; one pair");
}
