//! One measurement in each tool's layout: 100 requests of 200 and 50 tokens in 10 s, with a TPOT of 8 ms and an E2EL of 900.

use serde_json::{Value, json};

pub const SECRET: &str = "sk-planted";

pub fn vllm(rate: u32, ttft: f64) -> Value {
    json!({
        "date": "20260101-120000", "backend": "openai", "label": null, "model_id": "m", "num_prompts": 100,
        "request_rate": f64::from(rate), "burstiness": 1.0, "max_concurrency": null, "duration": 10.0,
        "completed": 100, "failed": 0, "total_input_tokens": 20000, "total_output_tokens": 5000,
        "request_throughput": 10.0, "output_throughput": 500.0, "total_token_throughput": 2500.0,
        "mean_ttft_ms": ttft + 1.0, "median_ttft_ms": ttft, "p99_ttft_ms": 2.0 * ttft,
        "median_tpot_ms": 8.0, "median_itl_ms": 7.0, "median_e2el_ms": 900.0,
    })
}

pub fn native(rate: u32, ttft: f64) -> Value {
    with(vllm(rate, ttft), json!({"p99_client_lag_ms": 0.5, "invalid_reasons": []}))
}

pub fn sglang(rate: u32, ttft: f64) -> Value {
    json!({
        "tag": null, "backend": "sglang", "dataset_name": "random", "request_rate": f64::from(rate),
        "max_concurrency": null, "sharegpt_output_len": null, "random_input_len": 200, "random_output_len": 50,
        "random_range_ratio": 1.0, "server_info": {"served_model_name": "m", "api_key": SECRET},
        "duration": 10.0, "completed": 100, "total_input_tokens": 20000, "total_output_tokens": 5000,
        "total_output_tokens_retokenized": 4990, "request_throughput": 10.0, "output_throughput": 500.0,
        "total_throughput": 2500.0, "mean_e2e_latency_ms": 910.0, "median_e2e_latency_ms": 900.0,
        "mean_ttft_ms": ttft + 1.0, "median_ttft_ms": ttft, "p99_ttft_ms": 2.0 * ttft,
        "median_tpot_ms": 8.0, "median_itl_ms": 7.0, "concurrency": 9.1,
    })
}

pub fn aiperf(rate: u32, ttft: f64) -> Value {
    let average = |unit: &str, value: f64| json!({"unit": unit, "avg": value});
    let latency = |ms: f64| json!({"unit": "ms", "avg": ms + 1.0, "p50": ms, "p99": 2.0 * ms});
    json!({
        "schema_version": "1.4", "aiperf_version": "0.13.0",
        "request_count": average("requests", 100.0), "benchmark_duration": average("sec", 10.0),
        "total_isl": average("tokens", 20000.0), "total_osl": average("tokens", 5000.0),
        "request_throughput": average("requests/sec", 10.0), "output_token_throughput": average("tokens/sec", 500.0),
        "total_token_throughput": average("tokens/sec", 2500.0),
        "time_to_first_token": latency(ttft), "inter_token_latency": latency(8.0), "inter_chunk_latency": latency(7.0),
        "request_latency": latency(900.0),
        "input_config": {
            "models": {"items": [{"name": "m"}]},
            "endpoint": {"type": "chat", "streaming": true, "extra": {"api_key": SECRET}},
            "datasets": [{"type": "synthetic", "prompts": {"isl": {"mean": 200.0}, "osl": {"mean": 50.0}}}],
            "phases": [
                {"name": "warmup", "type": "poisson", "exclude_from_results": true, "requests": 3, "rate": 1.0},
                {"name": "profiling", "type": "poisson", "requests": 100, "rate": f64::from(rate)},
            ],
        },
        "was_cancelled": false, "is_complete": true, "error_summary": [],
    })
}

/// Before AIPerf had phases.
pub fn older_aiperf(rate: u32, ttft: f64) -> Value {
    let mut export = aiperf(rate, ttft);
    export["schema_version"] = "1.0".into();
    export["input_config"] = json!({
        "endpoint": {"model_names": ["m"], "type": "chat", "streaming": true},
        "input": {"prompt": {"input_tokens": {"mean": 200}}, "extra": [["api_key", SECRET]]},
        "loadgen": {"request_rate": f64::from(rate), "request_count": 100, "warmup_request_count": 3},
    });
    export
}

pub fn guidellm(rate: u32, ttft: f64) -> Value {
    guidellm_profile(
        "poisson",
        &[(json!({"type_": "poisson", "rate": f64::from(rate), "max_concurrency": null}), ttft)],
    )
}

/// With a benchmark for each strategy and TTFT.
pub fn guidellm_profile(kind: &str, steps: &[(Value, f64)]) -> Value {
    let successful = |fields: Value| json!({"successful": fields, "total": {"mean": 1.0, "median": 1.0}});
    let latency = |it: f64| successful(json!({"mean": it + 1.0, "median": it, "percentiles": {"p99": 2.0 * it}}));
    let benchmark = |(index, (strategy, ttft)): (usize, &(Value, f64))| {
        json!({
            "config": {
                "run_index": index, "strategy": strategy, "profile": {"kind": kind},
                "constraints": {"max_requests": {"type_": "max_requests", "args": {"count": 100}}},
                "backend": {"model": "m", "stream": true, "extras": {"body": {"api_key": SECRET}}},
            },
            "scheduler_state": {"end_processing_constraints": {"max_requests": {}}},
            "metrics": {
                "request_totals": {"successful": 100, "errored": 0, "incomplete": 0, "total": 100},
                "prompt_token_count": successful(json!({"mean": 200.0, "total_sum": 20000.0})),
                "output_token_count": successful(json!({"mean": 50.0, "total_sum": 5000.0})),
                "requests_per_second": successful(json!({"mean": 10.0})),
                "output_tokens_per_second": successful(json!({"mean": 500.0})),
                "tokens_per_second": successful(json!({"mean": 2500.0})),
                "time_to_first_token_ms": latency(*ttft), "inter_token_latency_ms": latency(8.0),
                "time_per_output_token_ms": latency(18.0), "request_latency": latency(0.9),
            },
            "duration": 10.0,
        })
    };
    json!({
        "metadata": {"version": 2, "guidellm_version": "0.8.1"},
        "config": {"spec": {"data": [{"kind": "synthetic_text", "prompt_tokens": 200, "output_tokens": 50}]}},
        "benchmarks": steps.iter().enumerate().map(benchmark).collect::<Vec<_>>(),
    })
}

/// Sets each key of `changes`, which is a JSON pointer or a key of the top level.
pub fn with(mut result: Value, changes: Value) -> Value {
    for (path, value) in changes.as_object().unwrap() {
        let (parent, key) = path.rsplit_once('/').unwrap_or(("", path));
        result.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    result
}
