//! One-sided t bounds on paired losses. A loss is a log ratio, signed so that more is worse.

use std::ops::RangeInclusive;

use brixbench_model::Outcome;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The chance that a bound is wrong, over all looks together.
pub(super) const RISK: f64 = 0.05;
pub(super) const MAX_REPEATS: usize = 1000;

pub(super) struct Test {
    /// The greatest loss that passes.
    pub limit: f64,
    pub family: usize,
    /// Begins at 2 or more.
    pub looks: RangeInclusive<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub outcome: Outcome,
    pub pairs: usize,
    pub loss: f64,
    pub optimistic: f64,
    pub pessimistic: f64,
    /// Better than no change, beyond what chance gives to any of the family.
    pub is_better: bool,
    deviation: f64,
}

/// The one-sided bounds on a mean, each at that risk. `None` for one value.
pub(super) fn around_mean(values: &[f64], risk: f64) -> Option<(f64, f64)> {
    let student = StudentsT::new(0.0, 1.0, values.len() as f64 - 1.0).ok()?;
    let margin = student.inverse_cdf(1.0 - risk) * values.std_dev() / (values.len() as f64).sqrt();
    Some((values.mean() - margin, values.mean() + margin))
}

impl Test {
    /// The latest look that decided stands, unless later pairs have moved the estimate across the limit.
    pub fn decide(&self, losses: &[f64]) -> Estimate {
        let look = |pairs: usize| {
            let loss = losses[..pairs].iter().sum::<f64>() / pairs as f64;
            let variance = losses[..pairs].iter().map(|each| (each - loss).powi(2)).sum::<f64>() / (pairs - 1) as f64;
            self.estimate(loss, variance.sqrt(), pairs, RISK * self.share_of_risk(pairs))
        };
        let latest = look(losses.len());
        let possible = if latest.loss > self.limit { Outcome::Regression } else { Outcome::Pass };
        let earlier = (*self.looks.start()..losses.len()).rev().map(look);
        [latest].into_iter().chain(earlier).find(|estimate| estimate.outcome == possible).unwrap_or(latest)
    }

    /// The fewest pairs, fixed beforehand, with which the same estimate and noise would decide.
    pub fn repeats_needed(&self, undecided: &Estimate) -> Option<usize> {
        let choices: Vec<_> = (undecided.pairs + 1..=MAX_REPEATS).collect();
        let outcome = |pairs| self.estimate(undecided.loss, undecided.deviation, pairs, RISK).outcome;
        choices.get(choices.partition_point(|&pairs| outcome(pairs) == Outcome::Inconclusive)).copied()
    }

    /// The shares sum to 1, which bounds the risk for any number of pairs. The first look is the cheapest and the last
    /// the strongest, so each gets as much as all those between them.
    fn share_of_risk(&self, pairs: usize) -> f64 {
        let (first, last) = (*self.looks.start(), *self.looks.end());
        match last - first {
            0 => 1.0,
            1 => 1.0 / 2.0,
            _ if pairs == first || pairs == last => 1.0 / 3.0,
            steps => 1.0 / 3.0 / (steps - 1) as f64,
        }
    }

    fn estimate(&self, loss: f64, deviation: f64, pairs: usize, risk: f64) -> Estimate {
        let student = StudentsT::new(0.0, 1.0, (pairs - 1) as f64).expect("there are two pairs or more");
        let margin = |risk: f64| student.inverse_cdf(1.0 - risk) * deviation / (pairs as f64).sqrt();
        let (optimistic, pessimistic) = (loss - margin(risk / self.family as f64), loss + margin(risk));
        let outcome = if pessimistic <= self.limit {
            Outcome::Pass
        } else if loss > self.limit && optimistic > 0.0 {
            Outcome::Regression
        } else {
            Outcome::Inconclusive
        };
        let is_better = loss + margin(risk / self.family as f64) < 0.0;
        Estimate { outcome, pairs, loss, optimistic, pessimistic, is_better, deviation }
    }
}
