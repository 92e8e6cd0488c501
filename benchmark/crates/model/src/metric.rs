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
        $($variant:ident: $key:literal, $unit:ident, $better:ident, $source:ident, $extent:ident $(, $words:literal)?;)*
        @latencies { $($latency:ident: $stem:literal, $phrase:literal;)* }
    ) => {
        /// A metric displays as its key in `bench_results.json`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
        pub enum Metric {
            $(#[display($key)] $variant,)*
            #[display("{_0}_{}_ms", _1.name())]
            Latency(Statistic, Latency),
        }

        /// Each latency is reported as `<statistic>_<name>_ms`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Latency { $($latency,)* }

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

metrics! {
    Duration: "duration", Seconds, LOWER, Records, Total;
    Completed: "completed", Requests, HIGHER, Records, Total, "count of successes";
    Failed: "failed", Requests, LOWER, Records, Total, "count of failures";
    ErrorRate: "error_rate", Ratio, LOWER, Records, Level;
    Cancelled: "cancelled", Requests, NEITHER, Records, Total, "count of cancellations";
    RepliesWithSchema: "replies_with_schema", Requests, NEITHER, Records, Total;
    InvalidReplyShare: "invalid_reply_share", Ratio, LOWER, Records, Level, "share of invalid replies";
    RequestsUnstreamed: "requests_unstreamed", Requests, NEITHER, Records, Total;
    TotalInputSequences: "total_input_sequences", Count, NEITHER, Records, Total;
    InputSequenceThroughput: "input_sequence_throughput", RequestsPerSecond, HIGHER, Records, Level, "throughput of inputs";
    TotalGeneratedImages: "total_generated_images", Count, NEITHER, Records, Total;
    TotalInputTokens: "total_input_tokens", Tokens, NEITHER, Records, Total;
    TotalOutputTokens: "total_output_tokens", Tokens, NEITHER, Records, Total;
    RequestThroughput: "request_throughput", RequestsPerSecond, HIGHER, Records, Level;
    RequestGoodput: "request_goodput", RequestsPerSecond, HIGHER, Limits, Level, "goodput";
    RequestGoodputFromSchedule: "request_goodput_from_schedule", RequestsPerSecond, HIGHER, Limits, Level, "goodput from the schedule";
    SloAttainment: "slo_attainment", Ratio, HIGHER, Limits, Level, "SLO attainment";
    OutputThroughput: "output_throughput", TokensPerSecond, HIGHER, Records, Level;
    TotalTokenThroughput: "total_token_throughput", TokensPerSecond, HIGHER, Records, Level;
    MaxOutputTokensPerS: "max_output_tokens_per_s", TokensPerSecond, HIGHER, Records, Level;
    MaxConcurrentRequests: "max_concurrent_requests", Requests, NEITHER, Records, Level;
    SteadyRequestThroughput: "steady_request_throughput", RequestsPerSecond, HIGHER, Records, Level;
    SteadyOutputThroughput: "steady_output_throughput", TokensPerSecond, HIGHER, Records, Level;
    CapacityRequestRate: "capacity_request_rate", RequestsPerSecond, HIGHER, Search, Level;
    CapacityConcurrency: "capacity_concurrency", Count, HIGHER, Search, Level;
    CapacityTrafficScale: "capacity_traffic_scale", Ratio, HIGHER, Search, Level, "capacity in times the recorded traffic";
    CapacityUpperBound: "capacity_upper_bound", Count, HIGHER, Search, Level, "upper bound of the capacity";
    CapacityFewest: "capacity_fewest", Count, LOWER, Search, Level, "fewest replicas";
    CapacityTooFew: "capacity_too_few", Count, LOWER, Search, Level, "most replicas that miss the SLO";
    SloUsage: "slo_usage", Ratio, LOWER, Limits, Level, "SLO usage";
    SloUsageSpread: "slo_usage_spread", Ratio, NEITHER, Limits, Level, "spread of the SLO usage";
    QueueGrowth: "queue_growth", Ratio, NEITHER, Records, Level;
    OfferedRequestRate: "offered_request_rate", RequestsPerSecond, NEITHER, Records, Level;
    AchievedRequestRate: "achieved_request_rate", RequestsPerSecond, HIGHER, Records, Level;
    InputLengthDrift: "input_length_drift", Ratio, NEITHER, Records, Level;
    OutputLengthDrift: "output_length_drift", Ratio, NEITHER, Records, Level;
    TotalCachedTokens: "total_cached_tokens", Tokens, HIGHER, Records, Total;
    CachedTokenShare: "cached_token_share", Ratio, HIGHER, Records, Level;
    IdealCachedTokenShare: "ideal_cached_token_share", Ratio, NEITHER, Records, Level;
    CacheMissUnavoidableShare: "cache_miss_unavoidable_share", Ratio, NEITHER, Records, Level;
    CacheMissWrongPodShare: "cache_miss_wrong_pod_share", Ratio, LOWER, Records, Level;
    Probes: "probes", Requests, NEITHER, Records, Total;
    ProbeAccuracy: "probe_accuracy", Ratio, HIGHER, Records, Level;
    ProbeLeaks: "probe_leaks", Requests, LOWER, Records, Total;
    IdleProbes: "idle_probes", Count, NEITHER, Records, Level;
    IdleProbeAccuracy: "idle_probe_accuracy", Ratio, HIGHER, Records, Level;
    Sessions: "sessions", Sessions, NEITHER, Records, Total;
    SessionsCompleted: "sessions_completed", Sessions, HIGHER, Records, Total;
    RequestsWithEstimatedTokens: "requests_with_estimated_tokens", Requests, NEITHER, Records, Total;
    RequestsWithHeldFirstTokens: "requests_with_held_first_tokens", Requests, NEITHER, Records, Total;
    RequestsBuffered: "requests_buffered", Requests, NEITHER, Records, Total;
    RequestsWithEarlyRole: "requests_with_early_role", Requests, NEITHER, Records, Total;
    RequestsWithCountedFirstChunk: "requests_with_counted_first_chunk", Requests, NEITHER, Records, Total;
    RequestsHeldByCap: "requests_held_by_cap", Requests, NEITHER, Records, Total;
    TotalHiddenTokens: "total_hidden_tokens", Tokens, NEITHER, Records, Total;
    Connections: "connections", Count, NEITHER, Records, Level;
    TokensPerChunk: "tokens_per_chunk", Ratio, NEITHER, Records, Level;
    RequestsLost: "requests_lost", Requests, LOWER, Events, Level, "count of lost requests";
    RequestsRefused: "requests_refused", Requests, LOWER, Events, Level, "count of refused requests";
    RequestsCut: "requests_cut", Requests, LOWER, Events, Level, "count of cut requests";
    RequestsStalled: "requests_stalled", Requests, LOWER, Events, Level, "count of stalled requests";
    WorstTtftMs: "worst_ttft_ms", Milliseconds, LOWER, Events, Level, "worst TTFT after an event";
    WorstE2elMs: "worst_e2el_ms", Milliseconds, LOWER, Events, Level, "worst end-to-end latency after an event";
    RecoveryS: "recovery_s", Seconds, LOWER, Events, Level, "recovery time";
    CacheRecoveryS: "cache_recovery_s", Seconds, LOWER, Events, Level, "recovery time of the cache";
    StartupS: "startup_s", Seconds, LOWER, Start, Level, "startup time";
    StartupSchedulingS: "startup_scheduling_s", Seconds, LOWER, Start, Level, "scheduling time";
    StartupImagePullS: "startup_image_pull_s", Seconds, LOWER, Start, Level, "image pull time";
    StartupModelLoadS: "startup_model_load_s", Seconds, LOWER, Start, Level, "model load time";
    StartupReadinessS: "startup_readiness_s", Seconds, LOWER, Start, Level, "time from readiness to a first completion";
    Gpus: "gpus", Count, LOWER, Hardware, Level, "count of GPUs";
    GpuSeconds: "gpu_seconds", Seconds, LOWER, Hardware, Total, "GPU time";
    OutputThroughputPerGpu: "output_throughput_per_gpu", TokensPerSecond, HIGHER, Hardware, Level, "output throughput per GPU";
    TotalTokenThroughputPerGpu: "total_token_throughput_per_gpu", TokensPerSecond, HIGHER, Hardware, Level, "token throughput per GPU";
    OutputTokensPerSPerUser: "output_tokens_per_s_per_user", TokensPerSecond, HIGHER, Records, Level, "speed per user";
    CostPerMillionOutputTokens: "cost_per_million_output_tokens", Dollars, LOWER, Hardware, Level;
    CostPerMillionTokens: "cost_per_million_tokens", Dollars, LOWER, Hardware, Level;
    CostPerMonth: "cost_per_month", Dollars, LOWER, Hardware, Level;
    TotalGpuEnergyJ: "total_gpu_energy_j", Joules, LOWER, Hardware, Total, "GPU energy";
    AvgPowerW: "avg_power_w", Watts, LOWER, Hardware, Level, "mean power of a GPU";
    AvgTotalGpuPowerW: "avg_total_gpu_power_w", Watts, LOWER, Hardware, Level, "mean power of all GPUs";
    JoulesPerOutputToken: "joules_per_output_token", JoulesPerToken, LOWER, Hardware, Level, "energy per output token";
    JoulesPerTotalToken: "joules_per_total_token", JoulesPerToken, LOWER, Hardware, Level, "energy per token";
    PrefillGpuEnergyJ: "prefill_gpu_energy_j", Joules, LOWER, Hardware, Total, "prefill energy";
    DecodeGpuEnergyJ: "decode_gpu_energy_j", Joules, LOWER, Hardware, Total, "decode energy";
    PrefillAvgPowerW: "prefill_avg_power_w", Watts, LOWER, Hardware, Level, "mean power of a prefill GPU";
    DecodeAvgPowerW: "decode_avg_power_w", Watts, LOWER, Hardware, Level, "mean power of a decode GPU";
    PrefillJoulesPerInputToken: "prefill_joules_per_input_token", JoulesPerToken, LOWER, Hardware, Level, "prefill energy per input token";
    DecodeJoulesPerOutputToken: "decode_joules_per_output_token", JoulesPerToken, LOWER, Hardware, Level, "decode energy per output token";
    EnergyCoverage: "energy_coverage", Ratio, NEITHER, Hardware, Level;
    AvgUtilPct: "avg_util_pct", Percent, NEITHER, Hardware, Level, "GPU utilization";
    GpuThrottledShare: "gpu_throttled_share", Ratio, LOWER, Hardware, Level, "GPU throttling";
    CpuThrottledShare: "cpu_throttled_share", Ratio, LOWER, Hardware, Level, "CPU throttling";
    CpuStealShare: "cpu_steal_share", Ratio, LOWER, Hardware, Level, "CPU steal time";
    ServerMeanTtftMs: "server_mean_ttft_ms", Milliseconds, LOWER, Engines, Level, "TTFT in the engines";
    ServerMeanQueueMs: "server_mean_queue_ms", Milliseconds, LOWER, Engines, Level, "queue time";
    ServerMeanPrefillMs: "server_mean_prefill_ms", Milliseconds, LOWER, Engines, Level, "prefill time";
    ServerMeanKvTransferMs: "server_mean_kv_transfer_ms", Milliseconds, LOWER, Engines, Level, "KV-transfer time";
    ServerMeanDecodeMs: "server_mean_decode_ms", Milliseconds, LOWER, Engines, Level, "decode time";
    ServerCachedTokenShare: "server_cached_token_share", Ratio, HIGHER, Engines, Level, "cached share in the engines";
    ServerImageCacheHitShare: "server_image_cache_hit_share", Ratio, NEITHER, Engines, Level, "share of images that were cached";
    ServerPreemptions: "server_preemptions", Requests, LOWER, Engines, Total, "count of preemptions";
    KvTransferGbPerS: "kv_transfer_gb_per_s", GigabytesPerSecond, HIGHER, Engines, Level, "KV-transfer rate";
    KvTransferFailures: "kv_transfer_failures", Requests, LOWER, Engines, Total, "count of failed KV transfers";
    SpecDecodeAcceptanceRate: "spec_decode_acceptance_rate", Percent, HIGHER, Engines, Level;
    SpecDecodeAcceptanceLength: "spec_decode_acceptance_length", Ratio, HIGHER, Engines, Level;
    MetricsFetchShare: "metrics_fetch_share", Ratio, NEITHER, Engines, Level;
    ClockSkewBoundMs: "clock_skew_bound_ms", Milliseconds, NEITHER, Records, Level;

    @latencies {
        Ttft: "ttft", "TTFT";
        Tpot: "tpot", "TPOT";
        Itl: "itl", "inter-token latency";
        E2el: "e2el", "end-to-end latency";
        TtftFromSchedule: "ttft_from_schedule", "TTFT from the schedule";
        E2elFromSchedule: "e2el_from_schedule", "end-to-end latency from the schedule";
        ClientQueueTime: "client_queue_time", "wait for a free slot";
        E2elIncludingClientQueue: "e2el_including_client_queue", "end-to-end latency with the wait for a slot";
        ClientLag: "client_lag", "client lag";
        FirstChunk: "first_chunk", "time to the first chunk";
        FirstAnswer: "first_answer", "time to the first answer";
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
