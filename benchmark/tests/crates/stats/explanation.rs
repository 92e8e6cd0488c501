use brixbench_model::{CaseResult, Explanation, Verdict};
use rstest::rstest;
use serde_json::{Value, json};

use super::support::{assert_near, comparison};
use crate::support::Merge;

/// Three pairs whose figures are `old` and `new`, each pair 1% slower than the last.
fn verdict(old: Value, new: Value, settings: &[(&str, &str, &str)]) -> Verdict {
    let mut comparison = comparison("median_ttft_ms", &[1.0; 3], &[1.0; 3]);
    for (arm, figures, is_new) in [(&mut comparison.baseline, old, false), (&mut comparison.candidate, new, true)] {
        for (pair, CaseResult { metrics, provenance, .. }) in arm.runs.iter_mut().enumerate() {
            for (key, value) in figures.as_object().unwrap() {
                let value = value.get(pair).unwrap_or(value);
                match (key.as_str(), value.as_f64()) {
                    ("pods", _) => provenance.requests_per_pod = serde_json::from_value(value.clone()).unwrap(),
                    (_, Some(ms)) if key.ends_with("_ms") => {
                        metrics.merge(json!({key: ms * (1.0 + pair as f64 / 100.0)}))
                    }
                    _ => metrics.merge(json!({key: value})),
                }
            }
            if figures.get("median_ttft_ms").is_none() {
                metrics.merge(json!({"median_ttft_ms": metrics.named("mean_ttft_ms")}));
            }
            provenance.setup = settings
                .iter()
                .map(|(key, old, new)| (key.to_string(), if is_new { new } else { old }.to_string()))
                .collect();
        }
    }
    comparison.judge()
}

fn vllm(ttft: f64, queue: f64, prefill: f64) -> Value {
    json!({"mean_ttft_ms": ttft, "server_mean_ttft_ms": queue + prefill, "server_mean_queue_ms": queue, "server_mean_prefill_ms": prefill})
}

fn with(mut figures: Value, more: Value) -> Value {
    figures.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    figures
}

fn cache(cached: f64, wrong_pod: Option<f64>) -> Value {
    json!({"cached_token_share": cached, "cache_miss_unavoidable_share": 0.16, "cache_miss_wrong_pod_share": wrong_pod})
}

#[rstest]
#[case::queue(
    vllm(100.0, 10.0, 80.0),
    vllm(118.0, 24.0, 83.0),
    "Mean TTFT rose 18%, or 18 ms: the time in the engines' queue rose by 14 ms."
)]
#[case::gateway(vllm(100.0, 10.0, 80.0), vllm(130.0, 10.0, 80.0), "Mean TTFT rose 30%: all of it outside the engines.")]
#[case::routing(
    with(vllm(100.0, 10.0, 80.0), cache(0.51, Some(0.33))),
    with(vllm(36.0, 2.0, 24.0), cache(0.82, Some(0.02))),
    "Mean TTFT fell 64%, or 65 ms: the time in prefill fell by 57 ms. The cause is the cache: its share of prompt tokens rose from 51% to 82%, \
     as misses from going to the wrong pod fell from 33% to 2%."
)]
#[case::eviction(
    with(vllm(100.0, 10.0, 80.0), cache(0.84, Some(0.0))),
    with(vllm(200.0, 10.0, 180.0), cache(0.5, Some(0.0))),
    "Mean TTFT rose 100%: all of it in prefill. The cause is the cache: its share of prompt tokens fell from 84% to 50%, \
     as misses on prefixes that a pod had seen but not kept rose from 0% to 34%."
)]
#[case::cache_without_pods_or_timings(
    with(json!({"mean_ttft_ms": 100}), cache(0.51, None)), with(json!({"mean_ttft_ms": 50}), cache(0.82, None)),
    "Mean TTFT fell 50%. The cause is the cache: its share of prompt tokens rose from 51% to 82%.",
)]
#[case::a_cache_that_went_the_other_way(
    with(vllm(100.0, 10.0, 80.0), cache(0.51, None)),
    with(vllm(150.0, 100.0, 40.0), cache(0.82, None)),
    "Mean TTFT rose 50%, or 50 ms: the time in the engines' queue rose by 91 ms."
)]
#[case::imbalance(
    with(vllm(100.0, 10.0, 80.0), json!({"pods": {"a": 5, "b": 5}})), with(vllm(150.0, 60.0, 80.0), json!({"pods": {"a": 9, "b": 1}})),
    "Mean TTFT rose 50%: all of it in the engines' queue. The busiest pod's share of the requests rose from 50% to 90%.",
)]
#[case::no_timings(
    json!({"mean_ttft_ms": 100}), json!({"mean_ttft_ms": 120}),
    "Mean TTFT rose 20%. The runs hold no timings from the engines, so nothing shows where the time went.",
)]
#[case::timings_of_one_arm(
    vllm(100.0, 10.0, 80.0), json!({"mean_ttft_ms": 120}),
    "Mean TTFT rose 20%. The runs hold no timings from the engines, so nothing shows where the time went.",
)]
#[case::prefill_alone(
    json!({"mean_ttft_ms": 100, "server_mean_prefill_ms": 50}), json!({"mean_ttft_ms": 200, "server_mean_prefill_ms": 55}),
    "Mean TTFT rose 100%. Most of it lies in time that the engines do not report, such as their queue.",
)]
#[case::pairs_that_disagree(
    vllm(100.0, 40.0, 40.0),
    json!({"mean_ttft_ms": 120, "server_mean_ttft_ms": 100, "server_mean_queue_ms": [80, 20, 60], "server_mean_prefill_ms": [20, 80, 40]}),
    "Mean TTFT rose 20%. The pairs disagree on where the time went, so no cause is named.",
)]
#[case::a_median_alone(
    with(vllm(100.0, 10.0, 80.0), json!({"median_ttft_ms": 50})), with(vllm(100.0, 10.0, 80.0), json!({"median_ttft_ms": 60})),
    "Median TTFT rose 20%. The mean TTFT did not move with it, so its parts name no cause.",
)]
#[case::equal(
    vllm(100.0, 10.0, 80.0),
    vllm(101.0, 11.0, 80.0),
    "No compared metric changed by enough to have a cause."
)]
fn the_sentences_say_what_the_evidence_shows_and_no_more(#[case] old: Value, #[case] new: Value, #[case] said: &str) {
    assert_eq!(verdict(old, new, &[]).explanation.unwrap().sentences.join(" "), said);
}

#[rstest]
#[case::one_change_under_three_names(
    &[("manifest", "aa", "bb"), ("variables.SEQS", "64", "8"), ("--max-num-seqs", "64", "8")],
    ", after `--max-num-seqs` went from 64 to 8.",
)]
#[case::two_flags_with_equal_values(&[("--a", "1", "2"), ("--b", "1", "2")], ", after `--a` went from 1 to 2 and `--b` went from 1 to 2.")]
#[case::a_variable_within_a_long_command(
    &[("command", "a-very-long-path/to/the/gateway --delay 0 --port 1", "a-very-long-path/to/the/gateway --delay 0.2 --port 1"), ("variables.DELAY", "0", "0.2")],
    ", after `DELAY` went from 0 to 0.2.",
)]
#[case::a_variable_that_holds_a_switch(
    &[("--fast", "none", "on"), ("--no-fast", "on", "none"), ("variables.MODE", "--no-fast", "--fast")],
    ", after `--fast` was added and `--no-fast` was removed.",
)]
#[case::only_the_manifest(&[("manifest", "aa", "bb")], ", after the engines' manifest changed.")]
#[case::many(&[("--a", "1", "2"), ("--b", "3", "4"), ("--c", "5", "6")], ", after `--a` went from 1 to 2, `--b` went from 3 to 4 and 1 more thing changed.")]
#[case::a_long_value(&[("--json", "{}", "{\"a\": \"a very long value that no sentence could hold\"}")], ", after `--json` changed.")]
fn what_differs_is_named_once(#[case] settings: &[(&str, &str, &str)], #[case] end: &str) {
    let explanation = verdict(vllm(100.0, 10.0, 80.0), vllm(118.0, 24.0, 83.0), settings).explanation.unwrap();
    assert_eq!(
        explanation.sentences,
        [format!("Mean TTFT rose 18%, or 18 ms: the time in the engines' queue rose by 14 ms{end}")]
    );
}

#[test]
fn the_parts_of_each_latency_add_up_and_are_stored_whole() {
    let whole = |ttft: f64, queue: f64, decode: f64| {
        let more = json!({"mean_e2el_ms": ttft + decode + 3.0, "mean_tpot_ms": decode / 10.0, "server_mean_decode_ms": decode,
            "server_mean_kv_transfer_ms": queue / 10.0, "server_mean_ttft_ms": ttft - 5.0});
        with(vllm(ttft, queue, 50.0), more)
    };
    let explanation = verdict(whole(100.0, 20.0, 400.0), whole(150.0, 60.0, 420.0), &[]).explanation.unwrap();
    assert_eq!(explanation.latencies.iter().map(|split| split.parts.len()).collect::<Vec<_>>(), [5, 2, 6]);
    for split in &explanation.latencies {
        assert_near(Some(split.parts.iter().map(|part| part.change.points).sum()), split.change.points, 1e-9);
        assert_near(
            Some(split.parts.iter().map(|part| part.change.candidate_ms).sum()),
            split.change.candidate_ms,
            1e-9,
        );
    }
    // The queue rose by 40, 40.4 and 40.8 ms, of 101: Student's t of 2.920 times 0.4 over the root of 3.
    assert_near(explanation.latencies[0].parts[0].change.upper_points, 40.0 + 2.920 * 0.4 / 3_f64.sqrt() / 1.01, 1e-3);
    let stored = serde_json::to_value(&explanation).unwrap();
    assert_eq!([&stored["cause"], &stored["latencies"][0]["metric"]], ["queue", "mean_ttft_ms"]);
    assert_eq!(serde_json::from_value::<Explanation>(stored).unwrap(), explanation);
}

#[rstest]
#[case::the_engines_took_longer_than_the_client(vllm(130.0, 90.0, 80.0))]
#[case::their_parts_exceed_their_whole(with(vllm(130.0, 70.0, 80.0), json!({"server_mean_ttft_ms": 120.0})))]
fn a_split_that_does_not_add_up_names_no_cause(#[case] new: Value) {
    let old = with(vllm(100.0, 10.0, 80.0), cache(0.8, None));
    let explanation = verdict(old, with(new, cache(0.2, None)), &[]).explanation.unwrap();
    assert_eq!((explanation.cause, explanation.latencies[0].parts.len()), (None, 1), "{explanation:?}");
}
