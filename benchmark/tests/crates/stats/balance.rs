//! Counts that have to agree with each other.

use brixbench_model::{Evidence, Metric, Page, Record};
use brixbench_stats::assess::{ClientResults, assess};
use rstest::rstest;
use serde_json::{Value, json};

use super::support::{analyze, assert_contains};

/// Ten replies of five tokens, of which the first `changed` are changed.
fn replies(changed: u64, change: impl Fn(&mut Record)) -> Vec<Record> {
    let reply = |id: u64| {
        let mut record = Record {
            id,
            first_token_ns: Some(10_000_000),
            last_token_ns: Some(50_000_000),
            end_ns: 50_000_000,
            itl_us: vec![10_000; 4],
            input_tokens: 100,
            output_tokens: 5,
            requested_output_tokens: Some(5),
            cached_tokens: Some(100),
            ..Record::default()
        };
        (id < changed).then(|| change(&mut record));
        record
    };
    (0..10).map(reply).collect()
}

#[rstest]
#[case::a_few_are_short(3, "completed", json!({"ignore-eos": true}), 3)]
#[case::the_server_ignores_the_length(6, "stop", json!({"ignore-eos": true}), 0)]
#[case::the_context_was_full(3, "length", json!({"ignore-eos": true}), 0)]
#[case::no_length_was_forced(3, "stop", json!({"extra-body": {"ignore_eos": false}}), 0)]
#[case::a_stop_word_may_end_it(3, "stop", json!({"ignore-eos": true, "extra-body": {"stop": "."}}), 0)]
fn a_reply_that_ends_before_its_forced_length_was_cut(
    #[case] short: u64,
    #[case] reason: &str,
    #[case] options: Value,
    #[case] failed: u32,
) {
    let records = replies(short, |record| {
        (record.requested_output_tokens, record.finish_reason) = (Some(40), Some(reason.into()))
    });
    assert_eq!(analyze(json!({"options": options}), &records).metrics.number(Metric::Failed), Some(failed.into()));
}

#[rstest]
#[case::more_cached_than_sent(1, |it: &mut Record| it.cached_tokens = Some(101), "cached_token_share", "more cached tokens")]
#[case::more_events_than_tokens(10, |it: &mut Record| it.itl_us = vec![4000; 10], "median_itl_ms", "ITL is left out")]
fn what_cannot_be_true_has_no_value(
    #[case] changed: u64,
    #[case] change: fn(&mut Record),
    #[case] metric: &str,
    #[case] warning: &str,
) {
    let metrics = analyze(json!({}), &replies(changed, change)).metrics;
    assert_eq!(metrics.named(metric), None);
    assert_contains(&brixbench_model::joined(&metrics.findings().warnings, "; "), warning);
}

#[test]
fn a_reply_that_came_in_one_event_has_no_tpot() {
    let records = replies(1, |record| (record.last_token_ns, record.itl_us) = (record.first_token_ns, Vec::new()));
    assert_eq!(analyze(json!({}), &records).metrics.named("mean_tpot_ms"), Some(10.0));
}

#[test]
fn transferred_tokens_in_the_replies_usage_are_no_cache_hits() {
    let server = |decode_s: f64, external_hits: u32| {
        let times = [("time_to_first_token", 0.05), ("request_decode_time", decode_s)]
            .map(|(name, sum)| format!("vllm:{name}_seconds_sum {sum}\nvllm:{name}_seconds_count 10\n"));
        let cache = format!(
            "vllm:prefix_cache_queries 1000\nvllm:prefix_cache_hits 0\nvllm:external_prefix_cache_hits {external_hits}"
        );
        let pages = [Page::parse("vllm:num_requests_running 0"), Page::parse(&(times.concat() + &cache))];
        json!({"name": "", "role": "engine", "pages": pages, "isTooLarge": false})
    };
    let engines = json!({
        "servers": [server(0.0, 0), server(0.4, 1000)], "tenancy": "exclusive", "areListed": false, "hasDoubles": false,
        "countedWarmups": 0,
    });
    let evidence: Evidence = serde_json::from_value(json!({"engines": engines})).unwrap();
    let client = ClientResults::Records(analyze(json!({}), &replies(0, |_| ())).into());
    assert_eq!(client.metrics().cached_share(), Some(1.0));
    assert_eq!(assess(&client, &evidence).metrics.number(Metric::CachedTokenShare), Some(0.0));
}
