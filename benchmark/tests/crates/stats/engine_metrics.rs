use brixbench_model::Page;
use brixbench_stats::assess::{ClientLoad, engine_metrics};
use rstest::rstest;
use serde_json::{Value, json};

/// Histograms by name, labels, sum and count, and then plain lines.
fn page(histograms: &[(&str, &str, f64, u32)], lines: &str) -> String {
    let histogram = |(name, labels, sum, count): &(_, _, _, _)| {
        format!("{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {count}\n")
    };
    histograms.iter().map(histogram).collect::<String>() + lines
}

/// Of ten requests.
fn vllm(queue: f64, prefill: f64, decode: f64) -> String {
    page(
        &[
            ("vllm:time_to_first_token_seconds", "", queue + prefill, 10),
            ("vllm:request_queue_time_seconds", "", queue, 10),
            ("vllm:request_prefill_time_seconds", "", prefill, 10),
            ("vllm:request_decode_time_seconds", "", decode, 10),
        ],
        "",
    )
}

/// Of ten requests, on each of two ranks.
fn nixl() -> String {
    page(
        &[("vllm:nixl_xfer_time_seconds", "", 0.4, 20), ("vllm:nixl_bytes_transferred", "", 2e9, 20)],
        "vllm:nixl_num_failed_transfers_total 1\n",
    )
}

fn cache(queries: u32, hits: u32, external_hits: u32) -> String {
    format!(
        "vllm:prefix_cache_queries_total {queries}\nvllm:prefix_cache_hits_total {hits}\n\
         vllm:external_prefix_cache_hits_total {external_hits}\n"
    )
}

fn sglang(e2el: f64, more: &[(&str, &str, f64, u32)], lines: &str) -> String {
    page(
        &[("sglang:time_to_first_token_seconds", "", 1.0, 10), ("sglang:e2e_request_latency_seconds", "", e2el, 10)],
        &page(more, lines),
    )
}

const STAGES: &str = "sglang:per_stage_req_latency_seconds";
const LLAMA: &str = "llamacpp:prompt_seconds_total 2\nllamacpp:tokens_predicted_seconds_total 5\nllamacpp:prompt_tokens_total 100\nllamacpp:prompt_tokens_cached_total 300";

fn frontend() -> String {
    let names = ["time_to_first_token_seconds", "request_duration_seconds", "cached_tokens", "input_sequence_tokens"];
    let names = names.map(|name| format!("dynamo_frontend_{name}"));
    page(
        &[(&names[0], "", 1.0, 10), (&names[1], "", 4.0, 10), (&names[2], "", 50.0, 10), (&names[3], "", 200.0, 10)],
        "",
    )
}

#[rstest]
#[case::vllm(
    vec![vllm(0.2, 0.5, 3.0) + "vllm:prefix_cache_hits_total 30\nvllm:prefix_cache_queries_total 120\nvllm:num_preemptions_total 2\n\
        vllm:spec_decode_num_drafts_total 10\nvllm:spec_decode_num_draft_tokens_total 40\nvllm:spec_decode_num_accepted_tokens_total 25"],
    None, true,
    json!({"ttft": 70, "queue": 20, "prefill": 50, "decode": 300, "server_cached_token_share": 0.25, "server_preemptions": 2,
        "spec_decode_acceptance_rate": 62.5, "spec_decode_acceptance_length": 3.5}),
)]
#[case::a_request_on_two_engines_counts_once(
    vec![vllm(0.2, 0.5, 0.0), vllm(0.3, 0.1, 3.0) + &nixl()], None, false,
    json!({"ttft": 110, "queue": 30, "prefill": 60, "kv_transfer": 20, "decode": 300, "kv_transfer_gb_per_s": 5, "kv_transfer_failures": 1}),
)]
#[case::other_peoples_requests_say_nothing_of_ours(vec![vllm(0.2, 0.5, 3.0), vllm(0.2, 0.5, 3.0)], None, false, json!({}))]
#[case::a_decode_engine_waits_for_a_push_from_the_start(
    vec![vllm(0.2, 0.5, 0.0) + &nixl(), vllm(0.9, 0.1, 3.0)], None, true,
    json!({"ttft": 100, "queue": 20, "prefill": 60, "kv_transfer": 20, "decode": 300, "kv_transfer_gb_per_s": 5, "kv_transfer_failures": 1}),
)]
#[case::mooncake_pushes_too(
    vec![vllm(0.2, 0.5, 0.0) + &nixl().replace("nixl", "mooncake"), vllm(0.9, 0.1, 3.0)], None, true,
    json!({"ttft": 100, "queue": 20, "prefill": 60, "kv_transfer": 20, "decode": 300, "kv_transfer_gb_per_s": 5, "kv_transfer_failures": 1}),
)]
#[case::a_transfer_that_is_not_reported_hides_in_no_queue(
    vec![vllm(0.2, 0.5, 0.0), vllm(0.9, 0.1, 3.0)], None, true, json!({"prefill": 60, "decode": 300}),
)]
#[case::an_offloaded_cache(vec![cache(100, 0, 80)], None, true, json!({"server_cached_token_share": 0.8}))]
#[case::only_prefill_engines_have_a_cached_share(
    vec![vllm(0.0, 0.5, 0.0) + &cache(100, 80, 0), vllm(0.0, 0.1, 3.0) + &cache(100, 0, 100)], None, true,
    json!({"prefill": 60, "decode": 300, "server_cached_token_share": 0.8}),
)]
#[case::transfers_are_no_cache_hits(
    vec![cache(100, 0, 100) + &nixl()], None, true, json!({"kv_transfer_gb_per_s": 5, "kv_transfer_failures": 1}),
)]
#[case::sglang_without_a_hit(vec!["sglang:prompt_tokens_total 100".into()], None, true, json!({"server_cached_token_share": 0}))]
#[case::sglang_on_two_ranks(
    vec![sglang(4.0, &[
        ("sglang:queue_time_seconds", r#"tp_rank="0""#, 0.3, 10), ("sglang:queue_time_seconds", r#"tp_rank="1""#, 0.3, 10),
        (STAGES, r#"stage="prefill_forward""#, 0.6, 10), (STAGES, r#"stage="request_process""#, 9.0, 10),
    ], "sglang:spec_accept_length 2.5\nsglang:num_retracted_requests_total 3")],
    None, true,
    json!({"ttft": 100, "queue": 30, "prefill": 60, "decode": 300, "server_preemptions": 3, "spec_decode_acceptance_length": 2.5}),
)]
#[case::sglangs_two_engines_wait_side_by_side(
    vec![
        page(&[
            ("sglang:e2e_request_latency_seconds", "", 0.9, 10), ("sglang:queue_time_seconds", r#"dp_rank="0""#, 0.2, 10),
            ("sglang:kv_transfer_latency_ms", r#"dp_rank="0""#, 150.0, 10), ("sglang:kv_transfer_speed_gb_s", "", 80.0, 10),
        ], ""),
        sglang(4.0, &[], ""),
    ],
    None, true, json!({"ttft": 100, "queue": 20, "kv_transfer": 15, "decode": 300, "kv_transfer_gb_per_s": 8}),
)]
#[case::tensorrt_llm(
    vec![vllm(0.2, 0.5, 3.0).replace("vllm:", "trtllm_") + "trtllm_spec_decode_num_draft_tokens_total 40\ntrtllm_spec_decode_num_accepted_tokens_total 10"],
    None, true, json!({"ttft": 70, "queue": 20, "prefill": 50, "decode": 300, "spec_decode_acceptance_rate": 25}),
)]
#[case::dynamos_frontend_alone(vec![], Some(frontend()), true, json!({"ttft": 100, "decode": 300, "server_cached_token_share": 0.25}))]
#[case::dynamos_workers_come_first(
    vec![vllm(0.2, 0.5, 2.0)], Some(frontend()), true,
    json!({"ttft": 70, "queue": 20, "prefill": 50, "decode": 200, "server_cached_token_share": 0.25}),
)]
#[case::llama_cpp(vec![LLAMA.into()], None, true, json!({"prefill": 200, "decode": 500, "server_cached_token_share": 0.75}))]
#[case::a_shared_llama_cpp_has_no_count(vec![LLAMA.into()], None, false, json!({"server_cached_token_share": 0.75}))]
#[case::no_request(vec![page(&[("vllm:time_to_first_token_seconds", "", 0.0, 0)], "")], None, true, json!({}))]
fn ten_requests_have_these_means(
    #[case] engines: Vec<String>,
    #[case] other: Option<String>,
    #[case] is_alone: bool,
    #[case] expected: Value,
) {
    let (before, engines, other) = (
        Page::default(),
        engines.iter().map(|it| Page::parse(it)).collect::<Vec<_>>(),
        other.map(|it| Page::parse(&it)),
    );
    let (engines, others): (Vec<_>, Vec<_>) =
        (engines.iter().map(|it| (&before, it)).collect(), other.iter().map(|it| (&before, it)).collect());
    let found =
        engine_metrics(&engines, &others, ClientLoad { requests: 10.0, doubtful_requests: 0.0, is_alone }).metrics;
    let found: serde_json::Map<_, _> = found.iter().map(|(metric, value)| (metric.to_string(), json!(value))).collect();
    let rounded = |(key, value): (&String, &Value)| {
        (
            key.trim_start_matches("server_mean_").trim_end_matches("_ms").to_owned(),
            format!("{:.6}", value.as_f64().unwrap()),
        )
    };
    assert_eq!(
        found.iter().map(rounded).collect::<Vec<_>>(),
        expected.as_object().unwrap().iter().map(rounded).collect::<Vec<_>>()
    );
}
