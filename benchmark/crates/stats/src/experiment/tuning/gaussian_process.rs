//! Gaussian process regression over the points of a matrix, with a Matérn 5/2 kernel (Rasmussen and Williams, 2006).

use brixbench_model::{StudyAxis, StudyPlan};

use crate::spread::{Spread, mean};

/// The fit multiplies the noise and each axis's length scale by one of these. It starts from the middle one.
const FACTORS: [f64; 5] = [0.25, 0.5, 1.0, 2.0, 4.0];
const USUAL: usize = 2;
/// The factors are fitted to at most this many of the latest observations, since that takes cubic time.
const MOST_FITTED: usize = 48;
/// A short trial may read this much higher or lower than a whole one, by the same amount at every point.
const SHORT_BIAS: f64 = 0.05;
/// A short trial, and a rough search for a capacity, have this many times the noise of a whole run.
const ROUGH_NOISE_FACTOR: f64 = 1.8;

/// What is assumed of a quantity before any observation.
#[derive(Clone, Copy)]
pub struct Prior {
    /// This is the usual noise of a whole run.
    pub noise: f64,
    /// The points are taken to differ by at least this much.
    pub least_signal: f64,
    /// Each point also has a deviation of its own, which is this share of the signal.
    pub own_share: f64,
}

#[derive(Clone, Copy)]
pub struct Observation {
    pub point: usize,
    pub value: f64,
    pub is_short: bool,
}

#[derive(Clone, Copy)]
pub struct Belief {
    pub mean: f64,
    pub deviation: f64,
}

impl Belief {
    /// Gives the deviation by which one more observation with this noise would move the mean.
    pub fn shift(self, noise: f64) -> f64 {
        self.deviation.powi(2) / self.deviation.hypot(noise)
    }
}

pub struct Process<'a> {
    plan: &'a StudyPlan,
    observations: Vec<Observation>,
    /// These are positions in `FACTORS`: one for each axis, and then one for the noise.
    choices: Vec<usize>,
    /// For each axis, this is the scaled and squared gap between levels that are 0, 1, 2 and more apart.
    squares: Vec<Vec<f64>>,
    level: f64,
    signal: f64,
    prior: Prior,
    /// These are the Cholesky factor of the covariance, row by row, and the observations solved against it.
    factor: Vec<Vec<f64>>,
    whitened: Vec<f64>,
}

/// Gives the distance, from 0 to 1, between two levels that are `apart` from each other.
pub fn gap(axis: &StudyAxis, apart: usize) -> f64 {
    if axis.is_ordered { apart as f64 / (axis.values.len().max(2) - 1) as f64 } else { f64::from(apart > 0) }
}

impl<'a> Process<'a> {
    /// Without an observation there is no process.
    pub fn fit(plan: &'a StudyPlan, observations: Vec<Observation>, prior: Prior) -> Option<Self> {
        let values =
            Some(Vec::from_iter(observations.iter().map(|it| it.value))).filter(|values| !values.is_empty())?;
        let (level, signal) = (mean(&values), Spread::of(&values).deviation.max(prior.least_signal));
        let with = |choices: Vec<usize>, observations: &[Observation]| {
            let squares_of = |(axis, &choice): (&StudyAxis, &usize)| {
                (0..axis.values.len()).map(|apart| 5.0 * (gap(axis, apart) / FACTORS[choice]).powi(2)).collect()
            };
            let squares = plan.axes.iter().zip(&choices).map(squares_of).collect();
            let (factor, whitened) = (Vec::new(), Vec::new());
            Self { plan, observations: observations.into(), choices, squares, level, signal, prior, factor, whitened }
                .factored()
        };
        let fitted = &observations[observations.len().saturating_sub(MOST_FITTED)..];
        let mut best = with(vec![USUAL; plan.axes.len() + 1], fitted);
        for (index, choice) in (0..=plan.axes.len()).flat_map(|index| [1, 3, 0, 4].map(|choice| (index, choice))) {
            if best.choices[index].abs_diff(choice) == 1 {
                let mut choices = best.choices.clone();
                choices[index] = choice;
                let other = with(choices, fitted);
                best = if other.log_posterior() > best.log_posterior() { other } else { best };
            }
        }
        Some(with(best.choices, &observations))
    }

    /// Gives the fitted noise of one observation.
    pub fn noise(&self, is_short: bool) -> f64 {
        let roughness = if is_short || self.plan.capacity.is_some() { ROUGH_NOISE_FACTOR } else { 1.0 };
        roughness * FACTORS[self.choices[self.plan.axes.len()]] * self.prior.noise
    }

    fn factored(mut self) -> Self {
        for observation in self.observations.clone() {
            let mut row = self.solve(observation.point, observation.is_short);
            let own = self.variance() + self.noise(observation.is_short).powi(2);
            let diagonal = (own - dot(&row, &row)).max(1e-12).sqrt();
            self.whitened.push((observation.value - self.level - dot(&row, &self.whitened)) / diagonal);
            row.push(diagonal);
            self.factor.push(row);
        }
        self
    }

    /// A factor is less likely the further it is from the usual one.
    fn log_posterior(&self) -> f64 {
        let prior: usize = self.choices.iter().map(|choice| choice.abs_diff(USUAL).pow(2)).sum();
        let determinant: f64 = self.factor.iter().filter_map(|row| Some(row.last()?.ln())).sum();
        -(dot(&self.whitened, &self.whitened) + prior as f64 / 2.0) / 2.0 - determinant
    }

    fn variance(&self) -> f64 {
        self.signal.powi(2) * (1.0 + self.prior.own_share.powi(2)) + SHORT_BIAS.powi(2) / 2.0
    }

    fn covariance(&self, point: usize, is_short: bool, other: &Observation) -> f64 {
        let [ours, theirs] = [&self.plan.points[point].levels, &self.plan.points[other.point].levels];
        let mut squared = 0.0;
        for (axis, squares) in self.squares.iter().enumerate() {
            squared += squares[ours[axis].abs_diff(theirs[axis])];
        }
        let distance = squared.sqrt();
        let shared = (1.0 + distance + squared / 3.0) * (-distance).exp();
        let own = if point == other.point { self.prior.own_share.powi(2) } else { 0.0 };
        let bias = if is_short == other.is_short { SHORT_BIAS.powi(2) / 2.0 } else { 0.0 };
        self.signal.powi(2) * (shared + own) + bias
    }

    /// Solves the point's covariances with the observations against the factor.
    fn solve(&self, point: usize, is_short: bool) -> Vec<f64> {
        let mut solved = Vec::with_capacity(self.factor.len() + 1);
        for (row, observation) in self.factor.iter().zip(&self.observations) {
            solved.push((self.covariance(point, is_short, observation) - dot(row, &solved)) / row[solved.len()]);
        }
        solved
    }

    pub fn predict(&self, point: usize, is_short: bool) -> Belief {
        let solved = self.solve(point, is_short);
        let variance = self.variance() - dot(&solved, &solved);
        Belief { mean: self.level + dot(&solved, &self.whitened), deviation: variance.max(1e-12).sqrt() }
    }
}

/// Most of a search's time is spent here, and the lightly optimised build does not inline `zip`.
fn dot(mut a: &[f64], mut b: &[f64]) -> f64 {
    let mut sum = 0.0;
    while let ([a0, a1, a2, a3, a_rest @ ..], [b0, b1, b2, b3, b_rest @ ..]) = (a, b) {
        sum += (a0 * b0 + a1 * b1) + (a2 * b2 + a3 * b3);
        (a, b) = (a_rest, b_rest);
    }
    while let ([a0, a_rest @ ..], [b0, b_rest @ ..]) = (a, b) {
        sum += a0 * b0;
        (a, b) = (a_rest, b_rest);
    }
    sum
}
