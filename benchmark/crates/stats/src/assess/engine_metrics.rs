//! The engines' own account of a load, from how far their counters rose. Buckets are too coarse, so only means are read.

use brixbench_model::{CACHE_COUNTERS, Metric, Page};

// Histograms, in seconds unless the name says otherwise, under the names of vLLM, SGLang and TensorRT-LLM.
const TTFT: &[&str] =
    &["vllm:time_to_first_token_seconds", "sglang:time_to_first_token_seconds", "trtllm_time_to_first_token_seconds"];
const E2EL: &[&str] =
    &["vllm:e2e_request_latency_seconds", "sglang:e2e_request_latency_seconds", "trtllm_e2e_request_latency_seconds"];
const QUEUE: &[&str] =
    &["vllm:request_queue_time_seconds", "sglang:queue_time_seconds", "trtllm_request_queue_time_seconds"];
const PREFILL: &[&str] = &[
    "vllm:request_prefill_time_seconds",
    "sglang:per_stage_req_latency_seconds/prefill_forward",
    "trtllm_request_prefill_time_seconds",
];
const DECODE: &[&str] = &["vllm:request_decode_time_seconds", "trtllm_request_decode_time_seconds"];
const NIXL_TIME: &[&str] = &["vllm:nixl_xfer_time_seconds"];
const NIXL_BYTES: &[&str] = &["vllm:nixl_bytes_transferred"];
const SGLANG_TRANSFER_MS: &[&str] = &["sglang:kv_transfer_latency_ms"];
const SGLANG_TRANSFER_SPEED: &[&str] = &["sglang:kv_transfer_speed_gb_s"];
// Dynamo's frontend stands in where the workers say nothing. Its times include its own work.
const FRONTEND_TTFT: &[&str] = &["dynamo_frontend_time_to_first_token_seconds"];
const FRONTEND_E2EL: &[&str] = &["dynamo_frontend_request_duration_seconds"];
const FRONTEND_CACHE: (&str, &str) = ("dynamo_frontend_cached_tokens_sum", "dynamo_frontend_input_sequence_tokens_sum");

// Counters.
const PREEMPTIONS: &[&str] = &["vllm:num_preemptions", "sglang:num_retracted_requests"];
const FAILED_TRANSFERS: &[&str] = &["vllm:nixl_num_failed_transfers", "sglang:num_transfer_failed_reqs"];
const DRAFTS: &[&str] = &["vllm:spec_decode_num_drafts", "llamacpp:spec_decode_num_drafts"];
const DRAFT_TOKENS: &[&str] = &[
    "vllm:spec_decode_num_draft_tokens",
    "trtllm_spec_decode_num_draft_tokens",
    "llamacpp:spec_decode_num_draft_tokens",
];
const ACCEPTED_TOKENS: &[&str] = &[
    "vllm:spec_decode_num_accepted_tokens",
    "trtllm_spec_decode_num_accepted_tokens",
    "llamacpp:spec_decode_num_accepted_tokens",
];

/// A server's page before the load and after it.
pub type Span<'a> = (&'a Page, &'a Page);

/// What the counters cannot tell.
#[derive(Clone, Copy, Debug)]
pub struct ClientLoad {
    pub requests: f64,
    /// Nobody else sent any to these engines.
    pub is_alone: bool,
}

#[derive(Clone, Copy)]
struct Histogram {
    sum: f64,
    count: f64,
}

impl Histogram {
    fn mean(self) -> f64 {
        self.sum / self.count
    }
}

/// How far the counters of several servers rose together.
#[derive(Clone, Copy)]
struct Rises<'a>(&'a [Span<'a>]);

impl Rises<'_> {
    fn counter(self, names: &[impl AsRef<str>]) -> Option<f64> {
        // Some counters appear only with their first increment.
        let rise = |(first, last): &Span, name: &str| Some(last.total(name)? - first.total(name).unwrap_or(0.0));
        let rises = self.0.iter().filter_map(|span| names.iter().find_map(|name| rise(span, name.as_ref())));
        rises.reduce(|a, b| a + b)
    }

    fn histogram(self, names: &[&str]) -> Option<Histogram> {
        let part = |suffix: &str| {
            let series = |name: &&str| match name.split_once('/') {
                Some((family, stage)) => format!("{family}_{suffix}/{stage}"),
                None => format!("{name}_{suffix}"),
            };
            self.counter(&names.iter().map(series).collect::<Vec<_>>())
        };
        Some(Histogram { sum: part("sum")?, count: part("count").filter(|count| *count > 0.0)? })
    }

    fn ratio(self, part: &[&str], whole: &[&str]) -> Option<f64> {
        Some(self.counter(part)? / self.counter(whole).filter(|whole| *whole > 0.0)?)
    }
}

/// `others` are the routers and frontends. Times are for one request of the client, over all engines that it passed.
pub fn engine_metrics(engines: &[Span], others: &[Span], load: ClientLoad) -> Vec<(Metric, f64)> {
    let (engines, others) = (Rises(engines), Rises(others));
    let (mut metrics, times) = (Vec::new(), Times::of(engines, others, load));
    let mut set = |metric: Metric, value: Option<f64>| metrics.extend(value.map(|value| (metric, value)));
    let ms = |seconds: Option<f64>| seconds.map(|seconds| 1e3 * seconds.max(0.0));
    set(Metric::ServerMeanTtftMs, ms(times.ttft));
    set(Metric::ServerMeanQueueMs, ms(times.queue));
    set(Metric::ServerMeanPrefillMs, ms(times.prefill));
    set(Metric::ServerMeanKvTransferMs, ms(times.transfer));
    set(Metric::ServerMeanDecodeMs, ms(times.decode));

    let of_engines = CACHE_COUNTERS.iter().find_map(|(hits, queries)| engines.ratio(&[hits], &[queries]));
    let of_frontend = || others.ratio(&[FRONTEND_CACHE.0], &[FRONTEND_CACHE.1]);
    set(Metric::ServerCachedTokenShare, of_engines.or_else(|| llama_cached_share(engines)).or_else(of_frontend));
    set(Metric::ServerPreemptions, engines.counter(PREEMPTIONS));

    let moved = engines.histogram(NIXL_BYTES).zip(engines.histogram(NIXL_TIME).filter(|time| time.sum > 0.0));
    let speed = moved.map(|(bytes, time)| bytes.sum / time.sum / 1e9);
    set(Metric::KvTransferGbPerS, speed.or(engines.histogram(SGLANG_TRANSFER_SPEED).map(Histogram::mean)));
    set(Metric::KvTransferFailures, engines.counter(FAILED_TRANSFERS));

    set(Metric::SpecDecodeAcceptanceRate, engines.ratio(ACCEPTED_TOKENS, DRAFT_TOKENS).map(|share| 100.0 * share));
    let length = engines.ratio(ACCEPTED_TOKENS, DRAFTS).map(|accepted| 1.0 + accepted);
    set(Metric::SpecDecodeAcceptanceLength, length.or_else(|| sglang_acceptance_length(engines)));
    metrics
}

/// The mean times of one request, in seconds.
#[derive(Default)]
struct Times {
    ttft: Option<f64>,
    queue: Option<f64>,
    prefill: Option<f64>,
    transfer: Option<f64>,
    decode: Option<f64>,
}

impl Times {
    fn of(engines: Rises, others: Rises, load: ClientLoad) -> Self {
        if let Some(ttft) = engines.histogram(TTFT) {
            return Self::of_histograms(engines, ttft, load);
        }
        let frontend = |names: &[&str]| others.histogram(names).map(Histogram::mean);
        if let Some(ttft) = frontend(FRONTEND_TTFT) {
            return Self { ttft: Some(ttft), decode: frontend(FRONTEND_E2EL).map(|all| all - ttft), ..Self::default() };
        }
        // llama.cpp has sums and no count, so the client's has to do.
        let each = |name: &str| Some(engines.counter(&[name])? / load.requests).filter(|_| load.is_alone);
        Self {
            prefill: each("llamacpp:prompt_seconds"),
            decode: each("llamacpp:tokens_predicted_seconds"),
            ..Self::default()
        }
    }

    fn of_histograms(engines: Rises, ttft: Histogram, load: ClientLoad) -> Self {
        let (nixl, sglang) = (engines.histogram(NIXL_TIME), engines.histogram(SGLANG_TRANSFER_MS));
        // A disaggregated request counts on two engines. Without that, a higher count means another's traffic.
        let may_pass_two = load.is_alone || nixl.or(sglang).is_some();
        let requests = if may_pass_two { load.requests.clamp(ttft.count / 2.0, ttft.count) } else { ttft.count };
        let each = |histogram: Histogram| histogram.sum / requests;
        // Each rank of an engine counts its own part of a transfer, and they run side by side.
        let transfer = |histogram: Histogram| histogram.sum / histogram.count.max(requests);
        let pulled = nixl.map(transfer);
        let after_first_token = || Some(each(engines.histogram(E2EL)?) - each(ttft));
        Self {
            // SGLang's two engines take a request at the same time, where vLLM's take it in turn.
            ttft: Some(if sglang.is_some() { ttft.mean() } else { each(ttft) }),
            // vLLM counts the wait for the KV cache as queueing.
            queue: engines.histogram(QUEUE).map(|queue| each(queue) - pulled.unwrap_or(0.0)),
            prefill: engines.histogram(PREFILL).map(each),
            transfer: pulled.or(sglang.map(|ms| transfer(ms) / 1e3)),
            decode: engines.histogram(DECODE).map(each).or_else(after_first_token),
        }
    }
}

/// Its `prompt_tokens` are those that it computed.
fn llama_cached_share(engines: Rises) -> Option<f64> {
    let cached = engines.counter(&["llamacpp:prompt_tokens_cached"])?;
    Some(cached / (cached + engines.counter(&["llamacpp:prompt_tokens"])?)).filter(|share| share.is_finite())
}

/// SGLang has only a gauge of its latest steps, which is 0 without speculation.
fn sglang_acceptance_length(Rises(spans): Rises) -> Option<f64> {
    let engines = spans.iter().flat_map(|(_, last)| last.engines.values());
    let lengths: Vec<_> =
        engines.filter_map(|it| it.get("sglang:spec_accept_length")).filter(|it| **it > 0.0).collect();
    (!lengths.is_empty()).then(|| lengths.iter().copied().sum::<f64>() / lengths.len() as f64)
}
