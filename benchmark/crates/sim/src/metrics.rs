//! `/metrics`, under vLLM's names.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::engine::{Counters, Engine};
use crate::prompt::BLOCK_TOKENS;

/// With fixed timing nothing queues or joins a batch, so whatever is in flight is running.
pub fn render(engines: &[Engine], model: &str, fixed_timing: bool, started: SystemTime) -> String {
    let model = model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let mut page = String::from("# Simulated by brixbench.\n");
    let mut family = |name: &str, kind: &str, value: &dyn Fn(&Engine) -> f64| {
        let _ = writeln!(page, "# TYPE vllm:{name} {kind}");
        for engine in engines {
            let _ = writeln!(page, r#"vllm:{name}{{engine="{}",model_name="{model}"}} {}"#, engine.name, value(engine));
        }
    };
    let running = |engine: &Engine| if fixed_timing { engine.in_flight() } else { engine.running.len() };
    family("num_requests_running", "gauge", &|engine| running(engine) as f64 + engine.counters.leaked_requests as f64);
    family("num_requests_waiting", "gauge", &|engine| engine.waiting.len() as f64);
    family("kv_cache_usage_perc", "gauge", &Engine::kv_cache_usage);
    family("prefix_cache_queries_total", "counter", &|engine| engine.counters.cache_queries as f64);
    family("prefix_cache_hits_total", "counter", &|engine| engine.counters.cache_hits as f64);
    family("mm_cache_queries_total", "counter", &|engine| engine.counters.image_queries as f64);
    family("mm_cache_hits_total", "counter", &|engine| engine.counters.image_hits as f64);
    family("prompt_tokens_total", "counter", &|engine| engine.counters.prompt_tokens as f64);
    family("generation_tokens_total", "counter", &|engine| engine.counters.generated_tokens as f64);
    family("request_success_total", "counter", &|engine| engine.counters.finished_requests as f64);
    family("nixl_bytes_transferred_sum", "counter", &|engine| engine.counters.transferred_bytes as f64);
    family("nixl_bytes_transferred_count", "counter", &|engine| engine.counters.transfers as f64);
    if !fixed_timing {
        let mut times = |name: &str, sum: &dyn Fn(Counters) -> Duration, count: fn(Counters) -> u64| {
            family(&format!("{name}_seconds_sum"), "counter", &|engine| sum(engine.counters).as_secs_f64());
            family(&format!("{name}_seconds_count"), "counter", &|engine| count(engine.counters) as f64);
        };
        let requests = |counters: Counters| counters.timed_requests;
        times("time_to_first_token", &|it| it.queue_time + it.prefill_time, requests);
        times("e2e_request_latency", &|it| it.queue_time + it.prefill_time + it.decode_time, requests);
        times("request_queue_time", &|it| it.queue_time, requests);
        times("request_prefill_time", &|it| it.prefill_time, requests);
        times("request_decode_time", &|it| it.decode_time, requests);
        times("nixl_xfer_time", &|it| it.transfer_time, |it| it.transfers);
        family("num_preemptions_total", "counter", &|_| 0.0);
    }
    // llm-d's endpoint picker sizes its index of prefixes by these labels.
    page += "# TYPE vllm:cache_config_info gauge\n";
    for engine in engines {
        let (name, blocks) = (&engine.name, engine.kv_capacity_tokens / u64::from(BLOCK_TOKENS));
        let labels = format!(r#"block_size="{BLOCK_TOKENS}",engine="{name}",num_gpu_blocks="{blocks}""#);
        let _ = writeln!(page, "vllm:cache_config_info{{{labels}}} 1");
    }
    let started = started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let _ = writeln!(page, "# TYPE process_start_time_seconds gauge\nprocess_start_time_seconds {started}");
    page
}
