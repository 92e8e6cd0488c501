//! `comparison.json`.

use serde::{Deserialize, Serialize};

use crate::display;
use crate::explanation::Explanation;
use crate::history::Standing;
use crate::metric::{DEFAULT_THRESHOLD_PCT, Direction};
use crate::results::FORMAT_VERSION;

/// Ordered so that the greatest of several outcomes is the one to report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Inconclusive,
    #[default]
    Invalid,
    Regression,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdicts {
    #[serde(default)]
    pub format_version: u32,
    pub simulated: bool,
    /// This is the gravest outcome. With nothing to judge, it is invalid.
    pub outcome: Outcome,
    pub comparisons: Vec<Verdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub name: String,
    pub baseline: String,
    pub candidate: String,
    pub outcome: Outcome,
    /// Names the metrics, or the faults, that decided.
    pub reason: String,
    pub simulated: bool,
    pub pairs: usize,
    /// Where the baseline is the candidate's own earlier runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Standing>,
    /// The plan calls for a further pair.
    #[serde(skip)]
    pub needs_another_pair: bool,
    /// Empty where the arms cannot be compared at all.
    pub metrics: Vec<MetricVerdict>,
    /// Arms that cannot be compared have no explanation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
    /// What the arms' runs warned of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// Percentages are of the candidate against the baseline, signed as the value moved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MetricVerdict {
    pub metric: String,
    pub unit: String,
    pub direction: Direction,
    pub threshold_pct: f64,
    pub outcome: Outcome,
    /// A pass that is better than no change, beyond doubt.
    pub improved: bool,
    pub reason: String,
    /// The pairs that decided. An early look can settle one metric while others need more.
    pub pairs: usize,
    /// The average of the baseline's runs.
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    pub change_pct: Option<f64>,
    /// The one-sided bounds that decided; `None` under the flat threshold.
    pub lower_pct: Option<f64>,
    pub upper_pct: Option<f64>,
    /// The pairs that would settle an inconclusive verdict, if estimate and noise stay as they are.
    pub repeats_needed: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub aspect: String,
    pub baseline: String,
    pub candidate: String,
    /// It bars the comparison, since it concerns the load or the hardware and was not announced.
    pub invalidates: bool,
}

impl Verdict {
    /// Such as `b against a, 5 pairs`.
    pub fn arms(&self) -> String {
        match &self.history {
            Some(history) => format!("{} against {}", self.candidate, display::count(history.runs, "earlier run")),
            None => format!("{} against {}, {}", self.candidate, self.baseline, display::count(self.pairs, "pair")),
        }
    }
}

impl MetricVerdict {
    /// Whether it changed by enough to matter, and by more than the runs' noise where that is known.
    pub fn has_moved(&self) -> bool {
        let is_large = self.change_pct.is_some_and(|pct| pct.abs() > self.threshold_pct.min(DEFAULT_THRESHOLD_PCT));
        let is_sure = self.lower_pct.zip(self.upper_pct).is_none_or(|(lower, upper)| lower > 0.0 || upper < 0.0);
        let is_unproven_gain = self.is_better() && self.lower_pct.is_some() && !self.improved;
        self.outcome == Outcome::Regression || (is_large && is_sure && !is_unproven_gain)
    }

    /// This goes by the estimate alone, and not by its bounds.
    pub fn is_better(&self) -> bool {
        self.change_pct.is_some_and(|pct| pct != 0.0 && (pct < 0.0) == (self.direction == Direction::LowerIsBetter))
    }
}

impl Verdicts {
    pub fn new(comparisons: Vec<Verdict>) -> Self {
        let outcome = comparisons.iter().map(|verdict| verdict.outcome).max().unwrap_or_default();
        let simulated = comparisons.iter().any(|verdict| verdict.simulated);
        Self { format_version: FORMAT_VERSION, simulated, outcome, comparisons }
    }
}
