//! Whether a candidate is worse than its baseline. The sample is the run, never the request.

pub mod against_history;
pub(crate) mod bounds;
mod comparable;
pub mod defaults;
pub(crate) mod differences;
mod distortions;
mod explain;
pub(crate) mod gate;
mod hardware;
mod notes;
pub(crate) mod paired;
pub mod planned;
pub(crate) mod planning;
pub(crate) mod scale;
mod second_look;
pub mod stored;
pub mod stored_history;
mod warnings;

use std::ops::RangeInclusive;

use brixbench_model::{Arms, CaseResult, Invalid, Metric, MetricVerdict, Noise, Outcome, Status, Verdict, samples};

pub use self::comparable::Likeness;
use self::defaults::Fitted;
pub use self::gate::Gate;
pub(crate) use self::gate::{check_threshold, is_past_threshold};
use self::paired::Judged;
use crate::validity::{fault_of, findings_of};

const ONE_PAIR: &str = "one pair cannot show the noise";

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
    /// The user says that one run's medians vary by this many percent.
    pub stated_noise_pct: Option<f64>,
    /// No run starts engines of its own.
    pub is_interleaved: bool,
}

/// An arm holds the runs of one case. The samples of two arms pair by position.
#[derive(Clone, Debug)]
pub struct Arm {
    pub name: String,
    pub runs: Vec<CaseResult>,
}

impl Arm {
    fn samples(&self) -> usize {
        samples(&self.runs).count()
    }
}

impl Comparison {
    /// Makes a comparison of exactly these pairs, with nothing else known about them.
    pub fn new(name: &str, baseline: Arm, candidate: Arm, gates: Vec<Gate>) -> Self {
        let pairs = baseline.samples();
        Self {
            name: name.into(),
            baseline,
            candidate,
            family: gates.len(),
            gates,
            announced: Vec::new(),
            looks: pairs..=pairs,
            noise: Vec::new(),
            stated_noise_pct: None,
            is_interleaved: false,
        }
    }

    /// The harness and every look at stored runs are judged here.
    pub fn judge(&self) -> Verdict {
        let gates = defaults::for_kinds(&self.gates, &Vec::from_iter(self.runs()));
        if gates == self.gates {
            return self.judge_as_gated();
        }
        let family = self.whole_family() - self.gates.len() + gates.len();
        Self { gates, family, ..self.clone() }.judge_as_gated()
    }

    fn judge_as_gated(&self) -> Verdict {
        let likeness = Likeness::of(self.arms(), &self.announced);
        let (faults, are_alike) = (self.faults(&likeness), likeness.is_comparable());
        let mut verdict = Verdict {
            name: self.name.clone(),
            baseline: self.baseline.name.clone(),
            candidate: self.candidate.name.clone(),
            outcome: Outcome::Invalid,
            reason: faults.join("; "),
            advice: None,
            simulated: self.runs().any(|run| run.simulated),
            pairs: self.pairs(),
            history: None,
            needs_another_pair: false,
            metrics: Vec::new(),
            explanation: None,
            differences: likeness.differences,
            notes: Vec::new(),
            warnings: [&self.baseline, &self.candidate].map(warnings::of_arm).concat(),
        };
        if faults.is_empty() {
            self.judge_gates(&mut verdict);
        } else if let Some(failure) = self.new_failure() {
            (verdict.outcome, verdict.reason) = (Outcome::Regression, failure);
        }
        // Arms that cannot be compared at all would not become comparable by more runs.
        let is_comparable = self.baseline.samples() == self.candidate.samples()
            && self.runs().all(|run| run.status == Status::Passed)
            && are_alike;
        let lacks_pairs = is_comparable && verdict.pairs < *self.looks.start();
        let may_yet_decide = verdict.outcome == Outcome::Inconclusive && verdict.pairs < *self.looks.end();
        verdict.needs_another_pair = lacks_pairs || may_yet_decide;
        self.heed_distortions(&mut verdict);
        verdict
    }

    fn judge_gates(&self, verdict: &mut Verdict) {
        let Fitted { gates, notes } = Fitted::to(&Vec::from_iter(self.runs()), &self.gates, |_| true);
        let judge = |gate: &Gate| Some(self.judge_gate(gate)).filter(|judged| gate.has_a_say(&judged.verdict));
        let judged: Vec<_> = gates.iter().filter_map(judge).collect();
        verdict.notes = [notes, notes::of(self, &judged, &verdict.differences)].concat();
        verdict.metrics = judged.iter().map(|judged| judged.verdict.clone()).collect();
        conclude(verdict);
        // Only a verdict that is final needs advice, and working it out takes a while.
        if verdict.outcome == Outcome::Inconclusive && verdict.pairs >= *self.looks.end() {
            verdict.advice = Some(planning::advice(self, &judged));
        }
        if verdict.metrics.iter().any(|metric| metric.outcome != Outcome::Invalid) {
            let kept = self.arms().map(|runs| without_outlier(runs, &judged));
            let arms = Arms { baseline: &kept.baseline[..], candidate: &kept.candidate[..] };
            let is_established = |metric: Metric| self.has_changed(metric);
            verdict.explanation = Some(explain::explain(arms, &verdict.metrics, &verdict.differences, is_established));
        }
    }

    /// Puts a metric that has no gate to the test that a gate would get.
    fn has_changed(&self, metric: Metric) -> bool {
        let gate = Gate::new(&metric.to_string(), 0.0, None);
        gate.is_ok_and(|gate| {
            let samples = paired::Samples::of(&gate, self.arms());
            let bounds = samples.map(|samples| self.test_of(&gate, &samples).decide(&samples.losses()).bounds);
            bounds.is_ok_and(|bounds| bounds.is_established() && bounds.pessimistic.is_finite())
        })
    }

    pub(crate) fn arms(&self) -> Arms<&[CaseResult]> {
        Arms { baseline: &self.baseline.runs, candidate: &self.candidate.runs }
    }

    fn runs(&self) -> impl Iterator<Item = &CaseResult> {
        self.baseline.runs.iter().chain(&self.candidate.runs)
    }

    fn pairs(&self) -> usize {
        self.baseline.samples().min(self.candidate.samples())
    }

    fn whole_family(&self) -> usize {
        self.family.max(self.gates.len())
    }

    /// Says how the candidate fails requests, or answers them wrongly, where the baseline does not.
    fn new_failure(&self) -> Option<String> {
        let error_rate = |run: &CaseResult| {
            let failed = run.metric(Metric::Failed).unwrap_or(0.0);
            failed / (failed + run.metric(Metric::Completed).unwrap_or(1.0))
        };
        // Lengths are measured on the successes, so they change where only the long requests fail.
        let likeness = Likeness::of(self.arms(), &[&self.announced[..], &["lengths".into()]].concat());
        let is_sound = likeness.is_comparable() && self.baseline.runs.iter().all(|run| fault_of(run).is_none());
        let usual = self.baseline.runs.iter().map(error_rate).reduce(f64::max).filter(|_| is_sound)?;
        self.candidate.runs.iter().find_map(|run| {
            let invalid = &findings_of(run).invalid;
            // Two arms near the error budget may fall on either side of it by chance.
            let is_new = |reason: &&Invalid| {
                reason.is_about_wrong_answers()
                    || matches!(reason, Invalid::LeftBehind(_))
                    || (reason.is_about_failed_requests() && error_rate(run) > 2.0 * usual)
            };
            let is_disturbed = |it: &Invalid| it.is_the_clients_fault() || matches!(it, Invalid::EnginesChanged(_));
            let reason = invalid.iter().find(is_new).filter(|_| !invalid.iter().any(is_disturbed))?;
            Some(format!("the candidate fails where the baseline does not: in {}, {reason}", run.testcase))
        })
    }

    /// Says why no metric of these arms may be compared.
    fn faults(&self, likeness: &Likeness) -> Vec<String> {
        let mut faults = Vec::new();
        let wanted = self.baseline.samples().max(self.candidate.samples()).max(*self.looks.start());
        for (side, arm) in [("baseline", &self.baseline), ("candidate", &self.candidate)] {
            match arm.samples() {
                0 => faults.push(format!("the {side} has no run of {}", arm.name)),
                runs if runs < wanted => faults.push(format!("the {side} has {runs} of {wanted} runs")),
                _ => {}
            }
            let first_bad = arm.runs.iter().find_map(|run| Some((&run.testcase, fault_of(run)?)));
            faults.extend(first_bad.map(|(name, fault)| format!("the {side}'s run {name} is not valid: {fault}")));
            // Runs that were named one by one may be meant to differ, as those of several days are.
            let changed = differences::within(&arm.runs, &self.announced).find(|(run, _)| run.testcase.is_repeat());
            faults.extend(changed.map(|(_, change)| format!("the {side} changed between its runs: {change}")));
        }

        faults.extend(likeness.obstacles());
        faults
    }
}

/// A pair that was set aside to find a regression would also hide its cause.
fn without_outlier(runs: &[CaseResult], judged: &[Judged]) -> Vec<CaseResult> {
    let aside = judged.iter().filter_map(|judged| judged.outlier.as_ref()).find(|run| run.pair.is_set_aside);
    let is_kept = |(position, _): &(usize, _)| aside.is_none_or(|outlier| outlier.pair.position != *position);
    samples(runs).enumerate().filter(is_kept).flat_map(|(_, loads)| loads).cloned().collect()
}

/// Derives a verdict's outcome and reason from those of its metrics.
fn conclude(verdict: &mut Verdict) {
    let Some(outcome) = verdict.metrics.iter().map(|metric| metric.outcome).max() else {
        (verdict.outcome, verdict.reason) = (Outcome::Invalid, "there is no metric to compare".into());
        return;
    };
    let passed = outcome == Outcome::Pass;
    let lacks_bounds = |metric: &MetricVerdict| metric.outcome == Outcome::Pass || metric.lower_pct.is_none();
    if outcome == Outcome::Inconclusive
        && verdict.history.is_none()
        && verdict.pairs == 1
        && verdict.metrics.iter().all(lacks_bounds)
    {
        (verdict.outcome, verdict.reason) = (outcome, ONE_PAIR.into());
        return;
    }
    let deciding = verdict.metrics.iter().filter(|metric| metric.outcome == outcome && (metric.improved || !passed));
    let reasons = deciding.map(|metric| format!("{} {}", metric.metric, metric.reason));
    let all_clear = passed.then(|| verdict.ruled_out().unwrap_or("no metric is worse than its threshold".into()));
    verdict.reason = all_clear.into_iter().chain(reasons).collect::<Vec<_>>().join("; ");
    verdict.outcome = outcome;
}
