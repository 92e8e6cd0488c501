use brixbench_model::LoadOptions;
use brixbench_model::agent::{Status, options_of};
use clap::Parser;
use rstest::rstest;
use serde_json::json;

#[rstest]
#[case("--request-rate 8 --multi-turn", None)]
#[case("--rate-schedule 0:1,9:2", Some("rate-schedule"))]
#[case("--connection-per-request", Some("connection-per-request"))]
fn a_client_of_the_first_release_is_not_given_what_it_would_ignore(#[case] flags: &str, #[case] lacked: Option<&str>) {
    let first_release = json!({
        "version": "0.1.0", "now": "2026-01-01T00:00:00Z", "state": "Idle", "notes": [], "records_bytes": 0,
        "progress": {"finished": 0, "failed": 0, "inFlight": 0, "elapsedS": 0.0},
    });
    let mut status: Status = serde_json::from_value(first_release).unwrap();
    let options = LoadOptions::parse_from(["load"].into_iter().chain(flags.split(' ')));
    assert_eq!(status.lacks(&options).as_deref(), lacked);
    status.options = options_of(&LoadOptions::default()).into_keys().collect();
    assert_eq!(status.lacks(&options), None);
}
