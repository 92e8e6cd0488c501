//! What the samples of a search say about every point: its loss, its risk, and what a further trial of it promises.

use brixbench_model::StudyPlan;
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use super::confirmation::LEAST_PAIRS;
use super::gaussian_process::{Belief, Observation, Prior, Process};
use super::sample::Sample;
use crate::spread::mean;

/// A point beside a cliff differs from what its neighbours suggest, so its own trials have to count for more than theirs.
const LOSS: Prior = Prior { noise: 0.02, least_signal: 0.05, own_share: 0.1 };
const EXCESS: Prior = Prior { noise: 0.05, least_signal: 0.2, own_share: 0.0 };
const FAILURE: Prior = Prior { noise: 0.2, least_signal: 1.0, own_share: 0.0 };
/// Losses further than about this from the best are compressed, so that a cliff does not blur the region that matters.
const LOSS_REACH: f64 = 0.5;
/// A candidate that proves unfit may leave the user with the baseline. That loss is counted within these limits.
const FALLBACK_LOSSES: (f64, f64) = (0.1, 0.3);
/// These are the means of ten equally likely parts of the standard normal distribution.
const OUTCOMES: [f64; 10] = [-1.755, -1.045, -0.677, -0.386, -0.126, 0.126, 0.386, 0.677, 1.045, 1.755];

/// Their losses are compressed, and count from the best that was seen.
pub struct Models<'a> {
    best_loss: f64,
    fallback_loss: f64,
    /// Most trials are short where that is possible, so points are predicted as a short trial would read them.
    is_short: bool,
    loss: Process<'a>,
    excess: Option<Process<'a>>,
    /// This one is over 0 where points fail. It exists once one has.
    failure: Option<Process<'a>>,
}

/// A trial that a search considers.
#[derive(Clone, Copy)]
pub struct Choice {
    pub point: usize,
    pub is_short: bool,
}

impl<'a> Models<'a> {
    /// There are no models before a sample has a loss.
    pub fn fit(plan: &'a StudyPlan, samples: &[Sample]) -> Option<Self> {
        let fit = |value: &dyn Fn(&Sample) -> Option<f64>, prior: Prior| {
            let observation =
                |it: &Sample| Some(Observation { point: it.point, value: value(it)?, is_short: it.is_short() });
            Process::fit(plan, samples.iter().filter_map(observation).collect(), prior)
        };
        let within = samples.iter().filter(|sample| sample.meets_slo()).filter_map(Sample::loss);
        let best_loss = within.reduce(f64::min).or_else(|| samples.iter().find_map(Sample::loss)).unwrap_or(0.0);
        let compressed = |sample: &Sample| {
            // A point that was dropped without a capacity is known to be far behind.
            let dropped = (plan.capacity.is_some() && sample.error().is_none()).then_some(best_loss + LOSS_REACH);
            Some(LOSS_REACH * ((sample.loss().or(dropped)? - best_loss) / LOSS_REACH).asinh())
        };
        let failure = |sample: &Sample| Some(if sample.error().is_some() { 1.0 } else { -1.0 });
        let has_failures = samples.iter().any(|sample| sample.error().is_some());
        let (loss, is_short) = (fit(&compressed, LOSS)?, plan.can_shorten);
        Some(Self {
            best_loss,
            fallback_loss: loss.predict(plan.baseline, is_short).mean.clamp(FALLBACK_LOSSES.0, FALLBACK_LOSSES.1),
            is_short,
            loss,
            excess: plan.has_slo.then(|| fit(&|sample| sample.excess(), EXCESS)).flatten(),
            failure: has_failures.then(|| fit(&failure, FAILURE)).flatten(),
        })
    }

    /// Gives the expected loss of a point, uncompressed and with its 95% bounds.
    pub fn expected_loss(&self, point: usize) -> [f64; 3] {
        let Belief { mean, deviation } = self.loss.predict(point, self.is_short);
        let loss = |compressed: f64| self.best_loss + LOSS_REACH * (compressed / LOSS_REACH).sinh();
        [0.0, -1.96, 1.96].map(|deviations| loss(mean + deviations * deviation))
    }

    /// Gives the chance that a point works and meets the SLO.
    pub fn chance(&self, point: usize) -> f64 {
        self.chance_under_zero(&self.excess, point, 0.0) * self.chance_to_work(point)
    }

    fn chance_to_work(&self, point: usize) -> f64 {
        self.chance_under_zero(&self.failure, point, 0.0)
    }

    /// Gives the chance that the fresh runs of a point show it to work and to meet the SLO, rightly or not.
    pub fn chance_to_pass(&self, point: usize) -> f64 {
        self.chance_under_zero(&self.excess, point, self.noise_of_fresh_runs()) * self.chance_to_work(point)
    }

    fn noise_of_fresh_runs(&self) -> f64 {
        self.excess.as_ref().map_or(0.0, |excess| excess.noise(false) / (LEAST_PAIRS as f64).sqrt())
    }

    fn chance_under_zero(&self, process: &Option<Process>, point: usize, noise: f64) -> f64 {
        let belief = process.as_ref().map(|process| process.predict(point, self.is_short));
        belief.map_or(1.0, |Belief { mean, deviation }| Normal::standard().cdf(-mean / deviation.hypot(noise)))
    }

    /// Gives the expected gain over the fallback of sending a point to the confirmation.
    pub fn worth(&self, point: usize) -> f64 {
        let gain = self.fallback_loss - self.loss.predict(point, self.is_short).mean;
        gain.min(gain * self.chance_to_pass(point))
    }

    /// Gives by how much a point's worth is expected to exceed `rival` after a trial. For any point but the leader, this is the
    /// trial's knowledge gradient, without what it would show about other points.
    ///
    /// A promise that cannot be over `least` is given as 0, to save time.
    pub fn promise(&self, Choice { point, is_short }: Choice, rival: f64, least: f64) -> f64 {
        let (normal, loss) = (Normal::standard(), self.loss.predict(point, self.is_short));
        let (gain, gain_shift) = (self.fallback_loss - loss.mean, loss.shift(self.loss.noise(is_short)));
        let expected_lead = |chance: f64| {
            let deviations = (gain - rival / chance.max(1e-9)) / gain_shift;
            chance * gain_shift * (deviations * normal.cdf(deviations) + normal.pdf(deviations))
        };
        if expected_lead(1.0) <= least {
            return 0.0;
        }
        // Each outcome of the trial leaves the point with another chance to meet the SLO in its fresh runs.
        let chances = self.excess.as_ref().map_or([1.0; OUTCOMES.len()], |process| {
            let excess = process.predict(point, self.is_short);
            let shift = excess.shift(process.noise(is_short));
            let doubt = (excess.deviation.powi(2) - shift.powi(2) + self.noise_of_fresh_runs().powi(2)).sqrt();
            OUTCOMES.map(|outcome| normal.cdf(-(excess.mean + outcome * shift) / doubt))
        });
        self.chance_to_work(point) * mean(&chances.map(expected_lead))
    }
}
