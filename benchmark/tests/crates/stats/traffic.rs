//! Figures by class, by session and by turn.

use brixbench_model::{FailureClass, Record};
use rstest::rstest;
use serde_json::{Value, json};

use crate::stats::support::{analyze, assert_near, comparison, failed, request};
use crate::support::Merge;

fn of_class(class: &str, record: Record) -> Record {
    Record { class: Some(class.into()), ..record }
}

fn classes(chat: Value, batch: Value) -> Value {
    json!({"options": {"classes": [{"name": "chat", "options": chat}, {"name": "batch", "options": batch}]}})
}

/// Chat's last two requests are sent while batch has one in flight.
fn two_classes() -> Vec<Record> {
    let chat = [(0, 10), (1000, 20), (2100, 300), (2500, 500)].map(|(sent, ttft)| request(sent, ttft, &[5]));
    chat.into_iter()
        .map(|record| of_class("chat", record))
        .chain([of_class("batch", request(2000, 900, &[1100]))])
        .collect()
}

#[test]
fn each_class_has_its_own_figures_and_its_own_slo() {
    let limit = |ms| json!({"goodput": [{"metric": "ttft", "ms": ms}]});
    let analysis = analyze(classes(limit(100), limit(1000)), &two_classes());
    let figures = [
        ("completed", 5.0),
        ("slo_attainment", 0.6),
        ("classes.chat.completed", 4.0),
        ("classes.chat.median_ttft_ms", 160.0),
        ("classes.chat.slo_attainment", 0.5),
        ("classes.batch.median_itl_ms", 1100.0),
        ("classes.batch.slo_attainment", 1.0),
    ];
    for (key, expected) in figures {
        assert_near(analysis.metrics.named(key), expected, 1e-9);
    }
    assert_eq!(analysis.timeslices.classes[1].timeslices[0].start_s, 2.0);

    let beside = &analysis.metrics.classes[0].1.beside.as_ref().unwrap()[0];
    assert_eq!(
        (&*beside.class, beside.quiet.median_ttft_ms, beside.busy.median_ttft_ms),
        ("batch", Some(15.0), Some(400.0))
    );
}

#[test]
fn each_class_has_its_own_error_budget() {
    let mut records = two_classes();
    records.push(of_class("batch", failed(request(10, 10, &[]), FailureClass::Http)));
    let reasons = |chat, batch| {
        let header = classes(json!({"max-error-rate": chat}), json!({"max-error-rate": batch}));
        Vec::from_iter(analyze(header, &records).metrics.findings().invalid.iter().map(ToString::to_string))
    };
    assert_eq!(reasons(0.0, 0.5), [""; 0]);
    assert_eq!(
        reasons(1.0, 0.3),
        ["class batch: 1 of 2 requests failed (50.0%), over the budget of 30%; most often: engine died"]
    );
}

#[test]
fn a_class_that_sent_nothing_is_invalid() {
    let analysis = analyze(classes(json!({}), json!({})), &two_classes()[..4]);
    assert_eq!(json!(analysis.metrics)["invalid_reasons"], json!(["class batch: no request was measured"]));
}

#[test]
fn sessions_have_figures_by_turn_and_by_session() {
    let turn = |id, chain, turn, sent, ttft| Record {
        id,
        chain: Some(chain),
        turn,
        session: Some(format!("s{id}")),
        session_requests: Some(3),
        hashed_tokens: Some(80),
        ideal_cached_tokens: Some(60 * turn),
        cached_tokens: Some(50 * turn),
        ..request(sent, ttft, &[10])
    };
    let records = [turn(0, 0, 0, 0, 100), turn(0, 1, 0, 200, 30), turn(0, 0, 1, 500, 20), turn(1, 0, 0, 50, 200)];
    let analysis = analyze(json!({}), &records);
    let file = tempfile::NamedTempFile::new().unwrap();
    analysis.write_results(file.path()).unwrap();
    let result: Value = serde_json::from_slice(&std::fs::read(file.path()).unwrap()).unwrap();
    let keys = ["sessions", "sessions_completed", "median_session_ms", "ideal_cached_token_share"];
    assert_eq!(json!(keys.map(|key| &result[key])), json!([2, 1, 530.0, 0.1875]));

    let table = |name: &str, keys: [&str; 4]| -> Value {
        result[name].as_array().unwrap().iter().map(|row| json!(keys.map(|key| &row[key]))).collect()
    };
    assert_eq!(
        table("by_turn", ["of_children", "first_turn", "median_ttft_ms", "cached_token_share"]),
        json!([[false, 0, 150.0, 0.0], [false, 1, 20.0, 0.5], [true, 0, 30.0, 0.0]])
    );
    assert_eq!(
        table("by_session", ["name", "chains", "completed", "session_ms"]),
        json!([["s0", 2, 3, 530.0], ["s1", 1, 1, null]])
    );
}

#[rstest]
#[case::another_mix(json!({"completed": 90, "total_input_tokens": 900}), &[])]
#[case::other_lengths(json!({"completed": 10, "total_input_tokens": 200}), &["lengths.classes.batch.input"])]
fn arms_are_held_to_each_classs_lengths(#[case] batch: Value, #[case] barring: &[&str]) {
    let mut comparison = comparison("median_ttft_ms", &[1.0], &[1.0]);
    let usual = json!({"completed": 10, "total_input_tokens": 100});
    for (arm, batch) in [(&mut comparison.baseline, usual), (&mut comparison.candidate, batch)] {
        let tokens = &batch["total_input_tokens"];
        arm.runs[0].metrics.merge(json!({"completed": 100, "total_input_tokens": tokens, "classes": {"batch": batch}}));
    }
    let differences = comparison.judge().differences;
    assert_eq!(differences.iter().filter(|it| it.invalidates).map(|it| &it.aspect).collect::<Vec<_>>(), barring);
}
