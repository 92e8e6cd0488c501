//! Which point to try next, and which is the best so far.

use std::cell::OnceCell;

use brixbench_model::StudyPlan;
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use super::confirmation::LEAST_PAIRS;
use super::gaussian_process::{Belief, Observation, Process, gaps};
use super::sample::Sample;

/// The noise of a loss and of the SLO's excess in a whole run. A short trial has more.
const LOSS_NOISE: f64 = 0.02;
const EXCESS_NOISE: f64 = 0.025;
const SHORT_NOISE_FACTOR: f64 = 1.5;
/// Tail latencies differ widely in their noise, so the best of these multiples of `EXCESS_NOISE` is taken.
const EXCESS_NOISE_FACTORS: [f64; 3] = [1.0, 3.0, 9.0];
/// Losses further than about this from the best are compressed, so that a cliff does not blur the region that matters.
const LOSS_REACH: f64 = 0.5;
/// The search ends once no point is expected to improve on the best by this share.
const LEAST_IMPROVEMENT: f64 = 0.00005;
/// A model that expects nothing more may only have missed a peak. So the search does not end that way before it has
/// tried this many points.
const LEAST_POINTS: usize = 120;
/// A gain under this is not worth a confirmation, which could not show it.
const LEAST_GAIN: f64 = 0.015;
/// A candidate has to be at least this likely to meet the SLO again.
const LEAST_CHANCE: f64 = 0.5;
/// A candidate that is 10% more likely to miss the SLO in its fresh runs has to be 2% better.
const PRICE_OF_RISK: f64 = 0.2;

pub struct Search<'a> {
    plan: &'a StudyPlan,
    pub samples: Vec<Sample<'a>>,
    models: OnceCell<Models<'a>>,
}

struct Models<'a> {
    best_loss: f64,
    loss: Option<Process<'a>>,
    excess: Option<Process<'a>>,
    excess_noise: f64,
    /// This one is over 0 where points fail. It exists once one has.
    failure: Option<Process<'a>>,
}

impl<'a> Search<'a> {
    pub fn new(plan: &'a StudyPlan, samples: Vec<Sample<'a>>) -> Self {
        Self { plan, samples, models: OnceCell::new() }
    }

    fn models(&self) -> &Models<'a> {
        self.models.get_or_init(|| {
            let fit = |value: &dyn Fn(&Sample) -> Option<f64>, noise: f64, least_signal: f64| {
                let observation = |sample: &Sample| {
                    let is_short = sample.is_short();
                    let noise =
                        if is_short || self.plan.capacity.is_some() { SHORT_NOISE_FACTOR * noise } else { noise };
                    Some(Observation { point: sample.point, value: value(sample)?, noise, is_short })
                };
                Process::fit(self.plan, self.samples.iter().filter_map(observation).collect(), least_signal)
            };
            let within = self.samples.iter().filter(|sample| sample.meets_slo()).filter_map(Sample::loss);
            let best_loss =
                within.reduce(f64::min).or_else(|| self.samples.iter().find_map(Sample::loss)).unwrap_or(0.0);
            let compressed = |sample: &Sample| {
                // A point that was dropped without a capacity is known to be far behind.
                let dropped =
                    (self.plan.capacity.is_some() && sample.error().is_none()).then_some(best_loss + LOSS_REACH);
                Some(LOSS_REACH * ((sample.loss().or(dropped)? - best_loss) / LOSS_REACH).asinh())
            };
            let failure = |sample: &Sample| Some(if sample.error().is_some() { 1.0 } else { -1.0 });
            let excesses = EXCESS_NOISE_FACTORS.iter().filter_map(|factor| {
                Some((fit(&|sample| sample.excess(), factor * EXCESS_NOISE, 0.2)?, factor * EXCESS_NOISE))
            });
            let excess = self
                .plan
                .has_slo
                .then(|| excesses.max_by(|a, b| a.0.log_posterior().total_cmp(&b.0.log_posterior())))
                .flatten();
            let has_failures = self.samples.iter().any(|sample| sample.error().is_some());
            Models {
                best_loss,
                loss: fit(&compressed, LOSS_NOISE, 0.05),
                excess_noise: excess.as_ref().map_or(0.0, |(_, noise)| *noise),
                excess: excess.map(|(process, _)| process),
                failure: has_failures.then(|| fit(&failure, 0.2, 1.0)).flatten(),
            }
        })
    }

    /// Gives the latest sample of a point, which is its longest.
    pub fn sample_of(&self, point: usize) -> Option<&Sample<'a>> {
        self.samples.iter().rfind(|sample| sample.point == point)
    }

    /// The loss is compressed, and counts from the best that was seen.
    fn belief(&self, point: usize) -> Option<Belief> {
        Some(self.models().loss.as_ref()?.predict(point, self.plan.can_shorten))
    }

    /// Gives the expected loss of a point, with its 95% bounds.
    pub fn expected_loss(&self, point: usize) -> Option<[f64; 3]> {
        let Belief { mean, deviation } = self.belief(point)?;
        let loss = |compressed: f64| self.models().best_loss + LOSS_REACH * (compressed / LOSS_REACH).sinh();
        Some([0.0, -1.96, 1.96].map(|deviations| loss(mean + deviations * deviation)))
    }

    /// Gives the chance that a point works and meets the SLO.
    pub fn chance(&self, point: usize) -> f64 {
        self.chance_under(point, 0.0)
    }

    /// Gives the chance that the fresh runs of a point show it to fail or to miss the SLO, rightly or not.
    pub fn risk(&self, point: usize) -> f64 {
        1.0 - self.chance_under(point, self.models().excess_noise / (LEAST_PAIRS as f64).sqrt())
    }

    fn chance_under(&self, point: usize, excess_noise: f64) -> f64 {
        let Models { excess, failure, .. } = self.models();
        let is_under_zero = |process: &Option<Process>, noise: f64| {
            let belief = process.as_ref().map(|process| process.predict(point, self.plan.can_shorten));
            belief.map_or(1.0, |Belief { mean, deviation }| Normal::standard().cdf(-mean / deviation.hypot(noise)))
        };
        is_under_zero(excess, excess_noise) * is_under_zero(failure, 0.0)
    }

    /// Gives the points that met the SLO, from the best on. Those that may well miss it next time come last.
    pub fn candidates(&self) -> Vec<usize> {
        let is_candidate = |sample: &&Sample| {
            sample.meets_slo() && self.sample_of(sample.point).is_some_and(|latest| std::ptr::eq(latest, *sample))
        };
        let rank = |it: &Sample| {
            let risk = self.risk(it.point);
            Some((1.0 - risk < LEAST_CHANCE, self.belief(it.point)?.mean + PRICE_OF_RISK * risk, it.point))
        };
        let mut ranked: Vec<_> = self.samples.iter().filter(is_candidate).filter_map(rank).collect();
        ranked.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        ranked.into_iter().map(|(.., point)| point).collect()
    }

    /// Gives how much lower a point's loss is expected to be than the baseline's. It is infinite where that one is unfit.
    pub fn gain_of(&self, point: usize) -> f64 {
        let baseline = self.sample_of(self.plan.baseline).filter(|sample| sample.meets_slo());
        let losses = baseline.and_then(|sample| self.expected_loss(sample.point)).zip(self.expected_loss(point));
        losses.map_or(f64::INFINITY, |([old, ..], [new, ..])| old - new)
    }

    /// Gives the candidates that seem to beat the baseline.
    pub fn challengers(&self) -> Vec<usize> {
        let mut candidates = self.candidates();
        candidates.retain(|&point| point != self.plan.baseline && self.gain_of(point) >= LEAST_GAIN);
        candidates
    }

    /// A short trial that leads is followed by the whole load, while its engines still run.
    pub fn deserves_a_whole_load(&self, sample: &Sample) -> bool {
        sample.is_short()
            && self.tried().len() > self.spread_out_points()
            && self.candidates().first() == Some(&sample.point)
    }

    /// Gives the capacity that the latest point would need to match the best one.
    pub fn capacity_to_beat(&self) -> Option<f64> {
        let (latest, best) = (self.samples.last()?.point, self.sample_of(*self.candidates().first()?)?);
        // A point on fewer GPUs may be cheaper with less capacity.
        let [own, other] = [latest, best.point].map(|point| f64::from(self.plan.points[point].gpus.max(1)));
        Some(best.capacity()? * (own / other).min(1.0))
    }

    /// Gives the load at which to start a point's search: its neighbours' capacities, weighted by their nearness.
    pub fn likely_capacity(&self, point: usize) -> Option<f64> {
        let (range, mut sum, mut weights) = (self.plan.capacity?, 0.0, 0.0);
        for (sample, capacity) in self.samples.iter().filter_map(|sample| Some((sample, sample.capacity()?))) {
            let weight = (self.distance(point, sample.point) + 1e-6).powi(-2);
            (sum, weights) = (sum + weight * capacity.ln(), weights + weight);
        }
        let load = if weights > 0.0 { (sum / weights).exp() } else { (range.min * range.max).sqrt() };
        Some(range.over.level_of(load).clamp(range.min, range.max))
    }

    /// Gives the squared distance.
    fn distance(&self, a: usize, b: usize) -> f64 {
        gaps(self.plan, a, b).map(|gap| gap * gap).sum()
    }

    fn tried(&self) -> Vec<usize> {
        let mut tried: Vec<_> = self.samples.iter().map(|sample| sample.point).collect();
        tried.dedup();
        tried
    }

    /// The search begins with the baseline and this many points in all that are spread over the space.
    fn spread_out_points(&self) -> usize {
        self.plan.axes.len() + 1
    }

    /// `cost` gives the GPU time of a point's trial, if the budget allows it. There is no next point once the search has
    /// converged.
    pub fn next_point(&self, cost: impl Fn(usize) -> Option<f64>) -> Option<usize> {
        let tried = self.tried();
        let untried: Vec<_> =
            (0..self.plan.points.len()).filter(|point| !tried.contains(point) && cost(*point).is_some()).collect();
        let best_by = |score: &dyn Fn(usize) -> f64| {
            untried
                .iter()
                .rev()
                .map(|&point| (point, score(point)))
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .map(|(point, _)| point)
        };
        if tried.is_empty() {
            return Some(self.plan.baseline);
        }
        if tried.len() < self.spread_out_points() || self.models().loss.is_none() {
            // Each new point is far from the others, and not so far out that it lies in a corner.
            let room = |point| tried.iter().map(|&other| self.distance(point, other)).fold(f64::INFINITY, f64::min);
            return best_by(&|point| room(point).sqrt() - self.eccentricity(point));
        }
        let best = self.candidates().first().and_then(|&point| self.belief(point)).map(|belief| belief.mean);
        let improvement = |point: usize| {
            best.zip(self.belief(point)).map_or(1.0, |(best, Belief { mean, deviation })| {
                let (normal, deviations) = (Normal::standard(), (best - mean) / deviation);
                deviation * (deviations * normal.cdf(deviations) + normal.pdf(deviations))
            })
        };
        let (mut point, mut highest) = (*untried.first()?, 0.0);
        for &other in &untried {
            // A chance can only lower a score, so most points need none.
            let score = improvement(other) / cost(other).unwrap_or(f64::INFINITY).sqrt();
            let score = if score > highest { score * self.chance(other) } else { score };
            if score > highest {
                (point, highest) = (other, score);
            }
        }
        let is_early = tried.len() < LEAST_POINTS;
        (is_early || best.is_none() || improvement(point) * self.chance(point) >= LEAST_IMPROVEMENT).then_some(point)
    }

    /// Gives the squared distance from the middle of the ordered axes, counted twice.
    fn eccentricity(&self, point: usize) -> f64 {
        let ordered = self.plan.axes.iter().zip(&self.plan.points[point].levels).filter(|(axis, _)| axis.is_ordered);
        ordered.map(|(axis, &level)| 2.0 * (level as f64 / (axis.values.len().max(2) - 1) as f64 - 0.5).powi(2)).sum()
    }
}
