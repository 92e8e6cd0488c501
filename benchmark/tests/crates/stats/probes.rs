use brixbench_model::{FailureClass, Metric, Record, RequestPhase, joined};
use rstest::rstest;
use serde_json::json;

use super::support::{analyze, assert_contains, failed, request};

/// Right and wrong ones.
fn probes(phase: RequestPhase, [right, wrong]: [u32; 2]) -> impl Iterator<Item = Record> {
    (0..right + wrong).map(move |id| {
        let word = 100_000_000 + 10_000 * phase as u32 + id;
        let code_words_heard = if id < right { vec![word] } else { vec![999_999_999] };
        Record { id: id.into(), phase, code_word: Some(word), code_words_heard, ..request(id.into(), 5, &[1]) }
    })
}

fn findings(idle: [u32; 2], loaded: [u32; 2], more: Vec<Record>) -> String {
    let records = probes(RequestPhase::Warmup, idle).chain(probes(RequestPhase::Measured, loaded)).chain(more);
    let findings = analyze(json!({}), &records.collect::<Vec<_>>()).metrics.findings().clone();
    format!("{}|{}", joined(&findings.invalid, ";"), joined(&findings.warnings, ";"))
}

#[rstest]
#[case::all_right([32, 0], [50, 0])]
#[case::a_model_that_slips([29, 3], [85, 15])]
#[case::one_slip_under_load([32, 0], [9, 1])]
fn chance_is_no_fault(#[case] idle: [u32; 2], #[case] loaded: [u32; 2]) {
    assert_eq!(findings(idle, loaded, Vec::new()), "|");
}

#[rstest]
#[case::one_in_five([32, 0], [56, 14], "wrong answers: 80% of 70 probes got their code word back, against 100% on the idle server|")]
#[case::all_of_a_few([32, 0], [0, 5], "wrong answers: 0% of 5 probes")]
#[case::unable([2, 30], [1, 49], "or the model is too small for `answer-probes`|")]
#[case::too_few([32, 0], [2, 0], "only 2 probes were answered, too few to show wrong answers; raise `answer-probes`|")]
fn accuracy_is_held_against_the_idle_servers(#[case] idle: [u32; 2], #[case] loaded: [u32; 2], #[case] said: &str) {
    assert_contains(&findings(idle, loaded, Vec::new()), said);
}

#[rstest]
#[case::into_a_plain_request(500, 100_010_003, true)]
#[case::from_the_idle_probes(500, 100_000_003, true)]
#[case::into_a_later_turn_of_its_own_conversation(3, 100_010_003, false)]
#[case::a_number_that_nobody_asked_for(500, 123_456_789, false)]
fn another_requests_word_is_a_leak(#[case] id: u64, #[case] word: u32, #[case] is_leak: bool) {
    let reply = Record { id, turn: 1, code_words_heard: vec![word], ..request(90, 5, &[1]) };
    let expected = if is_leak { "wrong answers: 1 of the replies held the code word of another request|" } else { "|" };
    assert_eq!(findings([32, 0], [20, 0], vec![reply]), expected);
}

#[test]
fn a_failed_probe_is_no_wrong_answer() {
    let mut records: Vec<_> = probes(RequestPhase::Measured, [9, 1]).collect();
    records[9] = failed(records[9].clone(), FailureClass::Cut);
    let metrics = analyze(json!({}), &records).metrics;
    assert_eq!([Metric::Probes, Metric::ProbeAccuracy].map(|it| metrics.number(it)), [Some(9.0), Some(1.0)]);
}
