//! One-sided t bounds on paired losses. A loss is a log ratio, signed so that more is worse.

use std::ops::RangeInclusive;

use brixbench_model::Outcome;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::spread::{Spread, mean};

/// The chance that a bound is wrong, over all looks together.
pub(crate) const RISK: f64 = 0.05;
pub(super) const MAX_REPEATS: usize = 1000;
/// The chance that pairs are taken to contradict a history that is right, each way.
const CONTRADICTION_RISK: f64 = 0.01;
/// The chance that one of a comparison's pairs is called odd although none is.
const ODD_RISK: f64 = 0.025;
/// By learned noise a pair is odd only this far out, since today's runs may be several times noisier than earlier ones.
const ODD_DEVIATIONS: f64 = 12.0;
/// Of two pairs, either could be the odd one.
const LEAST_PAIRS_FOR_ODD: usize = 3;

pub(super) struct Test {
    /// The greatest loss that passes.
    pub limit: f64,
    pub family: usize,
    /// Begins at 2 or more, unless there is `learned` noise.
    pub looks: RangeInclusive<usize>,
    /// Of one pair's loss, from earlier runs.
    pub learned: Option<Spread>,
}

/// What became of the noise that earlier runs showed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Learned {
    Used,
    Contradicted,
    /// With it, not even equal arms could pass.
    TooNoisy,
}

/// A pair whose loss is far from all the others.
#[derive(Clone, Copy)]
pub(super) struct OddPair {
    pub position: usize,
    pub is_set_aside: bool,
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
    pub learned: Option<Learned>,
    pub odd: Option<OddPair>,
    spread: Spread,
    own_deviation: f64,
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
        let look = |pairs: usize| self.look(&losses[..pairs], RISK * self.share_of_risk(pairs));
        let latest = look(losses.len());
        let possible = if latest.loss > self.limit { Outcome::Regression } else { Outcome::Pass };
        let earlier = (*self.looks.start()..losses.len()).rev().map(look);
        [latest].into_iter().chain(earlier).find(|estimate| estimate.outcome == possible).unwrap_or(latest)
    }

    /// The fewest pairs, fixed beforehand, with which the same estimate and noise would decide.
    pub fn repeats_needed(&self, undecided: &Estimate) -> Option<usize> {
        let choices: Vec<_> = (undecided.pairs + 1..=MAX_REPEATS).collect();
        let outcome = |pairs: usize| {
            let spread = Spread { freedom: undecided.spread.freedom + pairs - undecided.pairs, ..undecided.spread };
            self.estimate(undecided.loss, spread, undecided.own_deviation, pairs, RISK).outcome
        };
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

    /// An odd pair may be set aside to find a regression, and never to grant a pass.
    fn look(&self, losses: &[f64], risk: f64) -> Estimate {
        let of = |losses: &[f64]| {
            let (spread, learned) = self.spread(losses);
            Estimate {
                learned,
                ..self.estimate(mean(losses), spread, Spread::of(losses).deviation, losses.len(), risk)
            }
        };
        let all = of(losses);
        let Some((position, rest)) = self.without_odd(losses) else { return all };
        let rest = Estimate { pairs: all.pairs, ..of(&rest) };
        let is_set_aside = rest.outcome == Outcome::Regression;
        Estimate { odd: Some(OddPair { position, is_set_aside }), ..if is_set_aside { rest } else { all } }
    }

    /// The position of the odd pair, and the others.
    fn without_odd(&self, losses: &[f64]) -> Option<(usize, Vec<f64>)> {
        let middle = mean(losses);
        let furthest =
            (0..losses.len()).max_by(|&a, &b| (losses[a] - middle).abs().total_cmp(&(losses[b] - middle).abs()));
        let position = furthest.filter(|_| losses.len() >= LEAST_PAIRS_FOR_ODD)?;
        let rest = [&losses[..position], &losses[position + 1..]].concat();
        let distance = (losses[position] - mean(&rest)).abs();
        let chance = Spread::of(&rest).chance_of(distance / (1.0 + 1.0 / rest.len() as f64).sqrt());
        let is_odd = match self.spread(&rest) {
            (spread, Some(Learned::Used)) if distance > ODD_DEVIATIONS * spread.deviation => true,
            _ => 2.0 * losses.len() as f64 * chance < ODD_RISK,
        };
        // Among runs that agree very closely, a small distance is rare and still no trouble.
        (is_odd && distance > 2.0 * self.limit).then_some((position, rest))
    }

    fn spread(&self, losses: &[f64]) -> (Spread, Option<Learned>) {
        let own = Spread::of(losses);
        match self.learned {
            None => (own, None),
            Some(learned) if own.contradicts(learned, CONTRADICTION_RISK) => (own, Some(Learned::Contradicted)),
            // This does not ask the pairs, since taking the smaller of two estimates would understate the noise.
            Some(learned) if own.freedom > 0 && learned.margin(RISK) / (losses.len() as f64).sqrt() > self.limit => {
                (own, Some(Learned::TooNoisy))
            }
            Some(learned) => (own.pooled(learned), Some(Learned::Used)),
        }
    }

    fn estimate(&self, loss: f64, spread: Spread, own_deviation: f64, pairs: usize, risk: f64) -> Estimate {
        let margin = |spread: Spread, risk: f64| spread.margin(risk) / (pairs as f64).sqrt();
        // A few pairs seldom prove that they are noisier than history, so a change must stand out from the larger noise.
        let surprise =
            margin(Spread { deviation: spread.deviation.max(own_deviation), ..spread }, risk / self.family as f64);
        let (optimistic, pessimistic) = (loss - surprise, loss + margin(spread, risk));
        let outcome = if pessimistic <= self.limit {
            Outcome::Pass
        } else if loss > self.limit && optimistic > 0.0 {
            Outcome::Regression
        } else {
            Outcome::Inconclusive
        };
        let is_better = loss + surprise < 0.0;
        Estimate {
            outcome,
            pairs,
            loss,
            optimistic,
            pessimistic,
            is_better,
            learned: None,
            odd: None,
            spread,
            own_deviation,
        }
    }
}
