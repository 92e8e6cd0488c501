//! What a verdict judges unless it is told otherwise.

use serde::{Deserialize, Serialize};

use crate::metric::{Latency, Metric};

pub const DEFAULT_THRESHOLD_PCT: f64 = 5.0;
/// Tails vary more than medians, so their threshold is twice as wide, and at least this.
const LEAST_TAIL_THRESHOLD_PCT: f64 = 20.0;

/// The damage of one event varies much more than any latency.
const LEAST_DRILL_THRESHOLD_PCT: f64 = 50.0;
pub const GATED_LATENCIES: [Latency; 3] = [Latency::Ttft, Latency::Tpot, Latency::E2el];
/// A tail is judged by the first of these percentiles that a run has enough requests for.
pub const TAIL_PERCENTILES: [f64; 3] = [99.0, 95.0, 90.0];

/// A threshold says how much worse a metric may get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub metric: String,
    pub percent: f64,
    /// Nobody named this metric, so it is replaced or left out where the runs cannot support it.
    #[serde(rename = "default", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_default: bool,
}

/// A load with classes is judged by class, since a median over all requests could hide what happens to a small one.
pub fn default_thresholds(classes: &[&str], percent: f64) -> Vec<Threshold> {
    let levels = GATED_LATENCIES.map(Latency::median).into_iter().chain([Metric::OutputThroughput]);
    // The shares count the few worst requests, as a tail does.
    let tails = GATED_LATENCIES.map(Latency::p99).into_iter().chain([Metric::SloAttainment, Metric::ErrorRate]);
    let wider = LEAST_TAIL_THRESHOLD_PCT.max(2.0 * percent);
    let all = levels.map(|metric| (metric, percent)).chain(tails.map(|metric| (metric, wider)));
    let of_class = |prefix: String| {
        all.clone().map(move |(metric, percent)| Threshold {
            metric: format!("{prefix}{metric}"),
            percent,
            is_default: true,
        })
    };
    let prefixes = classes.iter().map(|class| format!("classes.{class}.")).chain(classes.is_empty().then(String::new));
    prefixes.flat_map(of_class).collect()
}

/// A drill is judged by its losses and its recovery, in place of the tails and the shares, which its events decide.
pub fn drill_thresholds(classes: &[&str], percent: f64) -> Vec<Threshold> {
    let mut thresholds = default_thresholds(classes, percent);
    thresholds.retain(|it| {
        Metric::of_key(&it.metric).is_ok_and(|metric| !metric.is_tail() && !metric.is_share_of_requests())
    });
    let percent = LEAST_DRILL_THRESHOLD_PCT.max(2.0 * percent);
    let own = [Metric::RequestsLost, Metric::RecoveryS];
    thresholds.extend(own.map(|metric| Threshold { metric: metric.to_string(), percent, is_default: true }));
    thresholds
}

/// With this many requests, the slowest lies beyond the true percentile with 99% confidence. MLPerf has the same rule.
pub fn requests_needed_for(percentile: f64) -> f64 {
    (0.01_f64.ln() / (percentile / 100.0).ln()).ceil()
}
