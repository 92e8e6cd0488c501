//! Whether a candidate is worse than its baseline. The sample is the run, never the request.

pub mod against_history;
mod bounds;
mod comparable;
pub mod defaults;
pub(crate) mod differences;
mod explain;
mod gate;
mod notes;
pub mod planned;
mod second_look;
pub mod stored;
pub mod stored_history;
mod warnings;

use std::ops::RangeInclusive;

use brixbench_model::{Arms, CaseResult, MetricVerdict, Noise, Outcome, Status, Verdict};

pub use self::comparable::Likeness;
pub use self::gate::Gate;
use self::gate::Judged;
pub(crate) use self::gate::{check_threshold, is_past_threshold};
use crate::validity::fault_of;

#[derive(Clone, Debug)]
pub struct Comparison {
    pub name: String,
    pub baseline: Arm,
    pub candidate: Arm,
    pub gates: Vec<Gate>,
    /// The arms may differ in these aspects, by name (`hardware.gpus`), group (`workload`) or flag (`request-rate`).
    pub announced: Vec<String>,
    /// This many gates are judged together, these included. A regression must stand out among them all.
    pub family: usize,
    /// The verdict may be asked for at these numbers of pairs: `repeat..=maxRepeat`.
    pub looks: RangeInclusive<usize>,
    /// Other runs than these have shown this noise in the metrics.
    pub noise: Vec<Noise>,
}

/// An arm holds the runs of one case. Those of two arms pair by position.
#[derive(Clone, Debug)]
pub struct Arm {
    pub name: String,
    pub runs: Vec<CaseResult>,
}

impl Comparison {
    /// The harness and every look at stored runs are judged here.
    pub fn judge(&self) -> Verdict {
        let (baseline, candidate) = (&self.baseline.runs, &self.candidate.runs);
        let pairs = baseline.len().min(candidate.len());
        let likeness = Likeness::of(Arms { baseline, candidate }, &self.announced);
        let (faults, are_alike) = (self.faults(&likeness), likeness.is_comparable());
        let differences = likeness.differences;

        let (mut judged, mut notes) = (Vec::new(), Vec::new());
        if faults.is_empty() {
            judged = self.gates.iter().map(|gate| gate.judge(self)).collect();
            notes = notes::of(self, &judged, &differences);
        }
        let [baseline_kept, candidate_kept] = [baseline, candidate].map(|runs| without_outlier(runs, &judged));
        let metrics: Vec<_> = judged.into_iter().map(|judged| judged.verdict).collect();
        let (outcome, reason) =
            if faults.is_empty() { conclusion(&metrics) } else { (Outcome::Invalid, faults.join("; ")) };
        let is_judged = metrics.iter().any(|metric| metric.outcome != Outcome::Invalid);
        let arms = Arms { baseline: &baseline_kept[..], candidate: &candidate_kept[..] };
        let explanation = is_judged.then(|| explain::explain(arms, &metrics, &differences));
        // Arms that cannot be compared at all would not become comparable by more runs.
        let is_comparable =
            baseline.len() == candidate.len() && self.runs().all(|run| run.status == Status::Passed) && are_alike;
        let lacks_pairs = is_comparable && pairs < *self.looks.start();
        let may_yet_decide = outcome == Outcome::Inconclusive && pairs < *self.looks.end();
        Verdict {
            name: self.name.clone(),
            baseline: self.baseline.name.clone(),
            candidate: self.candidate.name.clone(),
            outcome,
            reason,
            simulated: self.runs().any(|run| run.simulated),
            pairs,
            history: None,
            needs_another_pair: lacks_pairs || may_yet_decide,
            metrics,
            explanation,
            differences,
            notes,
            warnings: [&self.baseline, &self.candidate].map(warnings::of_arm).concat(),
        }
    }

    fn runs(&self) -> impl Iterator<Item = &CaseResult> {
        self.baseline.runs.iter().chain(&self.candidate.runs)
    }

    /// Says why no metric of these arms may be compared.
    fn faults(&self, likeness: &Likeness) -> Vec<String> {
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
            // Runs that were named one by one may be meant to differ, as those of several days are.
            let changed = differences::within(&arm.runs).find(|(run, _)| run.testcase.is_repeat());
            faults.extend(changed.map(|(_, change)| format!("the {side} changed between its runs: {change}")));
        }

        faults.extend(likeness.obstacles());
        faults
    }
}

/// A pair that was set aside to find a regression would also hide its cause.
fn without_outlier(runs: &[CaseResult], judged: &[Judged]) -> Vec<CaseResult> {
    let aside = judged.iter().filter_map(|judged| judged.outlier.as_ref()).find(|run| run.pair.is_set_aside);
    let mut runs = runs.to_vec();
    if let Some(outlier) = aside {
        runs.remove(outlier.pair.position);
    }
    runs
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
