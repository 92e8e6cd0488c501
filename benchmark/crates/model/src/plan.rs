//! A comparison's plan.

use serde::{Deserialize, Serialize};

use crate::gates::Threshold;

/// A comparison that names no repeats adds pairs up to this number.
pub const DEFAULT_MAX_PAIRS: u32 = 8;
/// A plan may name this many pairs, and this many loads in each.
pub const MAX_PAIRS: u32 = 100;
/// A stated noise is a percentage within this range.
pub const NOISE_PCT: std::ops::RangeInclusive<f64> = 0.0..=100.0;
/// Where the loads are chosen, an arm gets at most this many in one pair, and they take at most this long.
pub const MAX_CHOSEN_LOADS: u32 = 24;
pub const MAX_CHOSEN_LOADS_S: f64 = 900.0;

/// A plan is all that decides a comparison besides its runs. It is stored, so that they can be judged again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub name: String,
    pub baseline: String,
    pub candidates: Vec<String>,
    pub thresholds: Vec<Threshold>,
    /// These are the least and the most pairs of runs.
    pub repeat: u32,
    pub max_repeat: u32,
    /// Each arm gets this many loads in a pair, and they are one sample. `None` chooses by their cost and their noise.
    #[serde(default = "one_load")]
    pub loads: Option<u32>,
    /// No arm starts engines of its own, so the arms take turns after each load.
    #[serde(rename = "interleaved", default)]
    pub is_interleaved: bool,
    pub allow_inconclusive: bool,
    /// The arms are meant to differ in these aspects.
    pub differ: Vec<String>,
    /// This counts metrics times candidates over the whole scenario, so that no filter changes a verdict.
    pub family: usize,
    /// The noise is learned from the baseline's earlier runs, where the scenario has a `History` for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub noise: Vec<Noise>,
    /// The user says that one run's medians vary by this many percent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stated_noise_pct: Option<f64>,
}

fn one_load() -> Option<u32> {
    Some(1)
}

/// The noise says how much one run's metric varies, as other runs have shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    pub metric: String,
    /// This is the standard deviation of the metric's logarithm, so 0.02 is about 2%.
    pub deviation: f64,
    #[serde(rename = "freedom")]
    pub degrees_of_freedom: usize,
}

impl Plan {
    pub fn arms(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.baseline).chain(&self.candidates).map(String::as_str)
    }
}
