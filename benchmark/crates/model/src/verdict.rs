//! `comparison.json`.

use serde::{Deserialize, Serialize};

use crate::display;
use crate::explanation::Explanation;
use crate::gates::DEFAULT_THRESHOLD_PCT;
use crate::history::Standing;
use crate::metric::{Direction, Metric, in_words};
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
    /// An inconclusive verdict names the cheapest way to decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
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
    /// The threshold, the change and the bounds are percentage points of all requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_points: bool,
    pub outcome: Outcome,
    /// A pass that is better by enough to matter, and beyond doubt.
    pub improved: bool,
    pub reason: String,
    /// The pairs that decided. An early look can settle one metric while others need more.
    pub pairs: usize,
    /// The average of the baseline's runs.
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    pub change_pct: Option<f64>,
    /// The one-sided bounds that decided; `None` where one pair shows nothing of the noise.
    pub lower_pct: Option<f64>,
    pub upper_pct: Option<f64>,
    /// The pairs that would likely settle an inconclusive verdict.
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

    /// Says how large a loss the runs have ruled out. One pair without known noise rules out none.
    pub fn ruled_out(&self) -> Option<String> {
        let (shares, ratios): (Vec<_>, Vec<_>) = self.metrics.iter().partition(|metric| metric.in_points);
        let (tails, levels): (Vec<_>, Vec<_>) = ratios.into_iter().partition(|metric| metric.is_tail());
        let most = |metrics: &[&MetricVerdict]| {
            metrics.iter().try_fold(0.0, |most: f64, metric| Some(most.max(metric.greatest_loss()?)))
        };
        let (level, tail) = (most(&levels)?, most(&tails)?);
        let mut sentence = match (&levels[..], &tails[..]) {
            ([], []) => return None,
            ([only], []) | ([], [only]) => {
                format!("{} is not worse by more than {}%", in_words(&only.metric), level.max(tail))
            }
            ([], _) => format!("no tail is worse by more than {tail}%"),
            (_, []) => format!("no metric is worse by more than {level}%, though no tail was judged"),
            _ => format!("no metric is worse by more than {level}%, or a tail by more than {tail}%"),
        };
        // A share that is perfect in the candidate has nothing left to rule out.
        let best = |share: &MetricVerdict| f64::from(share.direction == Direction::HigherIsBetter);
        for share in shares.into_iter().filter(|share| share.candidate != Some(best(share))) {
            let points = share.amount(share.greatest_loss()?);
            sentence += &format!("; {} is not worse by more than {points}", in_words(&share.metric));
        }
        Some(sentence)
    }

    /// Gives the reason, and after an inconclusive one what was ruled out and how to decide.
    pub fn account(&self) -> String {
        let ruled_out = self.ruled_out().filter(|_| self.outcome == Outcome::Inconclusive);
        [Some(self.reason.clone()), ruled_out, self.advice.clone()].into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    /// `allowInconclusive` is for a new history, and for doubt near the threshold.
    pub fn is_tolerable_doubt(&self) -> bool {
        let is_near = |metric: &MetricVerdict| match metric.change_pct {
            Some(change) => metric.is_better() || change.abs() <= 2.0 * metric.threshold_pct,
            // A rise from 0 has no percentage.
            None => metric.candidate.is_none(),
        };
        self.history.as_ref().is_none_or(|history| !history.is_lost) && self.metrics.iter().all(is_near)
    }
}

impl MetricVerdict {
    /// Whether it changed by enough to matter, and by more than noise can explain.
    pub fn has_moved(&self) -> bool {
        let is_sure_loss = self.loss_bounds().is_some_and(|(least, _)| least > 0.0);
        self.outcome == Outcome::Regression || self.improved || (is_sure_loss && self.is_large())
    }

    pub fn is_large(&self) -> bool {
        self.change_pct.is_some_and(|pct| pct.abs() > self.threshold_pct.min(DEFAULT_THRESHOLD_PCT))
    }

    /// Gives a size with its unit, such as `5%` or `1.2 points`.
    pub fn amount(&self, size: impl std::fmt::Display) -> String {
        match size.to_string() {
            size if !self.in_points => format!("{size}%"),
            size if size == "1" => "1 point".into(),
            size => format!("{size} points"),
        }
    }

    /// Shows the change or a bound in a table, such as `+7.2%` or `-0.25 pt`.
    pub fn signed(&self, change: f64) -> String {
        if self.in_points { format!("{change:+.2} pt") } else { display::signed_percent(change) }
    }

    fn is_tail(&self) -> bool {
        Metric::of_key(&self.metric).is_ok_and(Metric::is_tail)
    }

    /// Gives the least and the greatest loss that fit the runs.
    fn loss_bounds(&self) -> Option<(f64, f64)> {
        let (lower, upper) = self.lower_pct.zip(self.upper_pct)?;
        Some(if self.direction == Direction::LowerIsBetter { (lower, upper) } else { (-upper, -lower) })
    }

    /// Gives the pessimistic bound as a round number, or the threshold where that is more.
    fn greatest_loss(&self) -> Option<f64> {
        let (_, bound) = self.loss_bounds().filter(|_| self.outcome <= Outcome::Inconclusive)?;
        let steps = if self.in_points { 10.0 } else { 1.0 };
        let is_within = bound <= self.threshold_pct + 0.005;
        Some(if is_within { self.threshold_pct } else { (bound * steps).ceil() / steps }).filter(|most| *most < 1e4)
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
