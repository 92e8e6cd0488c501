use std::fs;

use brixbench_model::Direction::{self, HigherIsBetter, LowerIsBetter};
use brixbench_model::Outcome::{self, Inconclusive, Invalid, Pass, Regression};
use brixbench_model::{CaseResult, PodFacts, Simulation, Status, Verdicts};
use brixbench_stats::verdict::{Comparison, Gate};
use brixbench_store::files;
use rstest::rstest;
use serde_json::json;

use crate::stats::support::{assert_contains, assert_near, comparison};
use crate::support::Merge;

const TPOT: &str = "median_tpot_ms";
const THROUGHPUT: &str = "output_throughput";

#[rstest]
#[case(TPOT, &[10.0], &[20.0], Regression, "median_tpot_ms rose 100.0%, past the threshold of 5%")]
#[case(THROUGHPUT, &[100.0], &[50.0], Regression, "output_throughput fell 50.0%")]
#[case(TPOT, &[10.0], &[10.0], Inconclusive, "one pair cannot show the noise")]
#[case(TPOT, &[10.0], &[15.0], Inconclusive, "one pair cannot show the noise")]
#[case("p99_ttft_ms", &[46.0], &[100.0], Inconclusive, "one pair cannot show the noise")]
#[case("p99_ttft_ms", &[46.0], &[345.0], Regression, "rose 650.0%")]
#[case(TPOT, &[100.0; 3], &[100.0; 3], Pass, "median TPOT is not worse by more than 5%")]
#[case(TPOT, &[100.0; 2], &[1000.0, 3000.0], Regression, "rose 1632.1%")]
#[case(TPOT, &[100.0; 4], &[145.0, 178.0, 148.0, 131.0], Regression, "rose 49.6%")]
#[case(TPOT, &[20.0, 21.0, 19.0], &[10.0, 10.0, 10.0], Pass, "median_tpot_ms improved: it fell 50.0%")]
#[case(TPOT, &[100.0, 110.0, 120.0], &[120.0, 100.0, 110.0], Inconclusive, "the runs are too noisy to tell")]
#[case(TPOT, &[100.0, 100.0, 100.0], &[90.0, 110.0, 150.0], Inconclusive, "rose 14.1%")]
#[case(TPOT, &[100.0; 8], &[104.99; 8], Inconclusive, "1000 repeats would not tell that from the threshold")]
#[case(TPOT, &[10.0], &[0.0], Invalid, "is 0 in new, which cannot be a measurement")]
#[case(TPOT, &[10.0, f64::NAN], &[10.0, 10.0], Invalid, "has no value in old")]
#[case("request_goodput", &[4.0, 5.0], &[0.0, 0.0], Regression, "fell 100.0%")]
#[case("request_goodput", &[0.0], &[0.0], Invalid, "is 0 in both arms")]
#[case("error_rate", &[0.0, 0.0], &[0.0, 0.0], Pass, "error rate is not worse")]
#[case("error_rate", &[0.0], &[0.005], Regression, "rose from 0 to 0.005")]
#[case(TPOT, &[10.0], &[], Invalid, "the candidate has no run of new")]
#[case(TPOT, &[10.0, 10.0], &[10.0], Invalid, "the candidate has 1 of 2 runs")]
#[case(TPOT, &[], &[], Invalid, "the baseline has no run")]
fn outcomes(
    #[case] metric: &str,
    #[case] old: &[f64],
    #[case] new: &[f64],
    #[case] outcome: Outcome,
    #[case] reason: &str,
) {
    let verdict = comparison(metric, old, new).judge();
    assert_contains(&verdict.reason, reason);
    assert_eq!((verdict.outcome, verdict.needs_another_pair), (outcome, false));
}

#[test]
fn an_inconclusive_verdict_gives_its_advice_once() {
    let verdict = comparison(TPOT, &[100.0, 110.0, 120.0], &[120.0, 100.0, 110.0]).judge();
    assert_eq!(verdict.metrics[0].repeats_needed, Some(34));
    assert_eq!(verdict.account().matches("decide").count(), 1, "{}", verdict.account());
}

#[test]
fn the_bounds_are_those_of_a_t_table() {
    // Log ratios with a mean of 0.08 and the very deviation that is expected, so that only the degrees of freedom grow.
    let new = [-1.0, -1.0, 0.0, 1.0, 1.0].map(|distance: f64| (0.08 + 0.035 * distance).exp());
    let verdict = |family| Comparison { family, ..comparison(TPOT, &[1.0; 5], &new) }.judge().metrics.remove(0);
    let percent = |t: f64| 100.0 * (0.08 + t * 0.035 / 5_f64.sqrt()).exp_m1();
    assert_near(verdict(6).change_pct, percent(0.0), 1e-9);
    // With 6 degrees of freedom, at 5% and at 0.25%.
    assert_near(verdict(6).upper_pct, percent(1.943), 0.002);
    assert_near(verdict(6).lower_pct, percent(-4.317), 0.002);
    assert_eq!([verdict(6).outcome, verdict(50).outcome], [Regression, Inconclusive]);
}

#[rstest]
#[case::at_the_threshold(0.0, 105.0, Pass)]
#[case::past_it(0.0, 105.1, Regression)]
#[case::quiet(1.0, 101.0, Pass)]
#[case::quiet_and_slower(1.0, 110.0, Regression)]
#[case::noisy(8.0, 100.0, Inconclusive)]
#[case::noisier_than_seems_plausible(30.0, 200.0, Inconclusive)]
fn a_stated_noise_lets_one_pair_decide(#[case] noise: f64, #[case] new: f64, #[case] outcome: Outcome) {
    let verdict = Comparison { stated_noise_pct: Some(noise), ..comparison(TPOT, &[100.0], &[new]) }.judge();
    assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
}

#[test]
fn pairs_that_contradict_a_stated_noise_are_believed() {
    let noisy = comparison(TPOT, &[100.0; 3], &[130.0, 80.0, 120.0]);
    let verdict = Comparison { stated_noise_pct: Some(0.5), ..noisy }.judge();
    assert_eq!(verdict.outcome, Inconclusive);
    assert_contains(&verdict.notes.concat(), "contradict the stated or learned noise");
}

#[rstest]
#[case::one_pair_shows_no_noise(&[100.0], 1, (Inconclusive, true, 1))]
#[case::nor_that_one_run_is_no_mishap(&[300.0], 1, (Inconclusive, true, 1))]
#[case::decided_early(&[100.0, 100.1, 100.0], 3, (Pass, false, 3))]
#[case::undecided(&[90.0, 110.0, 100.0], 3, (Inconclusive, true, 3))]
#[case::out_of_repeats(&[90.0, 110.0, 100.0, 85.0, 115.0], 3, (Inconclusive, false, 5))]
#[case::an_early_decision_stands(&[100.0, 100.1, 100.0, 112.0], 3, (Pass, false, 3))]
#[case::unless_the_estimate_crosses_over(&[100.0, 100.1, 100.0, 140.0], 3, (Inconclusive, true, 4))]
fn up_to_five_pairs(#[case] new: &[f64], #[case] repeat: usize, #[case] expected: (Outcome, bool, usize)) {
    let verdict = Comparison { looks: repeat..=5, ..comparison(TPOT, &vec![100.0; new.len()], new) }.judge();
    assert_eq!((verdict.outcome, verdict.needs_another_pair, verdict.metrics[0].pairs), expected);
}

/// Equal arms on equal hardware, but for a change to the candidate.
fn changed(change: fn(&mut CaseResult), announced: &str) -> Comparison {
    let mut comparison = comparison(TPOT, &[10.0], &[10.0]);
    for run in comparison.baseline.runs.iter_mut().chain(&mut comparison.candidate.runs) {
        run.provider = "vllm".into();
        run.benchmark_kind = Some("native".into());
        run.provenance.setup.insert("--max-num-seqs".into(), "256".into());
        run.provenance.pods = vec![PodFacts { gpus: 8, gpu_type: Some("H100-NVL".into()), ..PodFacts::default() }];
        run.provenance.workload =
            [("request-rate", json!("8")), ("random-input-len", json!(100)), ("tokenizer", json!("SHA-256 1"))]
                .map(|(k, v)| (k.into(), v))
                .into();
        run.metrics.merge(json!({"completed": 100, "total_input_tokens": 10_000}));
    }
    change(&mut comparison.candidate.runs[0]);
    Comparison { announced: vec![announced.into()], stated_noise_pct: Some(0.0), ..comparison }
}

fn other_gpu(run: &mut CaseResult) {
    run.provenance.pods[0].gpu_type = Some("H100-PCIe".into());
}

fn other_rate(run: &mut CaseResult) {
    run.provenance.workload.insert("request-rate".into(), json!("16"));
}

fn longer_prompts(run: &mut CaseResult) {
    run.metrics.merge(json!({"total_input_tokens": 13_000}));
}

#[rstest]
#[case(other_gpu, "", "hardware.gpu-type (H100-NVL against H100-PCIe)")]
#[case(other_gpu, "hardware.gpu", "not comparable")]
#[case(|run: &mut CaseResult| run.provenance.pods[0].gpus = 16, "workload", "hardware.gpus (8 against 16)")]
#[case(other_rate, "", "workload.request-rate (8 against 16)")]
#[case(|run: &mut CaseResult| run.provenance.workload_hash = "x".into(), "", "workload.hash")]
#[case(|run: &mut CaseResult| run.benchmark_kind = Some("vllm-bench".into()), "", "client (native against vllm-bench)")]
#[case(|run: &mut CaseResult| drop(run.provenance.workload.insert("tokenizer".into(), json!("builtin"))), "", "workload.tokenizer")]
#[case(longer_prompts, "", "lengths.input (100 tokens against 130 tokens)")]
#[case(|run: &mut CaseResult| { other_rate(run); longer_prompts(run) }, "workload", "lengths.input")]
#[case(|run: &mut CaseResult| run.simulated = true, "simulated", "simulated results are never compared with real ones")]
#[case(|run: &mut CaseResult| run.simulation = Some(Simulation { speedup: 10.0, requests: 1, original_requests: 1 }), "", "different speeds")]
#[case(|run: &mut CaseResult| run.status = Status::Failed, "", "the case failed")]
#[case(|run: &mut CaseResult| run.metrics.merge(json!({"findings": {"invalid": [{"client_failures": 3}]}})), "", "client-limited")]
fn arms_that_cannot_be_compared(#[case] change: fn(&mut CaseResult), #[case] announced: &str, #[case] reason: &str) {
    let verdict = changed(change, announced).judge();
    assert_contains(&verdict.reason, reason);
    assert_eq!((verdict.outcome, verdict.metrics.len()), (Invalid, 0));
}

#[rstest]
#[case(other_gpu, "hardware", &["hardware.gpu-type"])]
#[case(other_rate, "workload.request-rate", &["workload.request-rate"])]
#[case(
    |run: &mut CaseResult| { run.provenance.workload.insert("random-input-len".into(), json!(130)); longer_prompts(run) },
    "workload.random-input-len",
    &["lengths.input", "workload.random-input-len"]
)]
#[case(|run: &mut CaseResult| run.version = Some("v2".into()), "", &["version"])]
#[case(|run: &mut CaseResult| run.benchmark_kind = Some("vllm-bench".into()), "client", &["client"])]
#[case(|run: &mut CaseResult| drop(run.provenance.setup.insert("--max-num-seqs".into(), "8".into())), "", &["engine.--max-num-seqs"])]
#[case::a_run_of_the_first_release(|run: &mut CaseResult| drop(run.provenance.workload.remove("tokenizer")), "", &[])]
#[case(|_: &mut CaseResult| (), "", &[])]
fn differences_that_are_only_listed(
    #[case] change: fn(&mut CaseResult),
    #[case] announced: &str,
    #[case] aspects: &[&str],
) {
    let verdict = changed(change, announced).judge();
    assert_eq!(verdict.outcome, Pass, "{}", verdict.reason);
    assert_eq!(verdict.differences.iter().map(|difference| &difference.aspect).collect::<Vec<_>>(), aspects);
    assert_eq!(verdict.notes.concat().contains("nothing that is recorded differs"), aspects.is_empty());
}

#[rstest]
#[case("drafts_accepted", 5.0, None, "needs a direction")]
#[case("total_input_tokens", 5.0, None, "needs a direction")]
#[case(TPOT, 5.0, Some(HigherIsBetter), "the opposite of its own")]
#[case(TPOT, -1.0, None, "0 or more")]
#[case(TPOT, f64::NAN, Some(LowerIsBetter), "0 or more")]
#[case(THROUGHPUT, 100.0, None, "would never fail")]
fn senseless_gates(
    #[case] metric: &str,
    #[case] percent: f64,
    #[case] direction: Option<Direction>,
    #[case] cause: &str,
) {
    assert_contains(&Gate::new(metric, percent, direction).unwrap_err().to_string(), cause);
}

#[rstest]
#[case("request_goodput", Invalid)]
#[case(TPOT, Pass)]
fn looser_limits_cannot_improve_goodput(#[case] metric: &str, #[case] outcome: Outcome) {
    let mut comparison = comparison(metric, &[5.0; 3], &[5.0; 3]);
    comparison.baseline.runs[0].slo_ms.insert("ttft".into(), 100.0);
    comparison.candidate.runs[0].slo_ms.insert("ttft".into(), 900.0);
    assert_eq!(comparison.judge().outcome, outcome);
}

#[test]
fn nothing_to_judge_is_invalid() {
    assert_eq!(Verdicts::new(Vec::new()).outcome, Invalid);
    assert_eq!(Comparison { gates: Vec::new(), ..comparison(TPOT, &[1.0], &[1.0]) }.judge().outcome, Invalid);
}

#[test]
fn verdicts_are_written_as_a_table_markdown_and_csv() {
    let mut simulated = comparison(THROUGHPUT, &[900.0, 910.0, 890.0], &[1000.0, 1020.0, 985.0]);
    simulated.baseline.runs.iter_mut().chain(&mut simulated.candidate.runs).for_each(|run| run.simulated = true);
    let slower = comparison(TPOT, &[10.0, 10.2, 9.9], &[11.5, 11.6, 11.2]);
    let verdicts = [simulated, Comparison { name: "=a|<b>\n_c_".into(), ..slower }, changed(other_gpu, "")];
    let verdicts = Verdicts::new(verdicts.iter().map(Comparison::judge).collect());
    assert_eq!(verdicts.outcome, Regression);

    let dir = tempfile::tempdir().unwrap();
    brixbench_report::verdicts::write(&verdicts.comparisons, dir.path()).unwrap();
    assert_eq!(files::read_json::<Verdicts>(&dir.path().join(files::COMPARISON_JSON)).unwrap(), verdicts);
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    // The last digits depend on the platform's logarithm.
    let long_number = regex::Regex::new(r"(\.\d{4})\d+").unwrap();
    let all = [
        brixbench_report::verdicts::table(&verdicts.comparisons),
        read(files::COMPARISON_MARKDOWN),
        read(files::COMPARISON_CSV),
    ]
    .join("\n-----\n");
    insta::assert_snapshot!("outputs", long_number.replace_all(&all, "$1"));
}

#[rstest]
#[case::too_small_to_matter(&[10.0; 8], &[9.6; 8], 1, false)]
#[case::alone(&[10.0; 3], &[9.0, 9.5, 9.3], 1, true)]
#[case::among_twelve(&[10.0; 3], &[9.0, 9.5, 9.3], 12, false)]
fn an_improvement_needs_a_corrected_bound(
    #[case] old: &[f64],
    #[case] new: &[f64],
    #[case] family: usize,
    #[case] improved: bool,
) {
    let verdict = Comparison { family, ..comparison(TPOT, old, new) }.judge();
    assert_eq!((verdict.outcome, verdict.metrics[0].improved), (Pass, improved));
}

#[rstest]
#[case::a_repeat("new.repeat-2", Invalid)]
#[case::another_night("new", Pass)]
fn an_arm_whose_commit_moved_is_named(#[case] second_run: &str, #[case] outcome: Outcome) {
    let mut comparison = comparison(TPOT, &[10.0; 2], &[10.0; 2]);
    for (run, commit) in comparison.candidate.runs.iter_mut().zip(["aaa", "bbb"]) {
        (run.provider, run.resolved_commit) = ("aibrix".into(), Some(commit.into()));
    }
    comparison.candidate.runs[1].testcase = second_run.into();
    let verdict = comparison.judge();
    assert_eq!(verdict.outcome, outcome);
    assert_contains(&(verdict.reason + &verdict.warnings.concat()), "in commit (bbb against aaa)");
}

#[test]
fn the_runs_warnings_reach_the_verdict_once_each() {
    let mut comparison = comparison(TPOT, &[10.0; 3], &[10.0; 3]);
    for (run, count) in comparison.candidate.runs.iter_mut().zip([7, 12, 9]) {
        run.metrics.merge(json!({"findings": {"warnings": [{"held_by_cap": {"requests": count}}]}}));
    }
    let verdicts = [comparison.judge()];
    let expected = "arning: new and 2 other runs: the concurrency cap held 7 requests back";
    assert_contains(&brixbench_report::verdicts::markdown(&verdicts), expected);
    assert_contains(&brixbench_report::verdicts::table(&verdicts), expected);
    assert_eq!(verdicts[0].warnings.len(), 1);
}

#[test]
fn warnings_are_merged_by_their_kind_and_not_by_their_text() {
    let mut comparison = comparison("median_ttft_ms", &[1.0, 1.0], &[1.0, 1.0]);
    let of_class = |name: &str| json!({"of_class": [name, {"held_by_cap": {"requests": 3.0}}]});
    let warnings = [
        json!([{"output_length_drift": {"share": -0.1}}, of_class("tier1")]),
        json!([{"output_length_drift": {"share": 0.2}}, of_class("tier2")]),
    ];
    for (run, warnings) in comparison.candidate.runs.iter_mut().zip(warnings) {
        run.metrics.merge(json!({"findings": {"warnings": warnings}}));
    }
    let found = comparison.judge().warnings;
    assert_eq!(found.len(), 3, "{found:?}");
    for (warning, part) in found.iter().zip(["and 1 other run: replies are -10.0% off", "class tier1", "class tier2"]) {
        assert!(warning.contains(part), "{warning}");
    }
}
