//! A comparison's plan.

use serde::{Deserialize, Serialize};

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
    pub allow_inconclusive: bool,
    /// The arms are meant to differ in these aspects.
    pub differ: Vec<String>,
    /// This counts metrics times candidates over the whole scenario, so that no filter changes a verdict.
    pub family: usize,
    /// The noise is learned from the baseline's earlier runs, where the scenario has a `History` for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub noise: Vec<Noise>,
}

/// A threshold says how much worse a metric may get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub metric: String,
    pub percent: f64,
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
