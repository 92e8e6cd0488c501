//! One-sided t bounds on paired losses. A loss is a log ratio, signed so that more is worse.

use std::ops::RangeInclusive;

use brixbench_model::Outcome;

use crate::spread::{Spread, mean};

/// This is the chance that a bound is wrong, over all looks together.
pub(crate) const RISK: f64 = 0.05;
pub(super) const MAX_REPEATS: usize = 1000;
/// This is the chance that pairs are taken to contradict a history that is right, each way.
const CONTRADICTION_RISK: f64 = 0.01;
/// This is the chance that one of a comparison's pairs is called an outlier although none is.
const OUTLIER_RISK: f64 = 0.025;
/// By learned noise an outlier must lie this far out, since these runs may be several times noisier than earlier ones.
const OUTLIER_DEVIATIONS: f64 = 12.0;
/// Of two pairs, either could be the outlier.
const LEAST_PAIRS_FOR_OUTLIER: usize = 3;

pub(super) struct Test {
    /// This is the greatest loss that passes.
    pub limit: f64,
    pub family: usize,
    /// The looks begin at 2 pairs or more, unless there is `learned` noise.
    pub looks: RangeInclusive<usize>,
    /// Earlier runs showed this spread of one pair's loss.
    pub learned: Option<Spread>,
}

/// This says what became of the noise that earlier runs showed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Learned {
    Used,
    Contradicted,
    /// With it, not even equal arms could pass.
    TooNoisy,
}

/// The loss of this pair is far from all the others.
#[derive(Clone, Copy)]
pub(super) struct OutlierPair {
    pub position: usize,
    pub is_set_aside: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub outcome: Outcome,
    pub pairs: usize,
    pub bounds: Bounds,
    pub learned: Option<Learned>,
    pub outlier: Option<OutlierPair>,
    spread: Spread,
    own_deviation: f64,
}

/// An estimated loss with its one-sided bounds.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub loss: f64,
    pub optimistic: f64,
    pub pessimistic: f64,
    /// The loss is below 0 by more than chance gives to any gate of the family.
    pub is_better: bool,
}

impl Bounds {
    /// A change must exceed the `family_margin`, which covers all gates together. A pass needs only its own `margin`.
    pub fn new(loss: f64, family_margin: f64, margin: f64) -> Self {
        Self {
            loss,
            optimistic: loss - family_margin,
            pessimistic: loss + margin,
            is_better: loss + family_margin < 0.0,
        }
    }
}

impl Test {
    /// The latest look that decided stands, unless later pairs have moved the estimate across the limit.
    pub fn decide(&self, losses: &[f64]) -> Estimate {
        let look = |pairs: usize| self.look(&losses[..pairs], RISK * self.share_of_risk(pairs));
        let latest = look(losses.len());
        let possible = if latest.bounds.loss > self.limit { Outcome::Regression } else { Outcome::Pass };
        let earlier = (*self.looks.start()..losses.len()).rev().map(look);
        [latest].into_iter().chain(earlier).find(|estimate| estimate.outcome == possible).unwrap_or(latest)
    }

    /// Gives the fewest pairs, fixed beforehand, with which the same estimate and noise would decide.
    pub fn repeats_needed(&self, undecided: &Estimate) -> Option<usize> {
        let choices: Vec<_> = (undecided.pairs + 1..=MAX_REPEATS).collect();
        let outcome = |pairs: usize| {
            let degrees_of_freedom = undecided.spread.degrees_of_freedom + pairs - undecided.pairs;
            let spread = Spread { degrees_of_freedom, ..undecided.spread };
            self.estimate(undecided.bounds.loss, spread, undecided.own_deviation, pairs, RISK).outcome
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

    /// An outlier may be set aside to find a regression, and never to grant a pass.
    fn look(&self, losses: &[f64], risk: f64) -> Estimate {
        let of = |losses: &[f64]| {
            let (spread, learned) = self.spread(losses);
            let estimate = self.estimate(mean(losses), spread, Spread::of(losses).deviation, losses.len(), risk);
            Estimate { learned, ..estimate }
        };
        let all = of(losses);
        let Some((position, rest)) = self.without_outlier(losses) else { return all };
        let rest = Estimate { pairs: all.pairs, ..of(&rest) };
        let is_set_aside = rest.outcome == Outcome::Regression;
        Estimate { outlier: Some(OutlierPair { position, is_set_aside }), ..if is_set_aside { rest } else { all } }
    }

    /// Gives the position of the outlier, and the other losses.
    fn without_outlier(&self, losses: &[f64]) -> Option<(usize, Vec<f64>)> {
        let middle = mean(losses);
        let furthest =
            (0..losses.len()).max_by(|&a, &b| (losses[a] - middle).abs().total_cmp(&(losses[b] - middle).abs()));
        let position = furthest.filter(|_| losses.len() >= LEAST_PAIRS_FOR_OUTLIER)?;
        let rest = [&losses[..position], &losses[position + 1..]].concat();
        let distance = (losses[position] - mean(&rest)).abs();
        let chance = Spread::of(&rest).chance_of(distance / (1.0 + 1.0 / rest.len() as f64).sqrt());
        let is_outlier = match self.spread(&rest) {
            (spread, Some(Learned::Used)) if distance > OUTLIER_DEVIATIONS * spread.deviation => true,
            _ => 2.0 * losses.len() as f64 * chance < OUTLIER_RISK,
        };
        // Among runs that agree very closely, a small distance is rare and still no trouble.
        (is_outlier && distance > 2.0 * self.limit).then_some((position, rest))
    }

    fn spread(&self, losses: &[f64]) -> (Spread, Option<Learned>) {
        let own = Spread::of(losses);
        match self.learned {
            None => (own, None),
            Some(learned) if own.contradicts(learned, CONTRADICTION_RISK) => (own, Some(Learned::Contradicted)),
            // This does not ask the pairs, since taking the smaller of two estimates would understate the noise.
            Some(learned)
                if own.degrees_of_freedom > 0 && learned.margin(RISK) / (losses.len() as f64).sqrt() > self.limit =>
            {
                (own, Some(Learned::TooNoisy))
            }
            Some(learned) => (own.pooled(learned), Some(Learned::Used)),
        }
    }

    fn estimate(&self, loss: f64, spread: Spread, own_deviation: f64, pairs: usize, risk: f64) -> Estimate {
        let margin = |spread: Spread, risk: f64| spread.margin(risk) / (pairs as f64).sqrt();
        // A few pairs seldom prove that they are noisier than history, so a change must stand out from the larger noise.
        let larger = Spread { deviation: spread.deviation.max(own_deviation), ..spread };
        let bounds = Bounds::new(loss, margin(larger, risk / self.family as f64), margin(spread, risk));
        let outcome = if bounds.pessimistic <= self.limit {
            Outcome::Pass
        } else if loss > self.limit && bounds.optimistic > 0.0 {
            Outcome::Regression
        } else {
            Outcome::Inconclusive
        };
        Estimate { outcome, pairs, bounds, learned: None, outlier: None, spread, own_deviation }
    }
}
