//! The engines' own account of a load, from how far their counters rose. Buckets are too coarse, so only means are read.

use brixbench_model::{CACHE_COUNTERS, Metric, Page, Warning};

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
const TRANSFER_TIME: &[&str] = &["vllm:nixl_xfer_time_seconds", "vllm:mooncake_xfer_time_seconds"];
const TRANSFER_BYTES: &[&str] = &["vllm:nixl_bytes_transferred", "vllm:mooncake_bytes_transferred"];
const SGLANG_TRANSFER_MS: &[&str] = &["sglang:kv_transfer_latency_ms"];
const SGLANG_TRANSFER_SPEED: &[&str] = &["sglang:kv_transfer_speed_gb_s"];
// Dynamo's frontend stands in where the workers say nothing. Its times include its own work.
const FRONTEND_TTFT: &[&str] = &["dynamo_frontend_time_to_first_token_seconds"];
const FRONTEND_E2EL: &[&str] = &["dynamo_frontend_request_duration_seconds"];
const FRONTEND_CACHE: (&str, &str) = ("dynamo_frontend_cached_tokens_sum", "dynamo_frontend_input_sequence_tokens_sum");

// Counters.
const PREEMPTIONS: &[&str] = &["vllm:num_preemptions", "sglang:num_retracted_requests"];
const FAILED_TRANSFERS: &[&str] =
    &["vllm:nixl_num_failed_transfers", "vllm:mooncake_num_failed_transfers", "sglang:num_transfer_failed_reqs"];
/// These are the hits in an offloaded cache, and on a decode engine the tokens that were transferred.
const EXTERNAL_HITS: &[&str] = &["vllm:external_prefix_cache_hits"];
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

/// Two counts of the same requests may differ by this share, and by a few health checks.
const TOLERANCE: f64 = 0.05;
const STRAY_REQUESTS: f64 = 3.0;
/// An engine only prefills if its requests end within this share of their TTFT after the first token.
const PREFILL_ONLY_SHARE: f64 = 0.01;

/// A server's page before the load and after it.
pub type Span<'a> = (&'a Page, &'a Page);

/// What the counters cannot tell.
#[derive(Clone, Copy, Debug)]
pub struct ClientLoad {
    /// This many requests succeeded, so the engines have served them.
    pub requests: f64,
    /// These may have reached an engine too, such as the requests that failed.
    pub doubtful_requests: f64,
    /// Nobody else sent any to these engines.
    pub is_alone: bool,
}

impl ClientLoad {
    fn is_covered_by(self, timed: f64) -> bool {
        let most = (self.requests + self.doubtful_requests) * (1.0 + TOLERANCE) + STRAY_REQUESTS;
        (self.requests * (1.0 - TOLERANCE) - 1.0..=most).contains(&timed)
    }
}

/// What the engines say of a load.
pub struct Account {
    pub metrics: Vec<(Metric, f64)>,
    /// vLLM's decode engines may count the tokens that were transferred to them as cached, in each reply's usage too.
    pub has_transfers: bool,
    pub imbalance: Option<Warning>,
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

    /// Gives the mean time from a request's first token to its last.
    fn decode_s(self) -> Option<f64> {
        let mean = |names: &[&str]| self.histogram(names).map(Histogram::mean);
        mean(DECODE).or_else(|| Some(mean(E2EL)? - mean(TTFT)?))
    }

    fn ratio(self, part: &[&str], whole: &[&str]) -> Option<f64> {
        Some(self.counter(part)? / self.counter(whole).filter(|whole| *whole > 0.0)?)
    }
}

/// The engines, divided into those that only prefill and those that reply.
struct Stages<'a> {
    prefilling: Rises<'a>,
    replying: Rises<'a>,
}

/// `others` are the routers and frontends. Times are for one request of the client, over all engines that it passed.
pub fn engine_metrics(engines: &[Span], others: &[Span], load: ClientLoad) -> Account {
    let pages = [true, false].map(|is_prefill| Vec::from_iter(engines.iter().map(|span| of_stage(*span, is_prefill))));
    let [prefilling, replying] = pages.each_ref().map(|pages| Vec::from_iter(pages.iter().map(|(a, b)| (a, b))));
    let (engines, others) = (Rises(engines), Rises(others));
    let stages = match Rises(&replying).histogram(TTFT) {
        Some(_) => Stages { prefilling: Rises(&prefilling), replying: Rises(&replying) },
        // Where every reply is one token, no engine stands out.
        None => Stages { prefilling: Rises(&[]), replying: engines },
    };
    let timed = stages.replying.histogram(TTFT).or(others.histogram(FRONTEND_TTFT)).map(|ttft| ttft.count);
    let imbalance = timed.filter(|timed| !load.is_covered_by(*timed));

    let mut metrics = Vec::new();
    let mut set = |metric: Metric, value: Option<f64>| metrics.extend(value.map(|value| (metric, value)));
    if imbalance.is_none() {
        let times = stages.times().unwrap_or_else(|| Times::without_histograms(engines, others, load));
        // A difference of two means may be a little under 0 through rounding.
        let ms =
            |seconds: Option<f64>| seconds.filter(|seconds| *seconds > -1e-4).map(|seconds| 1e3 * seconds.max(0.0));
        set(Metric::ServerMeanTtftMs, ms(times.ttft));
        set(Metric::ServerMeanQueueMs, ms(times.queue));
        set(Metric::ServerMeanPrefillMs, ms(times.prefill));
        set(Metric::ServerMeanKvTransferMs, ms(times.transfer));
        set(Metric::ServerMeanDecodeMs, ms(times.decode));

        let of_frontend = || others.ratio(&[FRONTEND_CACHE.0], &[FRONTEND_CACHE.1]);
        let cached = stages.cached_share().or_else(|| llama_cached_share(engines)).or_else(of_frontend);
        set(Metric::ServerCachedTokenShare, cached.filter(|share| *share <= 1.0));
    }
    set(Metric::ServerPreemptions, engines.counter(PREEMPTIONS));

    let transfers = engines.histogram(TRANSFER_TIME);
    let moved = engines.histogram(TRANSFER_BYTES).zip(transfers.filter(|time| time.sum > 0.0));
    let speed = moved.map(|(bytes, time)| bytes.sum / time.sum / 1e9);
    set(Metric::KvTransferGbPerS, speed.or(engines.histogram(SGLANG_TRANSFER_SPEED).map(Histogram::mean)));
    set(Metric::KvTransferFailures, engines.counter(FAILED_TRANSFERS));

    set(Metric::SpecDecodeAcceptanceRate, engines.ratio(ACCEPTED_TOKENS, DRAFT_TOKENS).map(|share| 100.0 * share));
    let length = engines.ratio(ACCEPTED_TOKENS, DRAFTS).map(|accepted| 1.0 + accepted);
    set(Metric::SpecDecodeAcceptanceLength, length.or_else(|| sglang_acceptance_length(engines)));

    let has_received = stages.prefilled().is_some() || transfers.is_some();
    Account {
        metrics,
        has_transfers: has_received && stages.replying.counter(EXTERNAL_HITS).is_some_and(|tokens| tokens > 0.0),
        imbalance: imbalance.map(|engines| Warning::RequestsDisagree { engines, client: load.requests }),
    }
}

/// Tells whether one engine of a server only prefills, if it has timed any request.
pub(super) fn only_prefills((first, last): Span, engine: &str) -> Option<bool> {
    let by_its_times = |name: &str| {
        let [first, last] = [first, last].map(|page| page.of_engines(|engine| engine == name));
        let span = [(&first, &last)];
        let engine = Rises(&span);
        match engine.histogram(TTFT) {
            Some(ttft) => Some(engine.decode_s()? <= PREFILL_ONLY_SHARE * ttft.mean()),
            // SGLang's prefill engines time whole requests, and no first token.
            None => engine.histogram(E2EL).map(|_| true),
        }
    };
    // SGLang times requests for a whole server, and its queues for each of its ranks.
    by_its_times(engine).or_else(|| by_its_times(""))
}

/// Gives the part of a server's pages that is about its prefill engines, or about its others.
fn of_stage(span: Span, is_prefill: bool) -> (Page, Page) {
    let is_wanted = |engine: &str| only_prefills(span, engine).unwrap_or(false) == is_prefill;
    (span.0.of_engines(is_wanted), span.1.of_engines(is_wanted))
}

impl Stages<'_> {
    /// Counts the requests that passed a prefill engine.
    fn prefilled(&self) -> Option<f64> {
        self.prefilling.histogram(E2EL).or(self.prefilling.histogram(TTFT)).map(|requests| requests.count)
    }

    fn times(&self) -> Option<Times> {
        let Self { prefilling, replying } = *self;
        let ttft = replying.histogram(TTFT)?;
        let each = |engines: Rises, names: &[&str]| engines.histogram(names).map(|times| times.sum / ttft.count);
        let of_both =
            |names: &[&str]| each(prefilling, names).into_iter().chain(each(replying, names)).reduce(|a, b| a + b);
        // Each rank of an engine counts its own part of a transfer, and they run side by side.
        let transfer =
            |engines: Rises, names: &[&str]| engines.histogram(names).map(|it| it.sum / it.count.max(ttft.count));
        let pushed =
            transfer(prefilling, TRANSFER_TIME).or(transfer(prefilling, SGLANG_TRANSFER_MS).map(|ms| ms / 1e3));

        let known = Times { prefill: of_both(PREFILL), decode: replying.decode_s(), ..Times::default() };
        Some(match (transfer(replying, TRANSFER_TIME), pushed) {
            // The decode engine pulls, so the two take a request in turn. vLLM counts the wait for the pull as queueing.
            (Some(pulled), _) => Times {
                ttft: of_both(TTFT),
                queue: of_both(QUEUE).map(|queue| queue - pulled),
                transfer: Some(pulled),
                ..known
            },
            // The prefill engine pushes, so the decode engine has the request from the start, and its times cover the other's.
            (None, Some(_)) => {
                Times { ttft: Some(ttft.mean()), queue: each(prefilling, QUEUE), transfer: pushed, ..known }
            }
            // Nothing says whether the two overlap, or how much of the queueing is the transfer.
            (None, None) if self.prefilled().is_some() => known,
            (None, None) => Times { ttft: Some(ttft.mean()), queue: each(replying, QUEUE), ..known },
        })
    }

    /// Only the engines that compute the prompts can say what they found in a cache.
    fn cached_share(&self) -> Option<f64> {
        let engines = match (self.prefilled(), self.replying.histogram(TTFT)) {
            (Some(prefilled), Some(all)) => (prefilled >= (1.0 - TOLERANCE) * all.count).then_some(self.prefilling)?,
            _ => self.replying.histogram(TRANSFER_TIME).is_none().then_some(self.replying)?,
        };
        CACHE_COUNTERS.iter().find_map(|(hits, queries)| {
            let queries = engines.counter(&[queries]).filter(|tokens| *tokens > 0.0)?;
            // SGLang's counter appears with its first hit.
            let local = engines.counter(&[hits]).or(hits.starts_with("sglang:").then_some(0.0))?;
            Some((local + engines.counter(EXTERNAL_HITS).unwrap_or(0.0)) / queries)
        })
    }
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
    fn without_histograms(engines: Rises, others: Rises, load: ClientLoad) -> Self {
        let frontend = |names: &[&str]| others.histogram(names).map(Histogram::mean);
        if let Some(ttft) = frontend(FRONTEND_TTFT) {
            return Self { ttft: Some(ttft), decode: frontend(FRONTEND_E2EL).map(|all| all - ttft), ..Self::default() };
        }
        // llama.cpp has sums and no count, so the client's has to do.
        let is_counted = load.is_alone && load.doubtful_requests <= TOLERANCE * load.requests;
        let each = |name: &str| Some(engines.counter(&[name])? / load.requests).filter(|_| is_counted);
        Self {
            prefill: each("llamacpp:prompt_seconds"),
            decode: each("llamacpp:tokens_predicted_seconds"),
            ..Self::default()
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
