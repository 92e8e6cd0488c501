//! Which part of a recording is sent, and how many times over.

use std::collections::BTreeSet;

use rstest::rstest;
use serde_json::json;

use crate::load::support::{assert_contains, check, file, said, send_rows};

const MS: i64 = 1_000_000;

/// A row each minute from 08:00 to 11:59 at UTC+1, and 100 more in the minute from 10:20.
fn morning(flags: &str) -> Result<String, String> {
    let row =
        |minute: u32, second: u32| format!("2025-03-02T{:02}:{:02}:{second:02}+01:00,4,2\n", minute / 60, minute % 60);
    let rows = (480..720).map(|minute| row(minute, 0)).chain((0..100).map(|count| row(620, count / 2)));
    let trace = file(".csv", format!("timestamp,input_length,output_length\n{}", String::from_iter(rows)));
    check(trace.path(), &format!("--dataset-name timed_trace {flags}"))
}

#[rstest]
#[case("", "340 of its 340 requests, over 14340.0 s, at a mean rate of 0.02371 a second and a peak of 3")]
#[case("--window 09:00..10:00", "60 of its 340 requests, over 3540.0 s")]
#[case("--window 2h..3h", "Window: from 2025-03-02 10:00:00 to 2025-03-02 11:00:00, at UTC+1")]
#[case("--window 3h..", "60 of its")]
#[case("--window peak:1m", "101 of its 340 requests, over 49.0 s")]
#[case("--window peak:15m", "115 of its")]
#[case("--window 09:00..10:00 --num-prompts 5", "5 of its 340 requests, over 240.0 s")]
#[case("--window 09:00..10:00 --duration 150", "3 of its 340 requests, over 120.0 s")]
#[case("--window 09:00..10:00 --time-scale 0.5", "60 of its 340 requests, over 1770.0 s")]
fn a_window_takes_its_rows(#[case] flags: &str, #[case] note: &str) {
    assert_contains(&morning(flags).unwrap(), note);
}

#[test]
fn an_empty_window_says_where_the_rows_are() {
    let error = morning("--window 13:00..14:00").unwrap_err();
    assert_contains(&error, "--window holds no row; they go from 2025-03-02 08:00:00 to 2025-03-02 11:59:00");
}

#[rstest]
fn the_scale_multiplies_the_arrivals_and_keeps_the_bursts(#[values(0.5, 1.0, 2.5)] scale: f64) {
    let times = (0..20).chain(400..420);
    let rows: Vec<_> = times.map(|ms| said(&format!("at {ms}"), json!({"timestamp": ms}))).collect();
    let (requests, run) = send_rows(&rows, &format!("--time-unit ms --traffic-scale {scale}"));
    assert!((requests.len() as f64 - 40.0 * scale).abs() <= 1.0, "{}", requests.len());
    let between = run.measured.iter().filter(|record| (20 * MS..380 * MS).contains(&record.scheduled_ns));
    assert!(between.count() <= 2);
    // A copy must not find its original in a cache.
    assert_eq!(requests.iter().map(|request| &request.text).collect::<BTreeSet<_>>().len(), requests.len());
}

#[test]
fn each_copy_of_a_session_is_whole_and_keeps_its_think_time() {
    let rows =
        [said("a", json!({"session_id": "s", "timestamp": 0})), said("b", json!({"session_id": "s", "delay": 30}))];
    let (requests, run) = send_rows(&rows, "--traffic-scale 3 --session-header x-key");
    assert_eq!((requests.len(), requests.iter().map(|it| it.header("x-key")).collect::<BTreeSet<_>>().len()), (6, 3));
    for [first, second] in run.measured.as_chunks().0 {
        assert_eq!((first.turn, second.turn, second.scheduled_ns), (0, 1, first.end_ns + 30 * MS));
    }
}
