//! The one table of the numbers in `bench_results.json`: their names, units and which way is better.

use crate::options::split_class;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use self::Direction::{HigherIsBetter, LowerIsBetter};
use crate::text;

/// What a comparison judges unless it is told otherwise, and how much worse each may get.
const DEFAULT_COMPARED: [Metric; 4] =
    [Latency::Ttft.median(), Latency::Tpot.median(), Latency::E2el.median(), Metric::OutputThroughput];
pub const DEFAULT_THRESHOLD_PCT: f64 = 5.0;

/// Those of each class where there are any, since a median over all could hide what happens to the smaller one.
pub fn default_compared(classes: &[&str]) -> Vec<String> {
    let prefixes = classes.iter().map(|class| format!("classes.{class}.")).chain(classes.is_empty().then(String::new));
    prefixes.flat_map(|prefix| DEFAULT_COMPARED.map(|metric| format!("{prefix}{metric}"))).collect()
}

/// Declares each metric together with its row, so that none can lack one.
macro_rules! metrics {
    ($($variant:ident: $name:literal, $unit:ident, $direction:expr;)* @latencies { $($latency:ident: $stem:literal,)* }) => {
        /// Its `Display` is its key.
        #[derive(Clone, Copy, Debug, PartialEq, Display)]
        pub enum Metric {
            $(#[display($name)] $variant,)*
            #[display("{_0}_{}_ms", _1.name())]
            Latency(Statistic, Latency),
        }

        impl Metric {
            const SCALARS: &[Self] = &[$(Self::$variant),*];

            fn row(self) -> (&'static str, Unit, Option<Direction>) {
                match self {
                    $(Self::$variant => ($name, Unit::$unit, $direction),)*
                    Self::Latency(_, latency) => (latency.name(), Unit::Milliseconds, Some(LowerIsBetter)),
                }
            }
        }

        /// Each is reported as `<statistic>_<name>_ms`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Latency { $($latency,)* }

        impl Latency {
            pub fn all() -> impl Iterator<Item = Self> {
                [$(Self::$latency),*].into_iter()
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$latency => $stem,)* }
            }
        }
    };
}

metrics! {
    Duration: "duration", Seconds, Some(LowerIsBetter);
    Completed: "completed", Requests, Some(HigherIsBetter);
    Failed: "failed", Requests, Some(LowerIsBetter);
    ErrorRate: "error_rate", Ratio, Some(LowerIsBetter);
    TotalInputTokens: "total_input_tokens", Tokens, None;
    TotalOutputTokens: "total_output_tokens", Tokens, None;
    RequestThroughput: "request_throughput", RequestsPerSecond, Some(HigherIsBetter);
    RequestGoodput: "request_goodput", RequestsPerSecond, Some(HigherIsBetter);
    RequestGoodputFromSchedule: "request_goodput_from_schedule", RequestsPerSecond, Some(HigherIsBetter);
    SloAttainment: "slo_attainment", Ratio, Some(HigherIsBetter);
    OutputThroughput: "output_throughput", TokensPerSecond, Some(HigherIsBetter);
    TotalTokenThroughput: "total_token_throughput", TokensPerSecond, Some(HigherIsBetter);
    MaxOutputTokensPerS: "max_output_tokens_per_s", TokensPerSecond, Some(HigherIsBetter);
    MaxConcurrentRequests: "max_concurrent_requests", Requests, None;
    SteadyRequestThroughput: "steady_request_throughput", RequestsPerSecond, Some(HigherIsBetter);
    SteadyOutputThroughput: "steady_output_throughput", TokensPerSecond, Some(HigherIsBetter);
    CapacityRequestRate: "capacity_request_rate", RequestsPerSecond, Some(HigherIsBetter);
    CapacityConcurrency: "capacity_concurrency", Count, Some(HigherIsBetter);
    OfferedRequestRate: "offered_request_rate", RequestsPerSecond, None;
    AchievedRequestRate: "achieved_request_rate", RequestsPerSecond, Some(HigherIsBetter);
    InputLengthDrift: "input_length_drift", Ratio, None;
    OutputLengthDrift: "output_length_drift", Ratio, None;
    TotalCachedTokens: "total_cached_tokens", Tokens, Some(HigherIsBetter);
    CachedTokenShare: "cached_token_share", Ratio, Some(HigherIsBetter);
    IdealCachedTokenShare: "ideal_cached_token_share", Ratio, None;
    CacheMissUnavoidableShare: "cache_miss_unavoidable_share", Ratio, None;
    CacheMissWrongPodShare: "cache_miss_wrong_pod_share", Ratio, Some(LowerIsBetter);
    Probes: "probes", Requests, None;
    ProbeAccuracy: "probe_accuracy", Ratio, Some(HigherIsBetter);
    ProbeLeaks: "probe_leaks", Requests, Some(LowerIsBetter);
    IdleProbes: "idle_probes", Count, None;
    IdleProbeAccuracy: "idle_probe_accuracy", Ratio, Some(HigherIsBetter);
    Sessions: "sessions", Sessions, None;
    SessionsCompleted: "sessions_completed", Sessions, Some(HigherIsBetter);
    RequestsWithEstimatedTokens: "requests_with_estimated_tokens", Requests, None;
    RequestsWithHeldFirstTokens: "requests_with_held_first_tokens", Requests, None;
    RequestsBuffered: "requests_buffered", Requests, None;
    RequestsWithEarlyRole: "requests_with_early_role", Requests, None;
    RequestsWithCountedFirstChunk: "requests_with_counted_first_chunk", Requests, None;
    RequestsHeldByCap: "requests_held_by_cap", Requests, None;
    TotalHiddenTokens: "total_hidden_tokens", Tokens, None;
    Connections: "connections", Count, None;
    TokensPerChunk: "tokens_per_chunk", Ratio, None;
    Gpus: "gpus", Count, Some(LowerIsBetter);
    GpuSeconds: "gpu_seconds", Seconds, Some(LowerIsBetter);
    OutputThroughputPerGpu: "output_throughput_per_gpu", TokensPerSecond, Some(HigherIsBetter);
    TotalTokenThroughputPerGpu: "total_token_throughput_per_gpu", TokensPerSecond, Some(HigherIsBetter);
    OutputTokensPerSPerUser: "output_tokens_per_s_per_user", TokensPerSecond, Some(HigherIsBetter);
    CostPerMillionOutputTokens: "cost_per_million_output_tokens", Dollars, Some(LowerIsBetter);
    CostPerMillionTokens: "cost_per_million_tokens", Dollars, Some(LowerIsBetter);
    ServerMeanTtftMs: "server_mean_ttft_ms", Milliseconds, Some(LowerIsBetter);
    ServerMeanQueueMs: "server_mean_queue_ms", Milliseconds, Some(LowerIsBetter);
    ServerMeanPrefillMs: "server_mean_prefill_ms", Milliseconds, Some(LowerIsBetter);
    ServerMeanKvTransferMs: "server_mean_kv_transfer_ms", Milliseconds, Some(LowerIsBetter);
    ServerMeanDecodeMs: "server_mean_decode_ms", Milliseconds, Some(LowerIsBetter);
    ServerCachedTokenShare: "server_cached_token_share", Ratio, Some(HigherIsBetter);
    ServerPreemptions: "server_preemptions", Requests, Some(LowerIsBetter);
    KvTransferGbPerS: "kv_transfer_gb_per_s", GigabytesPerSecond, Some(HigherIsBetter);
    KvTransferFailures: "kv_transfer_failures", Requests, Some(LowerIsBetter);
    SpecDecodeAcceptanceRate: "spec_decode_acceptance_rate", Percent, Some(HigherIsBetter);
    SpecDecodeAcceptanceLength: "spec_decode_acceptance_length", Ratio, Some(HigherIsBetter);
    ClockSkewBoundMs: "clock_skew_bound_ms", Milliseconds, None;
    @latencies {
        Ttft: "ttft",
        Tpot: "tpot",
        Itl: "itl",
        E2el: "e2el",
        TtftFromSchedule: "ttft_from_schedule",
        E2elFromSchedule: "e2el_from_schedule",
        ClientQueueTime: "client_queue_time",
        E2elIncludingClientQueue: "e2el_including_client_queue",
        ClientLag: "client_lag",
        FirstChunk: "first_chunk",
        FirstAnswer: "first_answer",
        Session: "session",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
#[display(rename_all = "lowercase")]
pub enum Statistic {
    Mean,
    Median,
    Std,
    /// In the results only where `metric-percentiles` asks for it.
    #[display("p{_0}")]
    Percentile(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub enum Direction {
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
    /// Or whichever currency the price was given in.
    Dollars,
    Percent,
    /// Of something that does not grow with the length of a run.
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
    /// Of a latency, without its statistic and unit.
    pub fn stem(self) -> &'static str {
        self.row().0
    }

    /// Also takes a class's, such as `classes.batch.p99_ttft_ms`.
    pub fn of_key(key: &str) -> Result<Self, UnknownMetric> {
        split_class(key).1.parse()
    }

    /// Quicker than parsing where most keys are not ours, since it suggests nothing.
    pub fn named(key: &str) -> Option<Self> {
        let latency = || Self::latency_named(key).map(|(statistic, latency)| Self::Latency(statistic, latency));
        Self::SCALARS.iter().copied().find(|scalar| scalar.stem() == key).or_else(latency)
    }

    /// The two parts of a key such as `p99_ttft_ms`.
    pub fn latency_named(key: &str) -> Option<(Statistic, Latency)> {
        let (statistic, name) = key.strip_suffix("_ms")?.split_once('_')?;
        let latency = Latency::all().find(|latency| latency.name() == name)?;
        let statistic = Statistic::like(statistic).into_iter().find(|known| known.to_string() == statistic)?;
        Some((statistic, latency))
    }

    pub fn unit(self) -> Unit {
        self.row().1
    }

    /// Whether the harness saw it of the deployment, so that records alone cannot give it.
    pub fn is_observed(self) -> bool {
        const STEMS: [&str; 6] = ["server_", "kv_transfer_", "spec_decode_", "gpu", "cost_", "capacity_"];
        STEMS.iter().any(|stem| self.stem().contains(stem))
    }

    /// `None` where the number describes the load and neither way is better.
    pub fn direction(self) -> Option<Direction> {
        self.row().2
    }
}

impl FromStr for Metric {
    type Err = UnknownMetric;

    fn from_str(name: &str) -> Result<Self, UnknownMetric> {
        if let Some(metric) = Self::named(name) {
            return Ok(metric);
        }
        let latencies = Latency::all().flat_map(|latency| Statistic::like(name).map(|it| Self::Latency(it, latency)));
        let keys: Vec<_> = latencies.chain(Self::SCALARS.iter().copied()).map(|it| it.to_string()).collect();
        let is_bare = |latency: &Latency| latency.name().eq_ignore_ascii_case(name.trim_end_matches("_ms"));
        let suggestion = match Latency::all().find(is_bare) {
            Some(bare) => format!("; name a statistic of it, such as `{}` or `{}`", bare.median(), bare.p99()),
            None => text::suggestion(name, &keys.iter().map(String::as_str).collect::<Vec<_>>()),
        };
        Err(UnknownMetric { name: name.into(), suggestion })
    }
}

impl Latency {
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
    /// One of each kind. The percentile is that with which `key` begins, or else the 99th.
    fn like(key: &str) -> [Self; 4] {
        let percent = key.strip_prefix('p').and_then(|rest| rest.split('_').next()?.parse().ok());
        let percent = percent.filter(|percent| (0.0..=100.0).contains(percent)).unwrap_or(99.0);
        [Self::Mean, Self::Median, Self::Std, Self::Percentile(percent)]
    }
}

impl Unit {
    /// What follows a number; empty for a ratio.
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
            Self::Percent => "%",
            Self::Sessions | Self::Count | Self::Ratio => "",
        }
    }

    /// What a figure is multiplied by when everything runs `speedup` times faster.
    pub fn hastened(self, speedup: f64) -> f64 {
        match self {
            Self::Milliseconds | Self::Seconds | Self::Dollars => 1.0 / speedup,
            Self::RequestsPerSecond | Self::TokensPerSecond | Self::GigabytesPerSecond => speedup,
            Self::Requests | Self::Sessions | Self::Tokens | Self::Percent | Self::Count | Self::Ratio => 1.0,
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
