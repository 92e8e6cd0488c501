//! Which of a row of candidates is the first bad one, where every measurement is noisy.
//!
//! The model is one step between two unknown levels, under unknown noise. Each place of the step has a probability, and
//! so has there being no step. The next run goes where those are divided most evenly.

use std::ops::RangeInclusive;

use brixbench_model::Noise;
use statrs::function::beta::ln_beta;

use super::confirmation::Confirmation;
use crate::experiment::Next;
use crate::spread::{Spread, mean, median};
use crate::verdict::Gate;

/// The search ends once one place of the step is this probable.
const SURE: f64 = 0.97;
/// The ends differ once a step is this probable, and do not once it is this improbable.
const ENDS_DIFFER: f64 = 0.9;
const ENDS_AGREE: f64 = 0.1;
/// How often each end is measured, to find out whether they differ.
const RUNS_OF_AN_END: RangeInclusive<usize> = 2..=8;
/// The two candidates around the step are each measured this often, so that no single outlier names a culprit.
const RUNS_AROUND_STEP: usize = 2;
/// This counts as one more observation of the noise, so that a few runs that agree by chance are not trusted.
const PRIOR_DEVIATION: f64 = 0.02;
/// A candidate that has worked is given up after this many failures.
const MAX_FAILURES: usize = 2;

pub struct Search {
    gates: Vec<Gate>,
    /// The first is good and the last is bad.
    candidates: Vec<Candidate>,
}

#[derive(Clone, Default)]
struct Candidate {
    /// Each run has its loss under each gate.
    runs: Vec<Vec<f64>>,
    failures: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The step is as well known as it can be.
    Found,
    EndsAgree,
    /// The end at this position cannot be measured.
    EndFailed(usize),
}

/// The position of the candidate to measure, or the ending.
pub type Advice = Next<usize, Ending>;

/// The most probable place of the step.
#[derive(Clone, Debug, PartialEq)]
pub struct Suspects {
    /// There are several where those before the last were skipped, or have not been measured yet.
    pub range: RangeInclusive<usize>,
    pub probability: f64,
}

impl Search {
    /// Of several gates, it follows the one in which the ends differ most surely.
    pub fn new(candidates: usize, gates: Vec<Gate>) -> Self {
        Self { gates, candidates: vec![Candidate::default(); candidates] }
    }

    /// Takes one value above 0 for each gate.
    pub fn add(&mut self, candidate: usize, values: &[f64]) {
        let losses = self.gates.iter().zip(values).map(|(gate, value)| gate.loss(*value));
        self.candidates[candidate].runs.push(losses.collect());
    }

    pub fn add_failure(&mut self, candidate: usize) {
        self.candidates[candidate].failures += 1;
    }

    pub fn skip(&mut self, candidate: usize) {
        self.candidates[candidate].failures = MAX_FAILURES;
    }

    fn is_skipped(&self, candidate: usize) -> bool {
        let Candidate { runs, failures } = &self.candidates[candidate];
        *failures >= if runs.is_empty() { 1 } else { MAX_FAILURES }
    }

    /// Gives `None` until the ends are known to differ.
    pub fn gate(&self) -> Option<&Gate> {
        self.followed().ok().map(|gate| &self.gates[gate])
    }

    pub fn advice(&self) -> Advice {
        let gate = match self.followed() {
            Ok(gate) => gate,
            Err(advice) => return advice,
        };
        let (chances, last) = (self.chances(gate), self.candidates.len() - 1);
        if chances[0] > 1.0 - ENDS_AGREE {
            return Next::Answer(Ending::EndsAgree);
        }
        let Suspects { range, probability } = self.likeliest(&chances);
        let runs = |candidate: &usize| self.candidates[*candidate].runs.len();
        // The doubt is no longer where the step is, but at most whether there is one.
        if probability / (1.0 - chances[0]) >= SURE {
            let around = [range.start() - 1, *range.end()].into_iter().filter(|it| !self.is_skipped(*it));
            return match around.min_by_key(runs) {
                Some(least) if probability < SURE || runs(&least) < RUNS_AROUND_STEP => Next::Measure(least),
                _ => Next::Answer(Ending::Found),
            };
        }
        let mut is_bad = 0.0;
        let imbalances = (1..last).map(|candidate| {
            is_bad += chances[candidate] / (1.0 - chances[0]);
            (candidate, (is_bad - 0.5).abs())
        });
        let measurable = imbalances.filter(|(candidate, _)| !self.is_skipped(*candidate));
        measurable
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map_or(Next::Answer(Ending::Found), |(candidate, _)| Next::Measure(candidate))
    }

    /// Gives `None` until the ends are known to differ.
    pub fn suspects(&self) -> Option<Suspects> {
        Some(self.likeliest(&self.chances(self.followed().ok()?)))
    }

    /// Gives the first bad candidate, once the search has found exactly one.
    pub(super) fn culprit(&self) -> Option<usize> {
        let Suspects { range, probability } =
            self.suspects().filter(|_| self.advice() == Next::Answer(Ending::Found))?;
        (range.start() == range.end() && probability >= SURE).then_some(*range.end())
    }

    /// Begins the test of the suspects, once the search has found them.
    pub(super) fn confirmation(&self) -> Option<Confirmation> {
        let Suspects { range, .. } = self.suspects().filter(|_| self.advice() == Next::Answer(Ending::Found))?;
        let (gate, candidates) = (self.followed().ok()?, [range.start() - 1, *range.end()]);
        let losses = self.losses(gate);
        let (good, bad) = (losses[..*range.start()].concat(), losses[*range.end()..].concat());
        let prior = Spread { deviation: PRIOR_DEVIATION, degrees_of_freedom: 1 };
        // A candidate that has been given up cannot be measured again.
        candidates.iter().all(|candidate| !self.is_skipped(*candidate)).then(|| Confirmation {
            candidates,
            gate: (gate, self.gates[gate].clone()),
            step: mean(&bad) - mean(&good),
            noise: Spread::within([&good, &bad]).pooled(prior),
            losses: Default::default(),
        })
    }

    /// Gives the noise that the search's runs show, for a verdict on the suspect.
    pub fn noise(&self) -> Option<Noise> {
        let (gate, Suspects { range, .. }) = (self.followed().ok()?, self.suspects()?);
        let losses = self.losses(gate);
        Spread::within([losses[..*range.start()].concat(), losses[*range.end()..].concat()])
            .as_noise_of(&self.gates[gate].metric)
    }

    /// Gives the gate in which the ends were first seen to differ, or else what to do about them.
    fn followed(&self) -> Result<usize, Advice> {
        let ends = [0, self.candidates.len() - 1];
        for pairs in RUNS_OF_AN_END {
            // They take turns, and each goes first in turn.
            let order = if pairs.is_multiple_of(2) { ends } else { [ends[1], ends[0]] };
            let runs = |end: &usize| self.candidates[*end].runs.len();
            if let Some(end) = order.into_iter().filter(|end| runs(end) < pairs).min_by_key(runs) {
                return Err(if self.is_skipped(end) {
                    Next::Answer(Ending::EndFailed(end))
                } else {
                    Next::Measure(end)
                });
            }
            let odds = |gate: usize| {
                let losses = ends.map(|end| self.candidates[end].runs[..pairs].iter().map(|run| run[gate]).collect());
                let [good, bad] = losses.map(without_outlier);
                log_odds(&good, &bad, self.gates[gate].limit()).exp()
            };
            let all: Vec<_> = (0..self.gates.len()).map(odds).collect();
            let best = (0..all.len()).max_by(|&a, &b| all[a].total_cmp(&all[b])).unwrap_or(0);
            // The step could be in any of the gates, so each has only its share of the prior.
            match 1.0 - 1.0 / (1.0 + mean(&all)) {
                step if step >= ENDS_DIFFER => return Ok(best),
                step if step <= ENDS_AGREE && pairs > *RUNS_OF_AN_END.start() => break,
                _ => {}
            }
        }
        Err(Next::Answer(Ending::EndsAgree))
    }

    fn losses(&self, gate: usize) -> Vec<Vec<f64>> {
        self.candidates.iter().map(|it| without_outlier(it.runs.iter().map(|run| run[gate]).collect())).collect()
    }

    /// Gives each candidate's probability of being the first bad one. In the first place stands that of no step.
    fn chances(&self, gate: usize) -> Vec<f64> {
        let (losses, limit) = (self.losses(gate), self.gates[gate].limit());
        let (all, mut before) = (losses.concat(), 0);
        let mut logs = vec![((losses.len() - 1) as f64).ln()];
        for first_bad in 1..losses.len() {
            before += losses[first_bad - 1].len();
            // No run tells two places apart that have no run between them.
            let is_new = !losses[first_bad - 1].is_empty();
            logs.push(if is_new { log_odds(&all[..before], &all[before..], limit) } else { logs[first_bad - 1] });
        }
        let most = logs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<_> = logs.iter().map(|log| (log - most).exp()).collect();
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    /// A step at a skipped candidate looks the same as one at the next that can be measured.
    fn likeliest(&self, chances: &[f64]) -> Suspects {
        let (mut best, mut start) = (Suspects { range: 1..=1, probability: -1.0 }, 1);
        for end in (1..chances.len()).filter(|&it| !self.candidates[it].runs.is_empty() || !self.is_skipped(it)) {
            let probability = chances[start..=end].iter().sum();
            if probability > best.probability {
                best = Suspects { range: start..=end, probability };
            }
            start = end + 1;
        }
        best
    }
}

/// Of three or more runs of one candidate, it drops one that lies far from the others, which agree.
fn without_outlier(mut losses: Vec<f64>) -> Vec<f64> {
    const OUTLIER_DEVIATIONS: f64 = 6.0;
    if losses.len() >= 3 {
        let middle = median(&losses);
        losses.sort_by(|a, b| (a - middle).abs().total_cmp(&(b - middle).abs()));
        let (furthest, rest) = (losses[losses.len() - 1], &losses[..losses.len() - 1]);
        let deviation = Spread::of(rest).deviation.max(PRIOR_DEVIATION);
        if (furthest - mean(rest)).abs() > OUTLIER_DEVIATIONS * deviation {
            losses.pop();
        }
    }
    losses
}

/// Gives the logarithm of how much better a step up between the two explains them than one level does.
///
/// The level and the noise are integrated out. The step's size has a half-Cauchy prior of twice the threshold, which is
/// taken as flat around the estimate.
fn log_odds(good: &[f64], bad: &[f64], limit: f64) -> f64 {
    let (count, step) = ((good.len() + bad.len()) as f64, mean(bad) - mean(good));
    let weight = (good.len() * bad.len()) as f64 / count;
    let with_step = Spread::within([good, bad]).squares() + PRIOR_DEVIATION.powi(2);
    let without = with_step + weight * step.powi(2);
    let power = count / 2.0;
    let scale = (2.0 * limit).max(PRIOR_DEVIATION);
    let prior = std::f64::consts::FRAC_2_PI / scale / (1.0 + (step / scale).powi(2));
    let deviation = (with_step / weight / (count - 1.0)).sqrt();
    let error = Spread { deviation, degrees_of_freedom: good.len() + bad.len() - 1 };
    let is_up = error.chance_of(-step).max(f64::MIN_POSITIVE);
    power * (without / with_step).ln()
        + 0.5 * (with_step / weight).ln()
        + ln_beta(0.5, power - 0.5)
        + (prior * is_up).ln()
}
