//! One-sided bounds on the mean of paired losses, by a moderated t test (Smyth, 2004) with repeated looks.

use std::ops::RangeInclusive;

use brixbench_model::Outcome;

use crate::spread::{Spread, mean};

/// This is the chance that the bound behind a pass or a gain is wrong.
pub(crate) const RISK: f64 = 0.05;
/// This is the chance of a false regression over all gates. It is low, since real noise has heavier tails than the
/// test assumes.
const ALARM_RISK: f64 = 0.015;
/// For the same reason, fewer gates than this do not get a larger share of that risk.
const LEAST_FAMILY: f64 = 4.0;
/// No plausible noise moves a pair by this many of the expected deviations. For a median that is 69%.
const GROSS_DEVIATIONS: f64 = 15.0;
/// A known deviation is surer than the expected one, so fewer of it are needed.
const GROSS_KNOWN_DEVIATIONS: f64 = 5.0;
/// This is the chance that pairs are taken to contradict a known noise that is right, each way.
const CONTRADICTION_RISK: f64 = 0.01;
/// This is the chance that one of a comparison's pairs is called an outlier although none is.
const OUTLIER_RISK: f64 = 0.025;
/// By known noise an outlier must lie this far out, since these runs may be several times noisier than earlier ones.
const OUTLIER_DEVIATIONS: f64 = 12.0;
/// Of two pairs, either could be the outlier.
const LEAST_PAIRS_FOR_OUTLIER: usize = 3;

/// These are the chances of error that one gate takes at one look.
#[derive(Clone, Copy)]
pub(crate) struct Risks {
    pub pass: f64,
    pub regression: f64,
    pub gain: f64,
}

impl Risks {
    /// These are for a single look. A pass needs every gate, so its risk is not divided among the family.
    pub fn of(family: usize) -> Self {
        let family = family.max(1) as f64;
        Self { pass: RISK, regression: ALARM_RISK / family.max(LEAST_FAMILY), gain: RISK / family }
    }

    /// Later looks reuse the pairs of earlier ones, so the overall risk grows only with about the square root of their
    /// number. The last look has the most evidence and no successor, so it gets twice the share of the others.
    pub fn at_one_of(self, looks: usize, is_last: bool) -> Self {
        let share = (if is_last { 2.0 } else { 1.0 } / (looks.max(1) as f64).sqrt()).min(1.0);
        Self { pass: self.pass * share, regression: self.regression * share, gain: self.gain * share }
    }
}

#[derive(Clone)]
pub(super) struct Test {
    /// This is the greatest loss that passes.
    pub limit: f64,
    pub family: usize,
    /// The verdict may be asked for at these numbers of pairs.
    pub looks: RangeInclusive<usize>,
    /// This is the spread of one pair's loss that is expected where nothing is known.
    pub prior: Spread,
    /// The prior is sure enough to judge one pair by.
    pub trusts_prior: bool,
    pub known: Option<Known>,
}

/// This is the spread of one pair's loss, from another source than the pairs.
#[derive(Clone, Copy)]
pub(super) enum Known {
    Stated(Spread),
    Learned(Spread),
}

/// This says what became of a known noise.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoiseUse {
    Stated,
    Learned,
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
    pub noise_use: Option<NoiseUse>,
    pub outlier: Option<OutlierPair>,
    /// The pairs' own spread was pooled with this one.
    pub prior: Spread,
}

/// An estimated loss with its one-sided bounds. They are infinite where the noise is unknown.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub loss: f64,
    pub optimistic: f64,
    pub pessimistic: f64,
    /// The loss is below 0 by more than chance gives to any gate of the family.
    pub is_better: bool,
}

impl Bounds {
    /// `error` is the spread of the estimate.
    pub fn new(loss: f64, error: Spread, risks: Risks) -> Self {
        Self {
            loss,
            optimistic: loss - error.margin(risks.regression),
            pessimistic: loss + error.margin(risks.pass),
            is_better: loss + error.margin(risks.gain) < 0.0,
        }
    }

    pub fn is_regression(self, limit: f64) -> bool {
        self.loss > limit && self.optimistic > 0.0
    }

    pub fn is_established(self) -> bool {
        self.is_better || self.optimistic > 0.0
    }
}

impl Test {
    /// The latest look that decided stands, unless later pairs have moved the estimate across the limit.
    pub fn decide(&self, losses: &[f64]) -> Estimate {
        let last = losses.len().max(*self.looks.end());
        let least = match self.known {
            Some(Known::Stated(_)) => 1,
            // Today may be noisier than earlier runs were, and it takes a second pair to see that.
            Some(Known::Learned(_)) => last.min(2),
            None => 2 - usize::from(self.trusts_prior),
        };
        let first = least.max(*self.looks.start());
        let look = |pairs: usize| {
            let risks = Risks::of(self.family).at_one_of((first..=last).count(), pairs == last);
            let estimate = self.look(&losses[..pairs], risks);
            // For the same reason, a regression that rests on learned noise alone waits for the last look.
            let is_hasty = estimate.outcome == Outcome::Regression && estimate.noise_use == Some(NoiseUse::Learned);
            let unaided =
                (is_hasty && pairs < last).then(|| Self { known: None, ..self.clone() }.look(&losses[..pairs], risks));
            unaided.unwrap_or(estimate)
        };
        let latest = look(losses.len());
        if losses.len() < least {
            // One odd run can be slow by any amount, so a plan that has a second pair waits for it.
            let loss = latest.bounds.loss;
            let is_sure = last == 1 && loss > self.limit && is_gross(loss, self.prior);
            return Estimate {
                outcome: if is_sure { Outcome::Regression } else { Outcome::Inconclusive },
                bounds: Bounds { loss, optimistic: f64::NEG_INFINITY, pessimistic: f64::INFINITY, is_better: false },
                ..latest
            };
        }
        let possible = if latest.bounds.loss > self.limit { Outcome::Regression } else { Outcome::Pass };
        let earlier = (first..losses.len()).rev().map(look);
        [latest].into_iter().chain(earlier).find(|estimate| estimate.outcome == possible).unwrap_or(latest)
    }

    /// An outlier may be set aside to find a regression, and never to grant a pass.
    fn look(&self, losses: &[f64], risks: Risks) -> Estimate {
        let all = self.estimate(losses, risks);
        let Some((position, rest)) = self.without_outlier(losses) else { return all };
        let rest = Estimate { pairs: all.pairs, ..self.estimate(&rest, risks) };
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
        let (own, distance) = (Spread::of(&rest), (losses[position] - mean(&rest)).abs());
        let chance = own.chance_of(distance / (1.0 + 1.0 / rest.len() as f64).sqrt());
        let is_outlier = match self.prior_for(own) {
            (known, Some(NoiseUse::Stated | NoiseUse::Learned))
                if distance > OUTLIER_DEVIATIONS * own.pooled(known).deviation =>
            {
                true
            }
            _ => 2.0 * losses.len() as f64 * chance < OUTLIER_RISK,
        };
        // Among runs that agree very closely, a small distance is rare and still no trouble.
        (is_outlier && distance > 2.0 * self.limit).then_some((position, rest))
    }

    /// Chooses what the pairs' `own` spread is pooled with.
    fn prior_for(&self, own: Spread) -> (Spread, Option<NoiseUse>) {
        let is_contradicted = |known: Spread| own.contradicts(known, CONTRADICTION_RISK);
        // This does not ask the pairs, since taking the smaller of two estimates would understate the noise.
        let is_useless = |known: Spread| {
            own.degrees_of_freedom > 0 && known.of_mean(own.degrees_of_freedom + 1).margin(RISK) > self.limit
        };
        match self.known {
            None => (self.prior, None),
            Some(Known::Stated(stated)) if own.deviation <= stated.deviation || !is_contradicted(stated) => {
                (stated, Some(NoiseUse::Stated))
            }
            Some(Known::Learned(learned)) if !is_contradicted(learned) => match is_useless(learned) {
                true => (self.prior, Some(NoiseUse::TooNoisy)),
                false => (learned, Some(NoiseUse::Learned)),
            },
            Some(_) => (self.prior, Some(NoiseUse::Contradicted)),
        }
    }

    fn estimate(&self, losses: &[f64], risks: Risks) -> Estimate {
        let (own, loss, pairs) = (Spread::of(losses), mean(losses), losses.len());
        let (prior, noise_use) = self.prior_for(own);
        let spread = own.pooled(prior);
        let mut bounds = Bounds::new(loss, spread.of_mean(pairs), risks);
        let mut gross = GROSS_DEVIATIONS * self.prior.deviation;
        if matches!(noise_use, Some(NoiseUse::Stated | NoiseUse::Learned)) {
            // A few pairs seldom prove that they are noisier than was known, so a change must stand out from both.
            let larger = Spread { deviation: spread.deviation.max(own.deviation), ..spread };
            bounds = Bounds { pessimistic: bounds.pessimistic, ..Bounds::new(loss, larger.of_mean(pairs), risks) };
            gross = gross.max(GROSS_KNOWN_DEVIATIONS * prior.deviation);
        }
        // Pairs that are all beyond any plausible noise need not agree with each other.
        bounds.optimistic = bounds.optimistic.max(losses.iter().copied().fold(f64::INFINITY, f64::min) - gross);
        if losses.iter().all(|loss| loss + gross < 0.0) {
            (bounds.is_better, bounds.pessimistic) = (true, bounds.pessimistic.min(0.0));
        }
        let outcome = if bounds.is_regression(self.limit) {
            Outcome::Regression
        } else if bounds.pessimistic <= self.limit {
            Outcome::Pass
        } else {
            Outcome::Inconclusive
        };
        Estimate { outcome, pairs, bounds, noise_use, outlier: None, prior }
    }
}

/// Tells whether a loss is beyond any plausible noise.
pub(super) fn is_gross(loss: f64, prior: Spread) -> bool {
    loss > GROSS_DEVIATIONS * prior.deviation
}
