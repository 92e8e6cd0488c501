//! The table of metrics. One row says all that the rest of the code needs to know about a metric.

use std::cmp::Ordering;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use self::Direction::{HigherIsBetter, LowerIsBetter};
use crate::options::split_class;
use crate::text;

const LOWER: Option<Direction> = Some(LowerIsBetter);
const HIGHER: Option<Direction> = Some(HigherIsBetter);
const NEITHER: Option<Direction> = None;

pub struct Row {
    /// The metric's key. A latency's key also has its statistic and unit.
    pub stem: &'static str,
    /// The unit also says whether the metric is a time or a rate.
    pub unit: Unit,
    /// There is no direction where the metric only describes the load.
    pub direction: Option<Direction>,
    pub source: Source,
    pub extent: Extent,
    /// What people call the metric, where its key does not read well.
    words: Option<&'static str>,
}

/// Declares each metric together with its row, so that none can lack one.
macro_rules! metrics {
    (
        $(
            $(#[$meaning:meta])+
            $variant:ident: $key:literal, $unit:ident, $better:ident, $source:ident, $extent:ident $(, $words:literal)?;
        )*
        @latencies { $($(#[$span:meta])+ $latency:ident: $stem:literal, $phrase:literal;)* }
    ) => {
        /// A metric displays as its key in `bench_results.json`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
        pub enum Metric {
            $($(#[$meaning])+ #[display($key)] $variant,)*
            #[display("{_0}_{}_ms", _1.name())]
            Latency(Statistic, Latency),
        }

        /// Each latency is reported as `<statistic>_<name>_ms`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Latency { $($(#[$span])+ $latency,)* }

        impl Metric {
            const SCALARS: &[Self] = &[$(Self::$variant),*];

            pub fn row(self) -> Row {
                use {Extent::*, Source::*, Unit::*};
                let (stem, unit, direction, source, extent, words) = match self {
                    $(Self::$variant => ($key, $unit, $better, $source, $extent, None $(.or(Some($words)))?),)*
                    $(Self::Latency(_, Latency::$latency) => ($stem, Milliseconds, LOWER, Records, Level, Some($phrase)),)*
                };
                Row { stem, unit, direction, source, extent, words }
            }

            /// This is quicker than parsing where most keys are not metrics, since it suggests nothing.
            pub fn named(key: &str) -> Option<Self> {
                match key {
                    $($key => Some(Self::$variant),)*
                    _ => {
                        let (statistic, name) = key.strip_suffix("_ms")?.split_once('_')?;
                        let latency = match name { $($stem => Latency::$latency,)* _ => return None };
                        Some(Self::Latency(Statistic::named(statistic)?, latency))
                    }
                }
            }
        }

        impl Latency {
            pub fn all() -> impl Iterator<Item = Self> {
                [$(Self::$latency),*].into_iter()
            }
        }
    };
}

// The comments here become `docs/reference/metrics.md`.
metrics! {
    /// The time from the start of the schedule until the last attempt ended.
    Duration: "duration", Seconds, LOWER, Records, Total;
    /// Requests that succeeded.
    Completed: "completed", Requests, HIGHER, Records, Total, "count of successes";
    /// Requests that failed.
    Failed: "failed", Requests, LOWER, Records, Total, "count of failures";
    /// Failed requests, as a share of those that succeeded or failed.
    ErrorRate: "error_rate", Ratio, LOWER, Records, Level;
    /// Requests that the client disconnected on purpose.
    Cancelled: "cancelled", Requests, NEITHER, Records, Total, "count of cancellations";
    /// Replies that were validated against a JSON schema.
    RepliesWithSchema: "replies_with_schema", Requests, NEITHER, Records, Total;
    /// The share of validated replies that did not fit their JSON schema.
    InvalidReplyShare: "invalid_reply_share", Ratio, LOWER, Records, Level, "share of invalid replies";
    /// Attempts that asked for their reply in one piece, including embeddings and rerank.
    RequestsUnstreamed: "requests_unstreamed", Requests, NEITHER, Records, Total;
    /// Texts that were embedded or ranked.
    TotalInputSequences: "total_input_sequences", Count, NEITHER, Records, Total;
    /// Texts that were embedded or ranked, divided by `duration`.
    InputSequenceThroughput: "input_sequence_throughput", RequestsPerSecond, HIGHER, Records, Level, "throughput of inputs";
    /// Images that the client generated for its successful requests.
    TotalGeneratedImages: "total_generated_images", Count, NEITHER, Records, Total;
    /// The prompt tokens of successful requests, by the server's count.
    TotalInputTokens: "total_input_tokens", Tokens, NEITHER, Records, Total;
    /// The output tokens of successful requests, by the server's count.
    TotalOutputTokens: "total_output_tokens", Tokens, NEITHER, Records, Total;
    /// Successful requests, divided by `duration`.
    RequestThroughput: "request_throughput", RequestsPerSecond, HIGHER, Records, Level;
    /// Successful requests that met every `goodput` limit, divided by `duration`.
    RequestGoodput: "request_goodput", RequestsPerSecond, HIGHER, Limits, Level, "goodput";
    /// Goodput with latencies counted from when each request was due, as a user would feel them.
    RequestGoodputFromSchedule: "request_goodput_from_schedule", RequestsPerSecond, HIGHER, Limits, Level, "goodput from the schedule";
    /// The share of requests that met every `goodput` limit, counted from when they were due.
    SloAttainment: "slo_attainment", Ratio, HIGHER, Limits, Level, "SLO attainment";
    /// Output tokens, divided by `duration`.
    OutputThroughput: "output_throughput", TokensPerSecond, HIGHER, Records, Level;
    /// Prompt and output tokens, divided by `duration`.
    TotalTokenThroughput: "total_token_throughput", TokensPerSecond, HIGHER, Records, Level;
    /// The most token events in one whole second.
    MaxOutputTokensPerS: "max_output_tokens_per_s", TokensPerSecond, HIGHER, Records, Level;
    /// The most attempts in flight at one instant.
    MaxConcurrentRequests: "max_concurrent_requests", Requests, NEITHER, Records, Level;
    /// Request throughput within the steady state.
    SteadyRequestThroughput: "steady_request_throughput", RequestsPerSecond, HIGHER, Records, Level;
    /// Output throughput within the steady state.
    SteadyOutputThroughput: "steady_output_throughput", TokensPerSecond, HIGHER, Records, Level;
    /// The highest request rate that surely meets the SLO.
    CapacityRequestRate: "capacity_request_rate", RequestsPerSecond, HIGHER, Search, Level;
    /// The highest concurrency that surely meets the SLO.
    CapacityConcurrency: "capacity_concurrency", Count, HIGHER, Search, Level;
    /// The highest multiple of the recorded traffic that surely meets the SLO.
    CapacityTrafficScale: "capacity_traffic_scale", Ratio, HIGHER, Search, Level, "capacity in times the recorded traffic";
    /// The lowest load that surely misses the SLO.
    CapacityUpperBound: "capacity_upper_bound", Count, HIGHER, Search, Level, "upper bound of the capacity";
    /// The fewest replicas that serve the load within the SLO.
    CapacityFewest: "capacity_fewest", Count, LOWER, Search, Level, "fewest replicas";
    /// The most replicas that were seen to miss the SLO.
    CapacityTooFew: "capacity_too_few", Count, LOWER, Search, Level, "most replicas that miss the SLO";
    /// In a search, the greatest ratio of a latency percentile to its limit. Over 1, the SLO is missed.
    SloUsage: "slo_usage", Ratio, LOWER, Limits, Level, "SLO usage";
    /// How much `slo_usage` varied between the quarters of a step.
    SloUsageSpread: "slo_usage_spread", Ratio, NEITHER, Limits, Level, "spread of the SLO usage";
    /// The seconds by which TTFT grew in each second, where the queue kept growing.
    QueueGrowth: "queue_growth", Ratio, NEITHER, Records, Level;
    /// Arrivals, divided by the time until the last one was due.
    OfferedRequestRate: "offered_request_rate", RequestsPerSecond, NEITHER, Records, Level;
    /// Arrivals, divided by the time until the last one was sent.
    AchievedRequestRate: "achieved_request_rate", RequestsPerSecond, HIGHER, Records, Level;
    /// How far the server's count of prompt tokens is from the client's; 0.3 is 30% more.
    InputLengthDrift: "input_length_drift", Ratio, NEITHER, Records, Level;
    /// How far the output tokens are from those asked for. A reply that may end early counts only if it ran over.
    OutputLengthDrift: "output_length_drift", Ratio, NEITHER, Records, Level;
    /// Prompt tokens that the server reports as cached.
    TotalCachedTokens: "total_cached_tokens", Tokens, HIGHER, Records, Total;
    /// The share of prompt tokens that the server reports as cached.
    CachedTokenShare: "cached_token_share", Ratio, HIGHER, Records, Level;
    /// The share of a trace's hashed tokens that one unlimited cache would have held.
    IdealCachedTokenShare: "ideal_cached_token_share", Ratio, NEITHER, Records, Level;
    /// The share of prompt tokens that no earlier request had.
    CacheMissUnavoidableShare: "cache_miss_unavoidable_share", Ratio, NEITHER, Records, Level;
    /// The share of prompt tokens that only other pods had seen.
    CacheMissWrongPodShare: "cache_miss_wrong_pod_share", Ratio, LOWER, Records, Level;
    /// Answer probes that were answered during the load.
    Probes: "probes", Requests, NEITHER, Records, Total;
    /// The share of probes that got their code word back.
    ProbeAccuracy: "probe_accuracy", Ratio, HIGHER, Records, Level;
    /// Replies that held the code word of another request.
    ProbeLeaks: "probe_leaks", Requests, LOWER, Records, Total;
    /// Answer probes that were sent to the idle server before the load.
    IdleProbes: "idle_probes", Count, NEITHER, Records, Level;
    /// The share of idle probes that got their code word back.
    IdleProbeAccuracy: "idle_probe_accuracy", Ratio, HIGHER, Records, Level;
    /// Conversations and sessions that began.
    Sessions: "sessions", Sessions, NEITHER, Records, Total;
    /// Sessions whose every request succeeded. `duration` cuts an agent's session short, so these are the shorter ones.
    SessionsCompleted: "sessions_completed", Sessions, HIGHER, Records, Total;
    /// Successful requests without usage from the server, whose token counts are the client's.
    RequestsWithEstimatedTokens: "requests_with_estimated_tokens", Requests, NEITHER, Records, Total;
    /// Requests whose first tokens seem to have waited for a TCP acknowledgement.
    RequestsWithHeldFirstTokens: "requests_with_held_first_tokens", Requests, NEITHER, Records, Total;
    /// Streamed replies that arrived all at once.
    RequestsBuffered: "requests_buffered", Requests, NEITHER, Records, Total;
    /// Replies whose first event came long before their tokens.
    RequestsWithEarlyRole: "requests_with_early_role", Requests, NEITHER, Records, Total;
    /// Successful requests whose first event had usage.
    RequestsWithCountedFirstChunk: "requests_with_counted_first_chunk", Requests, NEITHER, Records, Total;
    /// Requests that waited in the client because of `max-concurrency`.
    RequestsHeldByCap: "requests_held_by_cap", Requests, NEITHER, Records, Total;
    /// Reasoning tokens that the server counted and did not stream.
    TotalHiddenTokens: "total_hidden_tokens", Tokens, NEITHER, Records, Total;
    /// The connections that carried the load.
    Connections: "connections", Count, NEITHER, Records, Level;
    /// The mean number of tokens in a chunk. Over 1, ITL is the time between chunks.
    TokensPerChunk: "tokens_per_chunk", Ratio, NEITHER, Records, Level;
    /// Requests that failed in the aftermath of an event.
    RequestsLost: "requests_lost", Requests, LOWER, Events, Level, "count of lost requests";
    /// Lost requests that failed before their first token.
    RequestsRefused: "requests_refused", Requests, LOWER, Events, Level, "count of refused requests";
    /// Lost requests that failed in mid-stream.
    RequestsCut: "requests_cut", Requests, LOWER, Events, Level, "count of cut requests";
    /// Lost requests that timed out.
    RequestsStalled: "requests_stalled", Requests, LOWER, Events, Level, "count of stalled requests";
    /// The longest TTFT of a successful request in the aftermath of an event.
    WorstTtftMs: "worst_ttft_ms", Milliseconds, LOWER, Events, Level, "worst TTFT after an event";
    /// The longest E2EL of a successful request in the aftermath of an event.
    WorstE2elMs: "worst_e2el_ms", Milliseconds, LOWER, Events, Level, "worst end-to-end latency after an event";
    /// The longest time from an event until errors and latency were back to normal. It is null if they never were.
    RecoveryS: "recovery_s", Seconds, LOWER, Events, Level, "recovery time";
    /// The longest time from an event until the prefix cache was warm again.
    CacheRecoveryS: "cache_recovery_s", Seconds, LOWER, Events, Level, "recovery time of the cache";
    /// The time from applying the objects, or starting the processes, until the first completion.
    StartupS: "startup_s", Seconds, LOWER, Start, Level, "startup time";
    /// The part of `startup_s` until the pod had a node.
    StartupSchedulingS: "startup_scheduling_s", Seconds, LOWER, Start, Level, "scheduling time";
    /// The part of `startup_s` from having a node until the containers ran, including volumes and init containers.
    StartupImagePullS: "startup_image_pull_s", Seconds, LOWER, Start, Level, "image pull time";
    /// The part of `startup_s` from running until ready.
    StartupModelLoadS: "startup_model_load_s", Seconds, LOWER, Start, Level, "model load time";
    /// The part of `startup_s` from ready until the first completion.
    StartupReadinessS: "startup_readiness_s", Seconds, LOWER, Start, Level, "time from readiness to a first completion";
    /// The GPUs that the engines held during the load. An elastic case has their mean.
    Gpus: "gpus", Count, LOWER, Hardware, Level, "count of GPUs";
    /// The GPUs that the engines held, times the length of the load.
    GpuSeconds: "gpu_seconds", Seconds, LOWER, Hardware, Total, "GPU time";
    /// `output_throughput`, divided by `gpus`.
    OutputThroughputPerGpu: "output_throughput_per_gpu", TokensPerSecond, HIGHER, Hardware, Level, "output throughput per GPU";
    /// `total_token_throughput`, divided by `gpus`. Cached prompt tokens count.
    TotalTokenThroughputPerGpu: "total_token_throughput_per_gpu", TokensPerSecond, HIGHER, Hardware, Level, "token throughput per GPU";
    /// 1 / median TPOT. For agents, 1 / the p90 of each request's E2EL divided by its output tokens.
    OutputTokensPerSPerUser: "output_tokens_per_s_per_user", TokensPerSecond, HIGHER, Records, Level, "speed per user";
    /// The price of `gpu_seconds`, divided by the millions of output tokens.
    CostPerMillionOutputTokens: "cost_per_million_output_tokens", Dollars, LOWER, Hardware, Level;
    /// The price of `gpu_seconds`, divided by the millions of prompt and output tokens.
    CostPerMillionTokens: "cost_per_million_tokens", Dollars, LOWER, Hardware, Level;
    /// The price of the GPUs for 730 hours.
    CostPerMonth: "cost_per_month", Dollars, LOWER, Hardware, Level;
    /// The mean power of all GPUs, times `duration`. Idle power is not subtracted.
    TotalGpuEnergyJ: "total_gpu_energy_j", Joules, LOWER, Hardware, Total, "GPU energy";
    /// The mean power of one GPU.
    AvgPowerW: "avg_power_w", Watts, LOWER, Hardware, Level, "mean power of a GPU";
    /// The mean power of all GPUs together.
    AvgTotalGpuPowerW: "avg_total_gpu_power_w", Watts, LOWER, Hardware, Level, "mean power of all GPUs";
    /// The energy of all GPUs, divided by the output tokens.
    JoulesPerOutputToken: "joules_per_output_token", JoulesPerToken, LOWER, Hardware, Level, "energy per output token";
    /// The energy of all GPUs, divided by the prompt and output tokens.
    JoulesPerTotalToken: "joules_per_total_token", JoulesPerToken, LOWER, Hardware, Level, "energy per token";
    /// The energy of the GPUs that only prefill.
    PrefillGpuEnergyJ: "prefill_gpu_energy_j", Joules, LOWER, Hardware, Total, "prefill energy";
    /// The energy of the GPUs that only decode.
    DecodeGpuEnergyJ: "decode_gpu_energy_j", Joules, LOWER, Hardware, Total, "decode energy";
    /// The mean power of one prefill GPU.
    PrefillAvgPowerW: "prefill_avg_power_w", Watts, LOWER, Hardware, Level, "mean power of a prefill GPU";
    /// The mean power of one decode GPU.
    DecodeAvgPowerW: "decode_avg_power_w", Watts, LOWER, Hardware, Level, "mean power of a decode GPU";
    /// The energy of the prefill GPUs, divided by the prompt tokens.
    PrefillJoulesPerInputToken: "prefill_joules_per_input_token", JoulesPerToken, LOWER, Hardware, Level, "prefill energy per input token";
    /// The energy of the decode GPUs, divided by the output tokens.
    DecodeJoulesPerOutputToken: "decode_joules_per_output_token", JoulesPerToken, LOWER, Hardware, Level, "decode energy per output token";
    /// The share of the load over which energy was measured.
    EnergyCoverage: "energy_coverage", Ratio, NEITHER, Hardware, Level;
    /// The mean utilization of the GPUs.
    AvgUtilPct: "avg_util_pct", Percent, NEITHER, Hardware, Level, "GPU utilization";
    /// The share of the load for which the worst GPU was slowed by heat or by its hardware.
    GpuThrottledShare: "gpu_throttled_share", Ratio, LOWER, Hardware, Level, "GPU throttling";
    /// The share of scheduler periods in which an engine ran into its CPU limit.
    CpuThrottledShare: "cpu_throttled_share", Ratio, LOWER, Hardware, Level, "CPU throttling";
    /// The share of the host's CPU time that its hypervisor gave to others.
    CpuStealShare: "cpu_steal_share", Ratio, LOWER, Hardware, Level, "CPU steal time";
    /// The engines' own mean time to the first token. vLLM, SGLang, TensorRT-LLM and Dynamo's frontend export it.
    ServerMeanTtftMs: "server_mean_ttft_ms", Milliseconds, LOWER, Engines, Level, "TTFT in the engines";
    /// The mean wait for a place in the batch. vLLM, SGLang and TensorRT-LLM export it.
    ServerMeanQueueMs: "server_mean_queue_ms", Milliseconds, LOWER, Engines, Level, "queue time";
    /// The mean time to compute a prompt. vLLM, SGLang, TensorRT-LLM and llama.cpp export it.
    ServerMeanPrefillMs: "server_mean_prefill_ms", Milliseconds, LOWER, Engines, Level, "prefill time";
    /// The mean time to move a request's KV cache. SGLang exports it, and vLLM with NIXL or Mooncake.
    ServerMeanKvTransferMs: "server_mean_kv_transfer_ms", Milliseconds, LOWER, Engines, Level, "KV-transfer time";
    /// The engines' own mean time from the first token to the last.
    ServerMeanDecodeMs: "server_mean_decode_ms", Milliseconds, LOWER, Engines, Level, "decode time";
    /// The share of prompt tokens that the engines found in their prefix cache, or in an offloaded one.
    ServerCachedTokenShare: "server_cached_token_share", Ratio, HIGHER, Engines, Level, "cached share in the engines";
    /// The share of images that vLLM found in its cache.
    ServerImageCacheHitShare: "server_image_cache_hit_share", Ratio, NEITHER, Engines, Level, "share of images that were cached";
    /// Requests that vLLM or SGLang put out of the batch.
    ServerPreemptions: "server_preemptions", Requests, LOWER, Engines, Total, "count of preemptions";
    /// The mean rate of one KV transfer.
    KvTransferGbPerS: "kv_transfer_gb_per_s", GigabytesPerSecond, HIGHER, Engines, Level, "KV-transfer rate";
    /// KV transfers that failed.
    KvTransferFailures: "kv_transfer_failures", Requests, LOWER, Engines, Total, "count of failed KV transfers";
    /// The percentage of draft tokens that were accepted. Random words distort it, so use real text.
    SpecDecodeAcceptanceRate: "spec_decode_acceptance_rate", Percent, HIGHER, Engines, Level;
    /// 1 + accepted tokens / drafts. For SGLang it is the last reading.
    SpecDecodeAcceptanceLength: "spec_decode_acceptance_length", Ratio, HIGHER, Engines, Level;
    /// The share of the load's time that was spent fetching an engine's metrics, including the network's time.
    MetricsFetchShare: "metrics_fetch_share", Ratio, NEITHER, Engines, Level;
    /// How far the clocks of several clients may differ.
    ClockSkewBoundMs: "clock_skew_bound_ms", Milliseconds, NEITHER, Records, Level;

    @latencies {
        /// From sending, before connecting, to the first token of a stream.
        Ttft: "ttft", "TTFT";
        /// (E2EL − TTFT) / the tokens after the first event. A reply of one token has none.
        Tpot: "tpot", "TPOT";
        /// From one token event to the next, pooled over all requests.
        Itl: "itl", "inter-token latency";
        /// From sending to the last token, or to the end of an unstreamed reply.
        E2el: "e2el", "end-to-end latency";
        /// TTFT from when the request was due. It is reported where arrivals have a schedule.
        TtftFromSchedule: "ttft_from_schedule", "TTFT from the schedule";
        /// E2EL from when the request was due. It is reported where arrivals have a schedule.
        E2elFromSchedule: "e2el_from_schedule", "end-to-end latency from the schedule";
        /// The wait in the client because of `max-concurrency`. It is reported if `percentile-metrics` names it.
        ClientQueueTime: "client_queue_time", "wait for a free slot";
        /// `client_queue_time` plus E2EL. It is reported if `percentile-metrics` names it.
        E2elIncludingClientQueue: "e2el_including_client_queue", "end-to-end latency with the wait for a slot";
        /// The delay that is the client's own fault, over all attempts.
        ClientLag: "client_lag", "client lag";
        /// From sending to the first event, where that is not the first token.
        FirstChunk: "first_chunk", "time to the first chunk";
        /// From sending to the first token that is not reasoning, where that is not the first token.
        FirstAnswer: "first_answer", "time to the first answer";
        /// From a completed session's first request to its last token.
        Session: "session", "session time";
    }
}

/// The evidence from which a metric is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Records,
    /// The records, counted under the goodput limits.
    Limits,
    /// The engines' own counters.
    Engines,
    /// The records, with the deployment's GPUs, their price and their telemetry.
    Hardware,
    /// The records, with the events of a drill.
    Events,
    /// The start of the engines.
    Start,
    /// The steps of a capacity search.
    Search,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The metric grows with the length of the load.
    Total,
    /// The metric is about the same for a longer load of the same kind.
    Level,
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
#[display(rename_all = "lowercase")]
pub enum Statistic {
    Mean,
    Median,
    Std,
    /// A result has a percentile only where `metric-percentiles` asks for it.
    #[display("p{_0}")]
    Percentile(f64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Direction {
    #[default]
    #[serde(rename = "lower")]
    LowerIsBetter,
    #[serde(rename = "higher")]
    HigherIsBetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Milliseconds,
    Seconds,
    Requests,
    Sessions,
    Tokens,
    RequestsPerSecond,
    TokensPerSecond,
    GigabytesPerSecond,
    /// This stands for whichever currency the price was given in.
    Dollars,
    Joules,
    JoulesPerToken,
    Watts,
    Percent,
    Count,
    /// A plain number, such as a share between 0 and 1.
    Ratio,
}

#[derive(Debug, thiserror::Error)]
#[error("unknown metric `{name}`{suggestion}")]
pub struct UnknownMetric {
    name: String,
    suggestion: String,
}

impl Metric {
    /// The key may also be a class's, such as `classes.batch.p99_ttft_ms`.
    pub fn of_key(key: &str) -> Result<Self, UnknownMetric> {
        split_class(key).1.parse()
    }

    pub fn unit(self) -> Unit {
        self.row().unit
    }

    /// A metric that is often 0 may rise by this much, in its own unit, on top of a gate's threshold.
    pub fn tolerance(self) -> Option<f64> {
        match self {
            Self::RequestsLost | Self::RequestsRefused | Self::RequestsCut | Self::RequestsStalled => Some(2.0),
            Self::RecoveryS | Self::CacheRecoveryS => Some(5.0),
            // Kubernetes states a pod's times in whole seconds.
            Self::StartupSchedulingS | Self::StartupImagePullS | Self::StartupModelLoadS | Self::StartupReadinessS => {
                Some(2.0)
            }
            _ => None,
        }
    }

    /// A tail depends on a few slow requests.
    pub fn is_tail(self) -> bool {
        matches!(self, Self::Latency(Statistic::Percentile(90.0..), _))
    }

    /// The metric is the share of requests that went wrong, or the share that did not.
    pub fn is_share_of_requests(self) -> bool {
        matches!(self, Self::ErrorRate | Self::SloAttainment | Self::InvalidReplyShare)
    }
}

impl FromStr for Metric {
    type Err = UnknownMetric;

    fn from_str(name: &str) -> Result<Self, UnknownMetric> {
        if let Some(metric) = Self::named(name) {
            return Ok(metric);
        }
        let percent = name.strip_prefix('p').and_then(|rest| rest.split('_').next()?.parse().ok());
        let percentile = Statistic::Percentile(percent.filter(|it| (0.0..=100.0).contains(it)).unwrap_or(99.0));
        let statistics = [Statistic::Mean, Statistic::Median, Statistic::Std, percentile];
        let latencies = Latency::all().flat_map(|latency| statistics.map(|it| Self::Latency(it, latency)));
        let keys: Vec<_> = latencies.chain(Self::SCALARS.iter().copied()).map(|it| it.to_string()).collect();
        let is_bare = |latency: &Latency| latency.name().eq_ignore_ascii_case(name.trim_end_matches("_ms"));
        let suggestion = match Latency::all().find(is_bare) {
            Some(bare) => format!("; name a statistic of it, such as `{}` or `{}`", bare.median(), bare.p99()),
            None => text::suggestion(name, &keys.iter().map(String::as_str).collect::<Vec<_>>()),
        };
        Err(UnknownMetric { name: name.into(), suggestion })
    }
}

/// Gives `median TTFT` for `median_ttft_ms`. A key that is not in the table stays as it is.
pub fn in_words(key: &str) -> String {
    let (class, rest) = split_class(key);
    let Some(metric) = Metric::named(rest) else { return key.into() };
    let words = metric.row().words.map_or_else(|| rest.replace('_', " "), Into::into);
    let words = match metric {
        Metric::Latency(Statistic::Std, _) => format!("the spread of {words}"),
        Metric::Latency(statistic, _) => format!("{statistic} {words}"),
        _ => words,
    };
    class.map_or(words.clone(), |class| format!("{words} for {class} requests"))
}

impl Latency {
    pub fn name(self) -> &'static str {
        self.mean().row().stem
    }

    pub const fn mean(self) -> Metric {
        Metric::Latency(Statistic::Mean, self)
    }

    pub const fn median(self) -> Metric {
        Metric::Latency(Statistic::Median, self)
    }

    pub const fn p99(self) -> Metric {
        Metric::Latency(Statistic::Percentile(99.0), self)
    }
}

impl Statistic {
    fn named(name: &str) -> Option<Self> {
        let percentile = || {
            let percent = name.strip_prefix('p')?.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))?;
            Some(Self::Percentile(percent)).filter(|percentile| percentile.to_string() == name)
        };
        match name {
            "mean" => Some(Self::Mean),
            "median" => Some(Self::Median),
            "std" => Some(Self::Std),
            _ => percentile(),
        }
    }

    fn rank(self) -> f64 {
        match self {
            Self::Mean => -3.0,
            Self::Median => -2.0,
            Self::Std => -1.0,
            Self::Percentile(percent) => percent,
        }
    }
}

impl Eq for Statistic {}

impl Ord for Statistic {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank().total_cmp(&other.rank())
    }
}

impl PartialOrd for Statistic {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Unit {
    /// The symbol follows a number. A plain number has none.
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Milliseconds => "ms",
            Self::Seconds => "s",
            Self::Requests => "req",
            Self::Tokens => "tok",
            Self::RequestsPerSecond => "req/s",
            Self::TokensPerSecond => "tok/s",
            Self::GigabytesPerSecond => "GB/s",
            Self::Dollars => "$",
            Self::Joules => "J",
            Self::JoulesPerToken => "J/tok",
            Self::Watts => "W",
            Self::Percent => "%",
            Self::Sessions | Self::Count | Self::Ratio => "",
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Milliseconds | Self::Seconds)
    }

    /// Converts a value that was measured on a simulator which ran `speedup` times faster than its model.
    pub fn to_model_time(self, value: f64, speedup: f64) -> f64 {
        match self {
            // GPUs cost money and energy by the hour.
            Self::Milliseconds | Self::Seconds | Self::Dollars | Self::Joules | Self::JoulesPerToken => value * speedup,
            Self::RequestsPerSecond | Self::TokensPerSecond | Self::GigabytesPerSecond => value / speedup,
            Self::Requests
            | Self::Sessions
            | Self::Tokens
            | Self::Watts
            | Self::Percent
            | Self::Count
            | Self::Ratio => value,
        }
    }
}

/// The direction of another tool's metric, such as `SERVER_MEDIAN_TTFT` or `TOKENS_PER_SEC`, by the words in its name.
///
/// `None` where the words say neither, or both.
pub fn direction_by_words(name: &str) -> Option<Direction> {
    const LOWER: &[&str] = &["ttft", "tpot", "itl", "e2el", "latency", "time", "duration", "ms", "memory"];
    const HIGHER: &[&str] =
        &["throughput", "goodput", "bandwidth", "tps", "qps", "rps", "per_s", "per_sec", "per_second"];
    let words = format!("_{}_", name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_"));
    let has = |list: &[&str]| list.iter().any(|word| words.contains(&format!("_{word}_")));
    match (has(LOWER), has(HIGHER)) {
        (true, false) => Some(LowerIsBetter),
        (false, true) => Some(HigherIsBetter),
        _ => None,
    }
}
