//! The damage of an event, from records that are made to have a known one.

use std::ops::Range;

use brixbench_model::{CaseResult, Evidence, FailureClass, Metric, Metrics, Outcome, Record, Status};
use brixbench_stats::assess::{ClientResults, assess};
use brixbench_stats::verdict::defaults::default_gates;
use brixbench_stats::verdict::{Arm, Comparison};
use rstest::rstest;
use serde_json::{Value, json};

use super::support::{MS, analyze, assert_contains, failed, request};

/// Assesses 200 s of 10 requests a second, with a kill at each of `events_s`. `change` gets each request's time.
fn drill(events_s: &[f64], options: Value, change: impl Fn(f64, Record) -> Record) -> Metrics {
    let usual = |index: i64| Record { cached_tokens: Some(80), ..request(100 * index, 40 + index * 7 % 20, &[10; 4]) };
    let records: Vec<_> = (0..2000).map(|index| change(index as f64 / 10.0, usual(index))).collect();
    let event = |at_s: &f64| {
        json!({
            "kind": "kill", "target": "decode", "of_processes": false, "planned_s": at_s, "at_s": at_s, "ended_s": at_s + 20.0,
            "replicas": 2, "hit": [{"name": "decode-0", "at_s": at_s, "was_serving": true}], "started": [],
        })
    };
    let evidence: Evidence =
        serde_json::from_value(json!({"events": Vec::from_iter(events_s.iter().map(event))})).unwrap();
    assess(&ClientResults::Records(analyze(json!({"options": options}), &records).into()), &evidence).metrics
}

fn refused(record: Record) -> Record {
    let (first_chunk_ns, first_token_ns, first_answer_ns, last_token_ns) = (None, None, None, None);
    let bare = Record { first_chunk_ns, first_token_ns, first_answer_ns, last_token_ns, itl_us: Vec::new(), ..record };
    failed(Record { output_tokens: 0, ..bare }, FailureClass::Connect)
}

fn slow(record: Record) -> Record {
    Record { cached_tokens: record.cached_tokens, ..request(record.sent_ns / MS, 900, &[10; 4]) }
}

fn during(spans: &[Range<f64>], harm: fn(Record) -> Record) -> impl Fn(f64, Record) -> Record {
    move |time_s, record| if spans.iter().any(|span| span.contains(&time_s)) { harm(record) } else { record }
}

#[rstest]
#[case::no_harm(&[], Some(0.0))]
#[case::one_episode(&[50.0..88.05], Some(38.0))]
#[case::a_relapse(&[50.0..60.0, 120.0..130.05], Some(80.0))]
#[case::a_hiccup_long_after(&[50.0..60.05, 150.0..150.5], Some(10.0))]
#[case::never(&[50.0..200.0], None)]
#[case::too_briefly_to_tell(&[50.0..199.5], None)]
fn latency_has_recovered_once_it_stays_at_its_earlier_level(
    #[case] spans: &[Range<f64>],
    #[case] expected: Option<f64>,
) {
    let metrics = drill(&[50.0], json!({}), during(spans, slow));
    assert_eq!((metrics.number(Metric::RecoveryS), metrics.failures()), (expected, Vec::new()));
    assert_eq!(metrics.number(Metric::WorstTtftMs) == Some(900.0), !spans.is_empty());
}

#[test]
fn latency_within_the_slo_is_no_harm() {
    let metrics =
        drill(&[50.0], json!({"goodput": [{"metric": "ttft", "ms": 1000}]}), during(&[50.0..200.0, 0.0..0.0], slow));
    assert_eq!(metrics.number(Metric::RecoveryS), Some(0.0));
}

#[test]
fn losses_are_split_by_how_they_failed_and_said_in_a_sentence() {
    let metrics = drill(&[50.0], json!({}), |time_s, record| match time_s {
        50.0..50.25 => failed(record, FailureClass::Cut),
        50.25..50.35 => failed(record, FailureClass::Timeout),
        50.35..51.35 => refused(record),
        51.35..88.05 => slow(record),

        _ => record,
    });
    let counts = [Metric::RequestsLost, Metric::RequestsCut, Metric::RequestsStalled, Metric::RequestsRefused];
    assert_eq!(counts.map(|count| metrics.number(count).unwrap()), [14.0, 3.0, 1.0, 10.0]);
    assert_eq!(
        metrics.events.unwrap()[0].to_string(),
        "Killing one of 2 decode pods lost 14 of 2,000 requests, and the service recovered in 38 s."
    );
}

#[test]
fn a_cold_cache_is_followed_until_it_is_warm() {
    let metrics =
        drill(&[50.0], json!({}), during(&[50.0..57.05, 0.0..5.0], |it| Record { cached_tokens: Some(0), ..it }));
    assert_eq!([Metric::CacheRecoveryS, Metric::RecoveryS].map(|it| metrics.number(it)), [Some(7.0), Some(0.0)]);
}

#[test]
fn a_tenth_of_the_requests_failing_for_good_is_no_recovery() {
    let metrics =
        drill(&[50.0], json!({}), |time_s, it| if time_s >= 50.0 && time_s % 1.0 == 0.0 { refused(it) } else { it });
    assert_eq!([Metric::RequestsLost, Metric::RecoveryS].map(|it| metrics.number(it)), [Some(150.0), None]);
}

/// The replicas have settled at 70 s.
#[rstest]
#[case::a_second_try(75.0, [22.0, 25.0])]
#[case::a_slow_probe(99.0, [22.0, 49.0])]
#[case::too_late(101.0, [21.0, 2.0])]
fn a_failure_is_the_events_while_a_router_may_still_try_the_dead_replica(
    #[case] at_s: f64,
    #[case] expected: [f64; 2],
) {
    let metrics = drill(&[50.0], json!({}), during(&[50.0..52.05, at_s..at_s + 0.05], refused));
    assert_eq!([Metric::RequestsLost, Metric::RecoveryS].map(|it| metrics.number(it).unwrap()), expected);
}

#[test]
fn a_lone_failure_long_after_is_not_the_events() {
    let metrics = drill(&[50.0], json!({}), during(&[50.0..52.05, 150.0..150.05], refused));
    assert_eq!([Metric::RequestsLost, Metric::RecoveryS].map(|it| metrics.number(it).unwrap()), [21.0, 2.0]);
    let strict = drill(&[50.0], json!({"max-error-rate": 0}), during(&[50.0..52.05, 150.0..150.05], refused));
    assert_contains(&strict.failures().concat(), "outside the aftermath of the events, 1 of 1979 requests failed");
}

#[test]
fn each_event_has_its_own_losses_and_one_that_runs_into_the_next_recovers_with_it() {
    let metrics = drill(&[50.0, 100.0, 110.0], json!({}), during(&[50.0..51.05, 100.0..115.05], refused));
    let damages = metrics.events.iter().flatten().map(|event| event.damage.unwrap());
    let found: Vec<_> = damages.map(|it| (it.requests_lost, it.recovery_s.unwrap())).collect();
    assert_eq!(found, [(11, 1.0), (100, 15.0), (51, 5.0)]);
}

#[rstest]
#[case::equal(52.0, 52.0, Outcome::Pass)]
#[case::both_without_loss(0.0, 0.0, Outcome::Pass)]
#[case::new_losses(0.0, 53.0, Outcome::Regression)]
#[case::fewer_losses(53.0, 0.0, Outcome::Pass)]
#[case::no_recovery(52.0, 200.0, Outcome::Regression)]
fn the_default_gate_of_drills_judges_losses_and_recovery(
    #[case] old_s: f64,
    #[case] new_s: f64,
    #[case] outcome: Outcome,
) {
    let arm = |until_s: f64| {
        let metrics = drill(&[50.0], json!({}), during(&[50.0..until_s, 0.0..0.0], refused));
        Arm { name: "arm".into(), runs: vec![CaseResult { status: Status::Passed, metrics, ..Default::default() }; 5] }
    };
    let (old, new) = (arm(old_s), arm(new_s));
    let gates = default_gates(&[&old.runs[0], &new.runs[0]], 5.0).unwrap();
    let verdict = Comparison::new("drills", old, new, gates).judge();
    let judged: Vec<_> = verdict.metrics.iter().map(|metric| metric.metric.as_str()).collect();
    assert_eq!(judged[4..], ["requests_lost", "recovery_s"]);
    assert_eq!(verdict.outcome, outcome, "{}", verdict.reason);
}
