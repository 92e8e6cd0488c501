//! A comparison's plan.

use serde::{Deserialize, Serialize};

/// All that decides a comparison besides its runs. It is stored, so that the runs can be judged again the same way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub name: String,
    pub baseline: String,
    pub candidates: Vec<String>,
    pub thresholds: Vec<Threshold>,
    /// The least and the most pairs of runs.
    pub repeat: u32,
    pub max_repeat: u32,
    pub allow_inconclusive: bool,
    /// What the arms are meant to differ in.
    pub differ: Vec<String>,
    /// Metrics times candidates, over the whole scenario whatever is selected, so that no filter changes a verdict.
    pub family: usize,
    /// Learned from the baseline's earlier runs, where the scenario has a `History` for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub noise: Vec<Noise>,
}

/// How much worse a metric may get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub metric: String,
    pub percent: f64,
}

/// How much one run's metric varies, as other runs have shown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    pub metric: String,
    /// The standard deviation of its logarithm, so 0.02 is about 2%.
    pub deviation: f64,
    /// The degrees of freedom of that estimate.
    pub freedom: usize,
}

impl Plan {
    pub fn arms(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.baseline).chain(&self.candidates).map(String::as_str)
    }
}
