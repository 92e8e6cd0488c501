//! Warnings that only one arm has.

use brixbench_model::Outcome::{self, Invalid, Pass, Regression};
use brixbench_model::{Findings, Warning};
use rstest::rstest;
use serde_json::json;

use super::support::comparison;
use crate::support::Merge;

const BASELINE: [bool; 2] = [true, false];
const CANDIDATE: [bool; 2] = [false, true];
const BOTH: [bool; 2] = [true, true];

const LAG: Warning = Warning::ClientLag { lag_ms: 60.0, ttft_ms: 100.0 };
const HELD_TOKENS: Warning = Warning::HeldFirstTokens { requests: 100.0 };
const CAPPED: Warning = Warning::HeldByCap { requests: 60.0 };

/// The baseline's value is 100, and the threshold 5%.
#[rstest]
#[case::lag_fakes_a_tail("p99_ttft_ms", 150.0, LAG, CANDIDATE, Invalid)]
#[case::lag_hides_a_tail("p99_ttft_ms", 100.0, LAG, BASELINE, Invalid)]
#[case::more_than_the_lag("p99_ttft_ms", 300.0, LAG, CANDIDATE, Regression)]
#[case::the_median_request_had_no_lag("median_ttft_ms", 150.0, LAG, CANDIDATE, Regression)]
#[case::both_lag("p99_ttft_ms", 150.0, LAG, BOTH, Regression)]
#[case::held_tokens_fake_a_ttft("median_ttft_ms", 140.0, HELD_TOKENS, CANDIDATE, Invalid)]
#[case::held_tokens_hide_a_tpot("median_tpot_ms", 100.0, HELD_TOKENS, CANDIDATE, Invalid)]
#[case::the_cap_hides_a_queue("median_ttft_ms", 100.0, CAPPED, CANDIDATE, Invalid)]
#[case::worse_despite_the_cap("median_ttft_ms", 150.0, CAPPED, CANDIDATE, Regression)]
#[case::both_are_capped("median_ttft_ms", 100.0, CAPPED, BOTH, Pass)]
#[case::the_cap_leaves_tpot_true("median_tpot_ms", 100.0, CAPPED, CANDIDATE, Pass)]
#[case::sent_late("median_e2el_ms", 100.0, Warning::SentLate { achieved: 5.0, offered: 8.0 }, CANDIDATE, Invalid)]
#[case::large_chunks("median_tpot_ms", 100.0, Warning::LargeChunks { tokens: 4.0, tpot_error: Some(0.2) }, CANDIDATE, Invalid)]
#[case::in_long_replies("median_tpot_ms", 100.0, Warning::LargeChunks { tokens: 4.0, tpot_error: Some(0.01) }, CANDIDATE, Pass)]
#[case::some_buffered("median_tpot_ms", 100.0, Warning::Buffered { requests: 30.0, is_most: false }, CANDIDATE, Invalid)]
#[case::a_growing_queue_is_real("median_ttft_ms", 150.0, Warning::GrowingQueue { growth: 0.1 }, CANDIDATE, Regression)]
fn a_warning_that_could_have_decided_the_verdict_voids_it(
    #[case] metric: &str,
    #[case] value: f64,
    #[case] warning: Warning,
    #[case] has_it: [bool; 2],
    #[case] outcome: Outcome,
) {
    let mut comparison = comparison(metric, &[100.0; 6], &[value; 6]);
    let arms = [&mut comparison.baseline, &mut comparison.candidate].into_iter().zip(has_it);
    for run in arms.filter(|(_, has_it)| *has_it).flat_map(|(arm, _)| &mut arm.runs) {
        run.metrics.merge(json!({"completed": 100, "median_client_lag_ms": 0.2}));
        run.metrics.findings = Some(Findings { warnings: vec![warning.clone()], ..Findings::default() });
    }
    let verdict = comparison.judge();
    assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
    assert_eq!(verdict.reason.contains(&warning.to_string()), outcome == Invalid);
}
