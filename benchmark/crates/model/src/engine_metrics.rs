//! `engine-metrics.json`: what each engine said about itself during a case.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineMetrics {
    pub simulated: bool,
    pub engines: Vec<EngineSeries>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineSeries {
    pub name: String,
    pub samples: Vec<EngineSample>,
}

/// A value is `None` where the engine does not export it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineSample {
    /// Seconds on the time axis of `timeslices.json`.
    pub time_s: f64,
    pub waiting: Option<f64>,
    pub running: Option<f64>,
    /// From 0 to 1.
    pub kv_cache_usage: Option<f64>,
    /// Counters, in tokens.
    pub prefix_cache_hits: Option<f64>,
    pub prefix_cache_queries: Option<f64>,
}
