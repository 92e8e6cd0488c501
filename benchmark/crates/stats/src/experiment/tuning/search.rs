//! Which point to try next, and which is the best so far.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use brixbench_model::StudyPlan;

use super::gaussian_process::gap;
use super::models::{Choice, Models};
use super::sample::{Sample, mean_excess};

/// A trial has to promise at least this share of the goal.
const LEAST_PROMISE: f64 = 0.002;
/// A model that promises nothing more may only have missed a peak. So the search goes on in the emptiest parts of the
/// space, until it has tried this many points.
const LEAST_POINTS: usize = 120;
/// A gain under this is not worth a confirmation, which could not show it.
const LEAST_GAIN: f64 = 0.015;
/// A candidate has to be at least this likely to meet the SLO again.
const LEAST_CHANCE: f64 = 0.5;
/// These say how much a point that is chosen for its distance from the others loses by lying far out: among the first
/// points, and later on.
const FIRST_ECCENTRICITY_WEIGHT: f64 = 1.0;
const LATER_ECCENTRICITY_WEIGHT: f64 = 0.1;
/// This is how much it loses for the logarithm of its GPU time.
const COST_WEIGHT: f64 = 0.3;

pub struct Search<'a> {
    plan: &'a StudyPlan,
    pub samples: Vec<Sample<'a>>,
    models: OnceCell<Option<Models<'a>>>,
    candidates: OnceCell<Vec<usize>>,
}

impl<'a> Search<'a> {
    pub fn new(plan: &'a StudyPlan, samples: Vec<Sample<'a>>) -> Self {
        Self { plan, samples, models: OnceCell::new(), candidates: OnceCell::new() }
    }

    pub fn models(&self) -> Option<&Models<'a>> {
        self.models.get_or_init(|| Models::fit(self.plan, &self.samples)).as_ref()
    }

    /// Gives the latest sample of a point. Only its first can be short, and none follows a failure.
    pub fn sample_of(&self, point: usize) -> Option<&Sample<'a>> {
        self.samples.iter().rfind(|sample| sample.point == point)
    }

    /// Gives a point's samples with the whole load or, where it has none, its short one.
    pub fn longest_samples_of(&self, point: usize) -> impl Iterator<Item = &Sample<'a>> {
        let is_short = self.sample_of(point).is_some_and(Sample::is_short);
        self.samples.iter().filter(move |sample| sample.point == point && sample.is_short() == is_short)
    }

    pub fn meets_slo(&self, point: usize) -> bool {
        self.sample_of(point).is_some() && mean_excess(self.longest_samples_of(point)).is_some_and(|it| it <= 0.0)
    }

    /// Gives the points that met the SLO, from the best on. Those that may well miss it next time come last.
    pub fn candidates(&self) -> &[usize] {
        self.candidates.get_or_init(|| {
            let Some(models) = self.models() else { return Vec::new() };
            let rank = |point: usize| (models.chance_to_pass(point) < LEAST_CHANCE, models.worth(point), point);
            let mut ranked: Vec<_> = self.tried().into_iter().filter(|&it| self.meets_slo(it)).map(rank).collect();
            ranked.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
            ranked.into_iter().map(|(.., point)| point).collect()
        })
    }

    /// Gives how much lower a point's loss is expected to be than the baseline's. It is infinite where that one is unfit.
    pub fn gain_of(&self, point: usize) -> f64 {
        let models = self.models().filter(|_| self.meets_slo(self.plan.baseline));
        models.map_or(f64::INFINITY, |it| it.expected_loss(self.plan.baseline)[0] - it.expected_loss(point)[0])
    }

    /// Gives the candidates that seem to beat the baseline.
    pub fn challengers(&self) -> Vec<usize> {
        let is_challenger = |&point: &usize| point != self.plan.baseline && self.gain_of(point) >= LEAST_GAIN;
        self.candidates().iter().copied().filter(is_challenger).collect()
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
        let levels = self.plan.points[a].levels.iter().zip(&self.plan.points[b].levels);
        self.plan.axes.iter().zip(levels).map(|(axis, (a, b))| gap(axis, a.abs_diff(*b)).powi(2)).sum()
    }

    fn tried(&self) -> BTreeSet<usize> {
        self.samples.iter().map(|sample| sample.point).collect()
    }

    /// The search begins with the baseline and this many points in all that are spread over the space.
    fn spread_out_points(&self) -> usize {
        self.plan.axes.len() + 1
    }

    /// `cost` gives the GPU time of a trial, if the budget allows it. There is no next trial once the search has converged.
    pub fn next_trial(&self, cost: impl Fn(Choice) -> Option<f64>) -> Option<Choice> {
        let (tried, is_short) = (self.tried(), self.plan.can_shorten);
        if tried.is_empty() {
            return Some(Choice { point: self.plan.baseline, is_short });
        }
        let priced = |choice: Choice| Some((choice, cost(choice)?));
        let untried = (0..self.plan.points.len()).filter(|point| !tried.contains(point));
        let untried: Vec<_> = untried.filter_map(|point| priced(Choice { point, is_short })).collect();
        let best_untried = |score: &dyn Fn(usize, f64) -> f64| {
            let scored = untried.iter().rev().map(|&(choice, cost)| (choice, score(choice.point, cost)));
            scored.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(choice, _)| choice)
        };
        let farthest = |eccentricity_weight: f64| {
            best_untried(&|point, cost| {
                let room = tried.iter().map(|&other| self.distance(point, other)).fold(f64::INFINITY, f64::min);
                room.sqrt() - eccentricity_weight * self.eccentricity(point) - COST_WEIGHT * cost.ln()
            })
        };
        let is_spreading_out = tried.len() < self.spread_out_points() && !untried.is_empty();
        let Some(models) = self.models().filter(|_| !is_spreading_out) else {
            return farthest(FIRST_ECCENTRICITY_WEIGHT);
        };
        if self.candidates().is_empty() {
            return best_untried(&|point, cost| models.chance(point) / cost.sqrt());
        }
        // A search for a capacity already repeats its point in each step.
        let has_worked = |point: usize| self.sample_of(point).is_some_and(|sample| sample.error().is_none());
        let repeats = tried.iter().filter(|&&point| self.plan.capacity.is_none() && has_worked(point));
        let repeats = repeats.filter_map(|&point| priced(Choice { point, is_short: false }));
        self.most_promising(models, untried.iter().copied().chain(repeats))
            .or_else(|| farthest(LATER_ECCENTRICITY_WEIGHT).filter(|_| tried.len() < LEAST_POINTS))
    }

    /// Each choice comes with its GPU time, whose square root divides its promise.
    fn most_promising(&self, models: &Models, choices: impl Iterator<Item = (Choice, f64)>) -> Option<Choice> {
        let leader = self.candidates().first();
        let [first, second] =
            [0, 1].map(|rank| self.candidates().get(rank).map_or(0.0, |&point| models.worth(point).max(0.0)));
        let (mut best, mut highest) = (None, 0.0);
        for (choice, cost) in choices {
            // The lead that the leader already has is nothing that a trial would add.
            let (rival, lead) =
                if leader == Some(&choice.point) { (second, (first - second).max(0.0)) } else { (first, 0.0) };
            let least = LEAST_PROMISE.max(highest * cost.sqrt());
            let promise = models.promise(choice, rival, least + lead) - lead;
            if promise > least {
                (best, highest) = (Some(choice), promise / cost.sqrt());
            }
        }
        best
    }

    /// Gives the squared distance from the middle of the ordered axes, counted twice.
    fn eccentricity(&self, point: usize) -> f64 {
        let ordered = self.plan.axes.iter().zip(&self.plan.points[point].levels).filter(|(axis, _)| axis.is_ordered);
        ordered.map(|(axis, &level)| 2.0 * (level as f64 / (axis.values.len().max(2) - 1) as f64 - 0.5).powi(2)).sum()
    }
}
