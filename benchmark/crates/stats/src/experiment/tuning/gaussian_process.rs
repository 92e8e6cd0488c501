//! Gaussian process regression over the points of a matrix, with a Matérn 5/2 kernel (Rasmussen and Williams, 2006).

use brixbench_model::StudyPlan;

use crate::spread::{Spread, mean};

/// These are the distances, in whole axes, over which an axis may stay correlated. The fit starts from the middle one.
const LENGTH_SCALES: [f64; 5] = [0.25, 0.5, 1.0, 2.0, 4.0];
const USUAL_SCALE: usize = 2;
/// The length scales are fitted to at most this many of the latest observations, since that takes cubic time.
const MOST_FITTED: usize = 48;
/// A short trial may read this much higher or lower than a whole one, by the same amount at every point.
const SHORT_BIAS: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Observation {
    pub point: usize,
    pub value: f64,
    pub noise: f64,
    pub is_short: bool,
}

#[derive(Clone, Copy)]
pub struct Belief {
    pub mean: f64,
    pub deviation: f64,
}

pub struct Process<'a> {
    plan: &'a StudyPlan,
    observations: Vec<Observation>,
    /// For each axis, this is the position of its length scale.
    scales: Vec<usize>,
    level: f64,
    signal: f64,
    /// These are the Cholesky factor of the covariance, row by row, and the observations solved against it.
    factor: Vec<Vec<f64>>,
    whitened: Vec<f64>,
}

/// Gives how far apart two points are on each axis, from 0 to 1.
pub fn gaps(plan: &StudyPlan, a: usize, b: usize) -> impl Iterator<Item = f64> {
    let levels = plan.points[a].levels.iter().zip(&plan.points[b].levels);
    plan.axes.iter().zip(levels).map(|(axis, (a, b))| match axis.is_ordered {
        true => a.abs_diff(*b) as f64 / (axis.values.len().max(2) - 1) as f64,
        false => f64::from(a != b),
    })
}

impl<'a> Process<'a> {
    /// The points are taken to differ by at least `least_signal`. Without an observation there is no process.
    pub fn fit(plan: &'a StudyPlan, observations: Vec<Observation>, least_signal: f64) -> Option<Self> {
        let values =
            Some(Vec::from_iter(observations.iter().map(|it| it.value))).filter(|values| !values.is_empty())?;
        let (level, signal) = (mean(&values), Spread::of(&values).deviation.max(least_signal));
        let with = |scales: Vec<usize>, observations: &[Observation]| {
            let (factor, whitened) = (Vec::new(), Vec::new());
            Self { plan, observations: observations.into(), scales, level, signal, factor, whitened }.factored()
        };
        let fitted = &observations[observations.len().saturating_sub(MOST_FITTED)..];
        let mut best = with(vec![USUAL_SCALE; plan.axes.len()], fitted);
        for (axis, scale) in (0..plan.axes.len()).flat_map(|axis| [1, 3, 0, 4].map(|scale| (axis, scale))) {
            if best.scales[axis].abs_diff(scale) == 1 {
                let mut scales = best.scales.clone();
                scales[axis] = scale;
                let other = with(scales, fitted);
                best = if other.log_posterior() > best.log_posterior() { other } else { best };
            }
        }
        Some(with(best.scales, &observations))
    }

    fn factored(mut self) -> Self {
        for observation in self.observations.clone() {
            let mut row = self.solve(observation.point, observation.is_short);
            let own =
                self.covariance(observation.point, observation.is_short, &observation) + observation.noise.powi(2);
            let diagonal = (own - dot(&row, &row)).max(1e-12).sqrt();
            self.whitened.push((observation.value - self.level - dot(&row, &self.whitened)) / diagonal);
            row.push(diagonal);
            self.factor.push(row);
        }
        self
    }

    /// A length scale is less likely the further it is from the usual one.
    pub fn log_posterior(&self) -> f64 {
        let prior: usize = self.scales.iter().map(|scale| scale.abs_diff(USUAL_SCALE).pow(2)).sum();
        let determinant: f64 = self.factor.iter().filter_map(|row| Some(row.last()?.ln())).sum();
        -(dot(&self.whitened, &self.whitened) + prior as f64 / 2.0) / 2.0 - determinant
    }

    fn covariance(&self, point: usize, is_short: bool, other: &Observation) -> f64 {
        let scaled =
            gaps(self.plan, point, other.point).zip(&self.scales).map(|(gap, scale)| gap / LENGTH_SCALES[*scale]);
        let distance = (5.0 * scaled.map(|gap| gap * gap).sum::<f64>()).sqrt();
        let bias = if is_short == other.is_short { SHORT_BIAS.powi(2) / 2.0 } else { 0.0 };
        self.signal.powi(2) * (1.0 + distance + distance * distance / 3.0) * (-distance).exp() + bias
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
        let variance = self.signal.powi(2) + SHORT_BIAS.powi(2) / 2.0 - dot(&solved, &solved);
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
