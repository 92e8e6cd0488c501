use brixbench_model::Progress;
use rstest::rstest;
use serde_json::{Value, json};

#[rstest]
#[case::by_count(json!({"planned": 400, "outputTokens": 5000, "p99TtftMs": 81.6}), "10.0 req/s, 500 tok/s, p99 TTFT 82 ms, 3 in flight, 0 failed, 30 s left")]
#[case::by_the_clock(json!({"planned": 400, "durationS": 610}), "10.0 req/s, 3 in flight, 0 failed, 10 min left")]
#[case::done(json!({"planned": 100}), "10.0 req/s, 3 in flight, 0 failed")]
fn the_live_line(#[case] mut fields: Value, #[case] line: &str) {
    for (key, value) in [("finished", 100), ("failed", 0), ("inFlight", 3), ("elapsedS", 10), ("outputTokens", 0)] {
        fields.as_object_mut().unwrap().entry(key).or_insert(value.into());
    }
    assert_eq!(serde_json::from_value::<Progress>(fields).unwrap().to_string(), line);
}
