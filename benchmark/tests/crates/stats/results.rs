use std::fs;

use brixbench_model::{FailureClass, Metric, Record, RequestPhase, Warning, joined};
use brixbench_stats::{AnalyzeOptions, Columns};
use brixbench_store::files;
use rstest::rstest;
use serde_json::{Value, json};

use crate::stats::support::{MS, analyze, assert_contains, assert_near, failed, header, request, write_records};

const SIMULATION: &str = r#"{"speedup": 10.0, "requests": 1, "originalRequests": 9}"#;

fn simulation() -> Value {
    serde_json::from_str(SIMULATION).unwrap()
}

fn steady(count: i64) -> Vec<Record> {
    (0..count).map(|n| Record { id: n as u64, ..request(n * 100, 50, &[10, 10]) }).collect()
}

#[rstest]
#[case::several_tokens_a_chunk(
    vec![Record { output_tokens: 9, ..request(0, 10, &[40, 40]) }],
    json!({"mean_itl_ms": 40.0, "mean_tpot_ms": 10.0, "tokens_per_chunk": 3.0}),
    "a chunk holds 3.0 tokens"
)]
#[case::a_bundled_first_chunk_that_the_server_counts(
    vec![Record { output_tokens: 40, first_chunk_tokens: Some(20), ..request(0, 50, &[200]) }],
    json!({"mean_tpot_ms": 10.0}),
    "so ITL is the time between chunks"
)]
#[case::one_that_it_does_not(
    vec![Record { output_tokens: 40, ..request(0, 50, &[195]) }],
    json!({"mean_tpot_ms": 5.0}),
    "TPOT is understated by up to 48.7%"
)]
#[case::a_total_in_every_chunk_is_no_running_count(
    vec![Record { first_chunk_tokens: Some(3), ..request(0, 50, &[10, 10]) }],
    json!({"mean_tpot_ms": 10.0}),
    ""
)]
#[case::hidden_reasoning(
    vec![Record { output_tokens: 25, hidden_tokens: Some(20), ..request(0, 450, &[20; 4]) }],
    json!({"mean_tpot_ms": 20.0, "tokens_per_chunk": 1.0, "total_output_tokens": 25}),
    "20 tokens of reasoning"
)]
#[case::buffered(
    vec![request(0, 600, &[0; 29])],
    json!({"mean_e2el_ms": 600.0, "mean_tpot_ms": null, "median_itl_ms": null, "requests_buffered": 1}),
    "TPOT and ITL are left out"
)]
#[case::some_buffered(
    vec![request(0, 600, &[0; 9]), request(0, 60, &[9; 9]), request(0, 60, &[9; 9])],
    json!({"mean_tpot_ms": 6.0}),
    "TPOT and ITL are too low"
)]
#[case::shorter_than_forced(
    vec![Record { requested_output_tokens: Some(12), ..request(0, 10, &[5, 5]) }],
    json!({"output_length_drift": -0.75}),
    "the server ignores `ignore_eos`"
)]
#[case::longer_than_allowed(
    vec![Record { requested_output_tokens: Some(1), ..request(0, 10, &[5, 5]) }],
    json!({"output_length_drift": 2.0}),
    "the server ignores the limit"
)]
#[case::one_token(vec![request(0, 10, &[])], json!({"mean_ttft_ms": 10.0, "mean_tpot_ms": null, "p99_itl_ms": null}), "")]
#[case::an_early_role(
    vec![Record { first_chunk_ns: Some(5 * MS), ..request(0, 200, &[]) }],
    json!({"mean_ttft_ms": 200.0, "mean_first_chunk_ms": 5.0}),
    ""
)]
#[case::reasoning(
    vec![Record { first_answer_ns: Some(500 * MS), ..request(0, 50, &[450]) }, Record { first_answer_ns: None, ..request(0, 50, &[1]) }],
    json!({"mean_ttft_ms": 50.0, "mean_first_answer_ms": 500.0}),
    ""
)]
#[case::drift(vec![Record { input_tokens: 130, ..request(0, 10, &[]) }], json!({"input_length_drift": 0.3}), "drift by +30.0%")]
#[case::no_usage(
    vec![Record { tokens_estimated: true, ..request(0, 10, &[]) }],
    json!({"requests_with_estimated_tokens": 1, "input_length_drift": null, "total_cached_tokens": null}),
    "are estimates"
)]
#[case::cached(
    vec![Record { cached_tokens: Some(80), ..request(0, 10, &[]) }, request(0, 10, &[])],
    json!({"total_cached_tokens": 80, "cached_token_share": 0.4}),
    ""
)]
#[case::one_after_another(
    vec![request(0, 100, &[]), request(200, 100, &[]), request(300, 200, &[])],
    json!({"max_concurrent_requests": 1, "duration": 0.5, "request_throughput": 6.0, "offered_request_rate": null}),
    ""
)]
#[case::warm_up(
    vec![Record { phase: RequestPhase::Warmup, ..request(-9000, 5000, &[]) }, request(0, 500, &[])],
    json!({"completed": 1, "mean_ttft_ms": 500.0, "duration": 0.5}),
    ""
)]
fn figures(#[case] records: Vec<Record>, #[case] expected: Value, #[case] warning: &str) {
    let analysis = analyze(json!({}), &records);
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&analysis.metrics.to_json()[key], value, "{key}");
    }
    assert_eq!(
        (analysis.metrics.findings().invalid.len(), analysis.metrics.findings().warnings.len()),
        (0, usize::from(!warning.is_empty()))
    );
    assert_contains(&joined(&analysis.metrics.findings().warnings, ""), warning);
}

#[test]
fn waiting_for_the_cap_shows_in_latency_from_the_schedule() {
    // Ten a second are offered to one slot, which serves two a second.
    let queued = |n: i64| Record { scheduled_ns: (n + 1) * 100 * MS, ..request(100 + n * 500, 500, &[]) };
    let options =
        json!({"request-rate": "10", "goodput": [{"metric": "e2el", "ms": 1000.0}], "metric-percentiles": [100.0]});
    let analysis = analyze(json!({"options": options}), &(0..8).map(queued).collect::<Vec<_>>());
    for (key, expected) in [
        ("p100_e2el_ms", 500.0),
        ("p100_e2el_from_schedule_ms", 3300.0),
        ("offered_request_rate", 10.0),
        ("achieved_request_rate", 8.0 / 3.6),
        ("request_goodput", 8.0 / 4.1),
        ("request_goodput_from_schedule", 2.0 / 4.1),
        ("slo_attainment", 0.25),
    ] {
        assert_near(analysis.metrics.to_json()[key].as_f64(), expected, 1e-9);
    }
    assert_contains(&joined(&analysis.metrics.findings().warnings, ""), "only 2.22 of the 10.00 requests/s");
    assert!(analysis.metrics.findings().invalid.is_empty());
}

fn with_first(count: usize, change: impl Fn(Record) -> Record) -> Vec<Record> {
    steady(100).into_iter().enumerate().map(|(at, record)| if at < count { change(record) } else { record }).collect()
}

fn lagging(record: Record) -> Record {
    Record { lag_ns: 200 * MS, ..record }
}

#[rstest]
#[case(json!({}), with_first(1, |r| failed(r, FailureClass::Http)), "")]
#[case(json!({}), with_first(2, |r| failed(r, FailureClass::Http)), "2 of 100 requests failed (2.0%), over the budget of 1%; most often: engine died")]
#[case(json!({"options": {"max-error-rate": 0.02}}), with_first(2, |r| failed(r, FailureClass::Http)), "")]
#[case(json!({"options": {"max-error-rate": 1.0}}), with_first(100, |r| failed(r, FailureClass::Http)), "all 100 requests failed")]
#[case(json!({}), with_first(2, |r| Record { first_token_ns: None, last_token_ns: None, ..r }), "no token arrived")]
#[case(json!({}), Vec::new(), "no request was measured")]
#[case(json!({"planned": 10}), steady(5), "partial: 5 of 10 requests")]
#[case(json!({}), with_first(3, lagging), "client-limited: the client's own p99 lag of 200 ms")]
#[case(json!({}), vec![lagging(request(0, 3000, &[]))], "")]
#[case(json!({"simulation": simulation()}), with_first(3, lagging), "")]
#[case(json!({}), with_first(1, |r| failed(r, FailureClass::Client)), "client-limited: 1 requests failed")]
fn validity(#[case] header: Value, #[case] records: Vec<Record>, #[case] reason: &str) {
    let analysis = analyze(header, &records);
    assert_eq!(
        analysis.metrics.findings().invalid.len(),
        usize::from(!reason.is_empty()),
        "{:?}",
        analysis.metrics.findings().invalid
    );
    assert_contains(&joined(&analysis.metrics.findings().invalid, ""), reason);
    assert_eq!(
        analysis.metrics.to_json()["invalid_reasons"],
        analysis.metrics.findings().invalid.iter().map(ToString::to_string).collect::<Value>()
    );
}

#[test]
fn failures_give_nulls_and_are_counted_by_class() {
    let records =
        [FailureClass::Cut, FailureClass::Http, FailureClass::Http].map(|class| failed(request(0, 1, &[1]), class));
    let metrics = analyze(json!({}), &records).metrics;
    assert_eq!(metrics.to_json()["errors_by_class"], json!({"http": 2, "cut": 1}));
    assert_eq!(metrics.to_json()["error_messages"][0], json!({"class": "http", "message": "engine died", "count": 2}));
    assert_eq!(
        (&metrics.to_json()["median_ttft_ms"], &metrics.to_json()["total_output_tokens"]),
        (&Value::Null, &json!(0))
    );
}

#[test]
fn the_peak_second_counts_from_the_first_success() {
    let records = [failed(request(0, 1, &[]), FailureClass::Http), request(500, 400, &[100, 100, 100, 800])];
    assert_eq!(analyze(json!({}), &records).metrics.to_json()["max_output_tokens_per_s"], 4.0);
}

#[test]
fn a_cut_file_is_reported_and_the_rest_used() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write_records(file.path(), &header(json!({})), &steady(12));
    let written = std::fs::File::options().write(true).open(file.path()).unwrap();
    written.set_len(written.metadata().unwrap().len() - 100).unwrap();
    let analysis = brixbench_stats::analyze(file.path(), &AnalyzeOptions::default()).unwrap();
    assert_eq!(
        (&analysis.metrics.to_json()["completed"], &analysis.metrics.to_json()["partial"]),
        (&json!(8), &json!(true))
    );
    assert_contains(&analysis.metrics.findings().invalid[0].to_string(), "is cut short after byte");
}

#[rstest]
#[case(Record { end_ns: i64::MAX, ..request(0, 1, &[]) }, "over 100 days")]
#[case(Record { first_token_ns: Some(i64::MIN), ..request(0, 1, &[]) }, "run backwards")]
fn impossible_times_are_refused(#[case] record: Record, #[case] cause: &str) {
    assert_contains(&Columns::from_records([record]).unwrap_err().to_string(), cause);
}

#[test]
fn every_number_is_in_the_table_of_metrics() {
    let options =
        json!({"request-rate": "5", "percentile-metrics": ["client_queue_time", "e2el_including_client_queue"]});
    let record = Record { first_chunk_ns: None, first_answer_ns: None, ..request(1, 1, &[1]) };
    let metrics = analyze(json!({"options": options}), &[record]).metrics.to_json();
    let unknown =
        metrics.iter().filter(|(key, value)| (value.is_number() || value.is_null()) && key.parse::<Metric>().is_err());
    let settings = [
        "label",
        "model_id",
        "tokenizer_id",
        "num_prompts",
        "request_rate",
        "burstiness",
        "max_concurrency",
        "rtfx",
        "format_version",
        "simulation",
    ];
    assert_eq!(unknown.map(|(key, _)| key).collect::<Vec<_>>(), settings);
}

#[test]
fn a_detailed_simulated_result() {
    let options =
        json!({"model": "m", "save-detailed": true, "metadata": ["gpu=H100", "completed=99"], "request-rate": "10"});
    let mut records = steady(3);
    records[0].text = Some("中\n".into());
    records[0].headers = vec![("target-pod".into(), "a".into())];
    records[1] = failed(records[1].clone(), FailureClass::Cut);
    records.reverse();
    let analysis = analyze(json!({"options": options, "simulation": simulation()}), &records);
    assert_eq!(analysis.header_counts["target-pod"]["a"], 1);

    let dir = tempfile::tempdir().unwrap();
    analysis.write(dir.path()).unwrap();
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    insta::assert_snapshot!(format!(
        "{}\n{}",
        brixbench_client::summary(&analysis.metrics),
        read(files::BENCH_RESULTS)
    ));
    assert_contains(&read(files::TIMESLICES_JSON), r#""simulated": true"#);
    assert_contains(&read(files::TIMESLICES_CSV), "\n0,true,");

    let again = brixbench_stats::analyze(&dir.path().join(files::BENCH_RESULTS), &AnalyzeOptions::default()).unwrap();
    assert_eq!((json!(again.metrics), again.timeslices.simulated), (json!(analysis.metrics), true));
}

#[test]
fn appended_results_take_a_line_each() {
    let analysis = analyze(json!({"options": {"append-result": true}}), &steady(2));
    let file = tempfile::NamedTempFile::new().unwrap();
    (0..2).for_each(|_| analysis.write_results(file.path()).unwrap());
    let text = fs::read_to_string(file.path()).unwrap();
    let completed: Vec<_> =
        text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["completed"].clone()).collect();
    assert_eq!(completed, [2, 2]);
}

#[rstest]
#[case::as_dynamo_sends_them(44, &[0, 0, 0, 3, 6, 6, 6], json!({"quick-ack": false}), true)]
#[case::already_acknowledged_at_once(44, &[0, 0, 0, 3, 6, 6, 6], json!({}), false)]
#[case::an_honest_40_ms(44, &[6, 6, 6, 6], json!({"quick-ack": false}), false)]
#[case::too_early_for_the_delay(20, &[0, 6, 6, 6], json!({"quick-ack": false}), false)]
#[case::two_tokens_after_a_long_prefill(900, &[0, 6, 6, 6], json!({"quick-ack": false}), false)]
#[case::always_in_pairs(44, &[0, 6, 0, 6, 0, 6], json!({"quick-ack": false}), false)]
#[case::buffered_whole(44, &[0, 0, 0, 0], json!({"quick-ack": false}), false)]
fn first_tokens_held_for_a_delayed_ack_are_warned_of(
    #[case] ttft: i64,
    #[case] gaps: &[u32],
    #[case] options: Value,
    #[case] is_warned: bool,
) {
    let records: Vec<_> = (0..10).map(|n| request(n * 1000, ttft, gaps)).collect();
    let warnings = joined(&analyze(json!({"options": options}), &records).metrics.findings().warnings, "");
    assert_eq!(
        warnings.contains("first tokens of 10 requests") && warnings.contains("`quick-ack`"),
        is_warned,
        "{warnings}"
    );
}

#[rstest]
#[case::a_chat_template(json!({"backend": "openai-chat"}), 130, "")]
#[case::more_than_a_template(json!({"backend": "openai-chat"}), 230, "drift by +130.0%")]
#[case::a_prompt_that_was_cut(json!({"backend": "openai-chat"}), 70, "drift by -30.0%")]
#[case::a_reply_that_may_end_early(json!({"dataset-name": "sharegpt"}), 100, "")]
fn what_is_to_be_expected_is_not_warned_of(#[case] options: Value, #[case] input_tokens: u32, #[case] warning: &str) {
    let requested_output_tokens = options.get("dataset-name").map(|_| 50);
    let record = Record { input_tokens, requested_output_tokens, ..request(0, 10, &[]) };
    let warnings = joined(&analyze(json!({"options": options}), &[record]).metrics.findings().warnings, "");
    assert!(warnings.contains(warning) && warnings.is_empty() == warning.is_empty(), "{warnings}");
}

#[rstest]
#[case("tpot", Value::Null)]
#[case("e2el", json!(1.0))]
fn a_buffered_stream_meets_no_limit_on_its_pace(#[case] metric: &str, #[case] attainment: Value) {
    let options = json!({"goodput": [{"metric": metric, "ms": 700.0}]});
    assert_eq!(
        analyze(json!({"options": options}), &[request(0, 600, &[0; 29])]).metrics.to_json()["slo_attainment"],
        attainment
    );
}

#[test]
fn a_cap_that_held_a_burst_back_is_named_although_the_rate_was_reached() {
    let mut records = steady(20);
    for record in &mut records[5..9] {
        record.scheduled_ns = 400 * MS;
    }
    let analysis = analyze(json!({"options": {"request-rate": "10", "max-concurrency": 1}}), &records);
    assert_eq!(analysis.metrics.findings().warnings, [Warning::HeldByCap { requests: 4.0 }]);
}

#[test]
fn a_load_that_outlasts_its_slices_keeps_its_figures() {
    let options = json!({"slice-duration": 0.001});
    let analysis = analyze(json!({"options": options}), &[request(0, 500_001, &[])]);
    assert_eq!(analysis.metrics.findings().warnings, [Warning::WiderSlices { seconds: 0.002 }]);
}

/// Each thread reads a part of the file, and damage in an early part must cost the later ones too.
#[rstest::rstest]
fn the_figures_do_not_depend_on_the_number_of_threads(#[values(None, Some(2), Some(7))] damaged_batch: Option<usize>) {
    let (file, mut records) = (tempfile::NamedTempFile::new().unwrap(), steady(40));
    for (number, record) in records.iter_mut().enumerate() {
        record.headers = vec![("target-pod".into(), format!("pod-{}", number % 3))];
        (record.prompt_key, record.shared_key, record.shared_tokens) = (Some(number as u64 + 1), Some(0), Some(50));
        if number % 7 == 6 {
            *record = failed(record.clone(), FailureClass::Server);
        }
    }
    write_records(file.path(), &header(json!({})), &records);
    let mut bytes = std::fs::read(file.path()).unwrap();
    let phases: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&b"measured".repeat(4))).collect();
    if let Some(batch) = damaged_batch {
        bytes[phases[batch]] = b'x';
    }
    std::fs::write(file.path(), bytes).unwrap();
    let [one, several] = [1, 4].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let analysis = pool.install(|| brixbench_stats::analyze(file.path(), &AnalyzeOptions::default())).unwrap();
        (analysis.metrics, analysis.header_counts, analysis.timeslices)
    });
    assert_eq!(one.2.overall.request_count, damaged_batch.map_or(40, |batch| 4 * batch));
    assert_eq!(one, several);
}

#[rstest]
#[case::growing(|n| 50 + 10 * n, "10", true)]
#[case::settled(|n: i64| 50 + 10 * n.min(20), "10", false)]
#[case::one_slow_spell(|n| if n > 80 { 900 } else { 50 }, "10", false)]
#[case::too_slowly_to_matter(|n| 50 + n, "10", false)]
#[case::all_sent_at_once(|n| 50 + 10 * n, "inf", false)]
fn a_queue_that_keeps_growing_is_warned_of(#[case] ttft: fn(i64) -> i64, #[case] rate: &str, #[case] is_warned: bool) {
    let records: Vec<_> = (0..100).map(|n| request(n * 100, ttft(n), &[5])).collect();
    let warnings =
        joined(&analyze(json!({"options": {"request-rate": rate}}), &records).metrics.findings().warnings, "");
    assert_eq!(warnings.contains("the queue kept growing, by 100 ms for each second"), is_warned, "{warnings}");
}
