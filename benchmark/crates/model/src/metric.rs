//! The one table of the numbers in `bench_results.json`: their names, units and which way is better.

use serde::{Deserialize, Serialize};

use self::Direction::{HigherIsBetter, LowerIsBetter};
use crate::text;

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
    Tokens,
    RequestsPerSecond,
    TokensPerSecond,
    /// A quotient, such as a share between 0 and 1.
    Ratio,
}

/// What is known about one key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    pub unit: Unit,
    /// `None` where the number describes the load and neither way is better.
    pub direction: Option<Direction>,
    /// For a key such as `p99_ttft_ms`, its two parts.
    pub latency: Option<(Statistic, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    Median,
    Std,
    /// In the results only where `metric-percentiles` asks for it.
    Percentile(f64),
}

#[derive(Debug, thiserror::Error)]
#[error("unknown metric `{name}`{suggestion}")]
pub struct UnknownMetric {
    name: String,
    suggestion: String,
}

/// What a comparison judges unless it is told otherwise, and how much worse each may get.
pub const DEFAULT_COMPARED: [&str; 4] = ["median_ttft_ms", "median_tpot_ms", "median_e2el_ms", "output_throughput"];
pub const DEFAULT_THRESHOLD_PCT: f64 = 5.0;

/// Each is reported as `<statistic>_<name>_ms`.
pub const LATENCIES: &[&str] = &[
    "ttft",
    "tpot",
    "itl",
    "e2el",
    "ttft_from_schedule",
    "e2el_from_schedule",
    "client_queue_time",
    "e2el_including_client_queue",
    "client_lag",
    "first_chunk",
    "first_answer",
];

const SCALARS: &[(&str, Unit, Option<Direction>)] = &[
    ("duration", Unit::Seconds, Some(LowerIsBetter)),
    ("completed", Unit::Requests, Some(HigherIsBetter)),
    ("failed", Unit::Requests, Some(LowerIsBetter)),
    ("error_rate", Unit::Ratio, Some(LowerIsBetter)),
    ("total_input_tokens", Unit::Tokens, None),
    ("total_output_tokens", Unit::Tokens, None),
    ("request_throughput", Unit::RequestsPerSecond, Some(HigherIsBetter)),
    ("request_goodput", Unit::RequestsPerSecond, Some(HigherIsBetter)),
    ("request_goodput_from_schedule", Unit::RequestsPerSecond, Some(HigherIsBetter)),
    ("slo_attainment", Unit::Ratio, Some(HigherIsBetter)),
    ("output_throughput", Unit::TokensPerSecond, Some(HigherIsBetter)),
    ("total_token_throughput", Unit::TokensPerSecond, Some(HigherIsBetter)),
    ("max_output_tokens_per_s", Unit::TokensPerSecond, Some(HigherIsBetter)),
    ("max_concurrent_requests", Unit::Requests, None),
    ("steady_request_throughput", Unit::RequestsPerSecond, Some(HigherIsBetter)),
    ("steady_output_throughput", Unit::TokensPerSecond, Some(HigherIsBetter)),
    ("capacity_request_rate", Unit::RequestsPerSecond, Some(HigherIsBetter)),
    ("offered_request_rate", Unit::RequestsPerSecond, None),
    ("achieved_request_rate", Unit::RequestsPerSecond, Some(HigherIsBetter)),
    ("input_length_drift", Unit::Ratio, None),
    ("total_cached_tokens", Unit::Tokens, Some(HigherIsBetter)),
    ("cached_token_share", Unit::Ratio, Some(HigherIsBetter)),
    ("requests_with_estimated_tokens", Unit::Requests, None),
    ("requests_with_held_first_tokens", Unit::Requests, None),
    ("tokens_per_chunk", Unit::Ratio, None),
    ("clock_skew_bound_ms", Unit::Milliseconds, None),
];

impl Statistic {
    /// Such as `p99.9_ttft_ms`.
    pub fn key(self, latency: &str) -> String {
        match self {
            Self::Mean => format!("mean_{latency}_ms"),
            Self::Median => format!("median_{latency}_ms"),
            Self::Std => format!("std_{latency}_ms"),
            Self::Percentile(percent) => format!("p{percent}_{latency}_ms"),
        }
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
            Self::Ratio => "",
        }
    }
}

pub fn lookup(name: &str) -> Result<Metric, UnknownMetric> {
    if let Some(&(_, unit, direction)) = SCALARS.iter().find(|(known, ..)| *known == name) {
        return Ok(Metric { unit, direction, latency: None });
    }
    let percent = name.strip_prefix('p').and_then(|rest| rest.split('_').next()?.parse().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent)).unwrap_or(99.0);
    let statistics = [Statistic::Mean, Statistic::Median, Statistic::Std, Statistic::Percentile(percent)];
    let latencies = || LATENCIES.iter().flat_map(|&latency| statistics.map(|statistic| (statistic, latency)));
    if let Some(parts) = latencies().find(|(statistic, latency)| statistic.key(latency) == name) {
        return Ok(Metric { unit: Unit::Milliseconds, direction: Some(LowerIsBetter), latency: Some(parts) });
    }
    let keys: Vec<_> = latencies().map(|(statistic, latency)| statistic.key(latency)).collect();
    let known: Vec<_> = keys.iter().map(String::as_str).chain(SCALARS.iter().map(|(known, ..)| *known)).collect();
    let suggestion = match LATENCIES.iter().find(|latency| latency.eq_ignore_ascii_case(name.trim_end_matches("_ms"))) {
        Some(latency) => format!("; name a statistic of it, such as `median_{latency}_ms` or `p99_{latency}_ms`"),
        None => text::suggestion(name, &known),
    };
    Err(UnknownMetric { name: name.into(), suggestion })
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
