//! Whether a candidate is worse than its baseline. The sample is the run, never the request.

mod bounds;
mod differences;
mod gate;
mod output;
pub mod stored;

use std::fmt;
use std::ops::RangeInclusive;

pub use brixbench_model::metric::DEFAULT_THRESHOLD_PCT;
use brixbench_model::metric::Direction;
use brixbench_model::run::{CaseResult, Status};
use serde::{Deserialize, Serialize};

pub use self::gate::Gate;
pub(crate) use self::gate::{check_threshold, is_past_threshold};
use crate::{display, validity};

/// The budget for results of other tools, which have none of their own.
const DEFAULT_MAX_ERROR_RATE: f64 = 0.01;

#[derive(Clone, Debug)]
pub struct Comparison {
    pub name: String,
    pub baseline: Arm,
    pub candidate: Arm,
    pub gates: Vec<Gate>,
    /// The aspects in which the arms may differ, by name (`hardware.gpus`), group (`workload`) or flag (`request-rate`).
    pub announced: Vec<String>,
    /// How many gates are judged together with these, these included. A regression must stand out among them all.
    pub family: usize,
    /// The numbers of pairs at which the verdict may be asked for: `repeat..=maxRepeat`.
    pub looks: RangeInclusive<usize>,
}

/// The runs of one case. Those of two arms pair by position.
#[derive(Clone, Debug)]
pub struct Arm {
    pub name: String,
    pub runs: Vec<CaseResult>,
}

/// Ordered so that the greatest of several outcomes is the one to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Pass,
    Inconclusive,
    Invalid,
    Regression,
}

/// `comparison.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    pub simulated: bool,
    outcome: Outcome,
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
    /// Undecided, and the plan allows a further pair.
    #[serde(skip)]
    pub needs_another_pair: bool,
    /// Empty where the arms cannot be compared at all.
    pub metrics: Vec<MetricVerdict>,
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
}

/// Percentages are of the candidate against the baseline, signed as the value moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The geometric mean of the arm's runs. So is the next.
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

impl Comparison {
    pub fn judge(&self) -> Verdict {
        let (baseline, candidate) = (&self.baseline.runs, &self.candidate.runs);
        let pairs = baseline.len().min(candidate.len());
        let differences = differences::between(baseline, candidate, &self.announced);
        let faults = self.faults(&differences);

        let (mut metrics, mut notes) = (Vec::new(), Vec::new());
        let (outcome, reason) = if faults.is_empty() {
            metrics = self.gates.iter().map(|gate| gate.judge(self)).collect();
            notes = self.notes(&differences);
            conclusion(&metrics)
        } else {
            (Outcome::Invalid, faults.join("; "))
        };
        Verdict {
            name: self.name.clone(),
            baseline: self.baseline.name.clone(),
            candidate: self.candidate.name.clone(),
            outcome,
            reason,
            simulated: self.runs().any(|run| run.simulated),
            pairs,
            needs_another_pair: outcome == Outcome::Inconclusive && pairs < *self.looks.end(),
            metrics,
            differences,
            notes,
        }
    }

    fn runs(&self) -> impl Iterator<Item = &CaseResult> {
        self.baseline.runs.iter().chain(&self.candidate.runs)
    }

    /// Why no figure of these arms may be compared.
    fn faults(&self, differences: &[Difference]) -> Vec<String> {
        let mut faults = Vec::new();
        let wanted = self.baseline.runs.len().max(self.candidate.runs.len()).max(*self.looks.start());
        for (side, arm) in [("baseline", &self.baseline), ("candidate", &self.candidate)] {
            match arm.runs.len() {
                0 => faults.push(format!("the {side} has no run of {}", arm.name)),
                runs if runs < wanted => faults.push(format!("the {side} has {runs} of {wanted} runs")),
                _ => {}
            }
            let first_bad = arm.runs.iter().find_map(|run| Some((&run.testcase, fault_of(run)?)));
            faults.extend(first_bad.map(|(name, fault)| format!("the {side}'s run {name} is not valid: {fault}")));
        }

        let speedup = |run: &CaseResult| run.simulation.map(|simulation| simulation.speedup);
        if self.runs().any(|run| run.simulated) && self.runs().any(|run| !run.simulated) {
            faults.push("simulated results are never compared with real ones".into());
        } else if self.baseline.runs.iter().zip(&self.candidate.runs).any(|(a, b)| speedup(a) != speedup(b)) {
            faults.push("the arms were simulated at different speeds".into());
        }
        let barring = differences.iter().filter(|difference| difference.invalidates);
        let barring: Vec<_> =
            barring.map(|d| format!("{} ({} against {})", d.aspect, d.baseline, d.candidate)).collect();
        if !barring.is_empty() {
            faults.push(format!("not comparable: the arms differ unannounced in {}", barring.join(", ")));
        }
        faults
    }

    fn notes(&self, differences: &[Difference]) -> Vec<String> {
        let mut notes = Vec::new();
        if self.baseline.runs.len() == 1 && *self.looks.end() <= 1 {
            notes.push("with one run an arm the flat threshold decided, so noise alone can flip the verdict".into());
        }
        let has_pods = |run: &CaseResult| !run.provenance.pods.is_empty();
        if !self.runs().all(|run| run.simulated || has_pods(run)) {
            notes.push("the hardware is not recorded, so it was not compared".into());
        }
        if differences.is_empty() && self.runs().all(has_pods) {
            notes.push("nothing that is recorded differs between the arms".into());
        }
        notes
    }
}

fn fault_of(run: &CaseResult) -> Option<String> {
    if run.status == Status::Failed {
        return Some(run.error.clone().unwrap_or_else(|| "the case failed".into()));
    }
    // Results of ours were judged under their own error budget.
    let reasons = match run.metrics.get(validity::INVALID_KEY) {
        Some(reasons) => Vec::deserialize(reasons).unwrap_or_else(|_| vec![reasons.to_string()]),
        None => validity::check(&run.metrics, DEFAULT_MAX_ERROR_RATE).invalid,
    };
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

fn conclusion(metrics: &[MetricVerdict]) -> (Outcome, String) {
    let Some(outcome) = metrics.iter().map(|metric| metric.outcome).max() else {
        return (Outcome::Invalid, "there is no metric to compare".into());
    };
    let passed = outcome == Outcome::Pass;
    let deciding = metrics.iter().filter(|metric| metric.outcome == outcome && (metric.improved || !passed));
    let reasons = deciding.map(|metric| format!("{} {}", metric.metric, metric.reason));
    let all_clear = passed.then(|| "no metric is worse than its threshold".to_owned());
    (outcome, all_clear.into_iter().chain(reasons).collect::<Vec<_>>().join("; "))
}

impl Verdicts {
    pub fn new(comparisons: Vec<Verdict>) -> Self {
        let outcome = comparisons.iter().map(|verdict| verdict.outcome).max().unwrap_or(Outcome::Invalid);
        Self { simulated: comparisons.iter().any(|verdict| verdict.simulated), outcome, comparisons }
    }

    /// The gravest outcome. Nothing to judge is invalid.
    pub fn outcome(&self) -> Outcome {
        self.outcome
    }
}

impl Verdict {
    /// Such as `b against a, 5 pairs`.
    fn arms(&self) -> String {
        format!("{} against {}, {}", self.candidate, self.baseline, display::count(self.pairs, "pair"))
    }
}

impl Outcome {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Regression => 1,
            Self::Invalid => 2,
            Self::Inconclusive => 3,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pass => "pass",
            Self::Inconclusive => "inconclusive",
            Self::Invalid => "invalid",
            Self::Regression => "regression",
        })
    }
}
