//! A series as stretches that each keep one level, with steps between them.
//!
//! The best division under a mild penalty proposes the steps, and a t-test then removes those that noise can explain.

use std::ops::{Range, RangeInclusive};

use crate::spread::{Spread, mean, median};

/// This is the chance of a false step anywhere in a whole family of flat series.
const RISK: f64 = 0.01;
/// One run alone is an outlier, and two make a level.
const SHORTEST: usize = 2;
/// A smaller step is of no interest, however sure it is.
const LEAST_STEP: f64 = 0.01;
/// This keeps a series without noise from dividing by zero.
const LEAST_DEVIATION: f64 = 1e-4;
/// An outlier lies this many deviations from the runs around it, and at least this far.
const OUTLIER_DEVIATIONS: f64 = 6.0;
const LEAST_OUTLIER_DISTANCE: f64 = 0.05;
const MOST_AUTOCORRELATION: f64 = 0.8;
/// A run is compared with the median of this many runs around it, itself included.
const AROUND: usize = 5;

pub(crate) struct Levels<'a> {
    logs: &'a [f64],
    /// Each stretch lists the positions of its runs, without the outliers.
    pub stretches: Vec<Vec<usize>>,
    pub outliers: Vec<usize>,
}

impl<'a> Levels<'a> {
    /// `family` is the number of series that are searched together.
    pub fn of(logs: &'a [f64], family: usize) -> Self {
        let deviation = rough_deviation(logs);
        let (outliers, kept): (Vec<_>, Vec<_>) =
            (0..logs.len()).partition(|&position| is_outlier(logs, position, deviation));
        let sums = Sums::of(&kept.iter().map(|&position| logs[position]).collect::<Vec<_>>());
        let mut edges = sums.best_division(2.0 * (kept.len() as f64).ln() * deviation.powi(2));
        // Each position could have been a step, up or down.
        let risk = RISK / (2 * kept.len() * family).max(1) as f64;
        while let Some(weakest) = sums.weakest_edge(&edges, risk) {
            edges.remove(weakest);
            for neighbour in [weakest - 1, weakest] {
                if (1..edges.len() - 1).contains(&neighbour) {
                    edges[neighbour] = sums.best_split(edges[neighbour - 1]..edges[neighbour + 1]);
                }
            }
        }
        let stretches = edges.windows(2).map(|ends| kept[ends[0]..ends[1]].to_vec());
        Self { logs, stretches: stretches.filter(|stretch| !stretch.is_empty()).collect(), outliers }
    }

    pub fn values(&self, positions: &[usize]) -> Vec<f64> {
        positions.iter().map(|&position| self.logs[position]).collect()
    }

    pub fn level(&self, positions: &[usize]) -> f64 {
        mean(&self.values(positions))
    }

    /// The step between two stretches may lie anywhere after the first of these positions, up to the last.
    pub fn surroundings(&self, before: &[usize], after: &[usize]) -> RangeInclusive<usize> {
        /// A place that fits worse by this many variances is ruled out, with 95% confidence.
        const RULED_OUT: f64 = 7.35;
        let both = [before, after].concat();
        let sums = Sums::of(&self.values(&both));
        let cost = |split: usize| sums.residual_squares(0, split) + sums.residual_squares(split, both.len());
        let most = cost(before.len()) * (1.0 + RULED_OUT / both.len().saturating_sub(2).max(1) as f64);
        let possible = || (1..both.len()).filter(|&split| cost(split) <= most).chain([before.len()]);
        both[possible().min().unwrap_or(1) - 1]..=both[possible().max().unwrap_or(1)]
    }

    /// Gives what is left of the stretches within `positions`.
    pub fn between(&self, positions: Range<usize>) -> Vec<Vec<usize>> {
        let cut = |stretch: &Vec<usize>| stretch.iter().copied().filter(|it| positions.contains(it)).collect();
        self.stretches.iter().map(cut).filter(|stretch: &Vec<usize>| !stretch.is_empty()).collect()
    }

    /// Gives the spread of the `window` runs before `end`, each around its own level.
    pub fn spread(&self, end: usize, window: usize) -> Spread {
        Spread::within(self.between(end.saturating_sub(window)..end).iter().map(|stretch| self.values(stretch)))
    }
}

/// Estimates the deviation from the median distance between neighbours, which steps and outliers hardly move.
fn rough_deviation(logs: &[f64]) -> f64 {
    /// This is that distance under normal noise with a deviation of 1.
    const USUAL_DISTANCE: f64 = 0.9539;
    let distances: Vec<_> = logs.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    if distances.is_empty() { LEAST_DEVIATION } else { (median(&distances) / USUAL_DISTANCE).max(LEAST_DEVIATION) }
}

/// An outlier is far from the runs around it, and has no neighbour at its own level.
fn is_outlier(logs: &[f64], position: usize, deviation: f64) -> bool {
    let start = position.saturating_sub(AROUND / 2).min(logs.len().saturating_sub(AROUND));
    let distance = (logs[position] - median(&logs[start..logs.len().min(start + AROUND)])).abs();
    let mut neighbours = [position.wrapping_sub(1), position + 1].into_iter().filter_map(|other| logs.get(other));
    distance > (OUTLIER_DEVIATIONS * deviation).max(LEAST_OUTLIER_DISTANCE)
        && neighbours.all(|other| (other - logs[position]).abs() > distance / 2.0)
}

/// Running sums give any stretch's mean and spread at once. An edge is a position at which a stretch begins or ends.
struct Sums {
    values: Vec<f64>,
    squares: Vec<f64>,
}

impl Sums {
    fn of(logs: &[f64]) -> Self {
        let (mut values, mut squares) = (vec![0.0], vec![0.0]);
        for (position, log) in logs.iter().enumerate() {
            // Small numbers lose less to rounding.
            let value = log - logs[0];
            values.push(values[position] + value);
            squares.push(squares[position] + value * value);
        }
        Self { values, squares }
    }

    fn mean(&self, start: usize, end: usize) -> f64 {
        (self.values[end] - self.values[start]) / (end - start) as f64
    }

    /// Gives the residual sum of squares around the stretch's mean.
    fn residual_squares(&self, start: usize, end: usize) -> f64 {
        let sum = self.values[end] - self.values[start];
        (self.squares[end] - self.squares[start] - sum * sum / (end - start) as f64).max(0.0)
    }

    /// Finds the edges with the least residual sum of squares, where each stretch costs `penalty` more.
    fn best_division(&self, penalty: f64) -> Vec<usize> {
        let length = self.values.len() - 1;
        // Each end has the least cost up to there, and the start of its last stretch.
        let mut best = vec![(f64::INFINITY, 0); length + 1];
        best[0].0 = 0.0;
        for end in SHORTEST..=length {
            for start in 0..end + 1 - SHORTEST {
                let cost = best[start].0 + self.residual_squares(start, end) + penalty;
                if cost < best[end].0 {
                    best[end] = (cost, start);
                }
            }
        }
        let mut edges: Vec<_> = std::iter::successors(Some(length), |&end| (end > 0).then(|| best[end].1)).collect();
        edges.reverse();
        edges
    }

    fn best_split(&self, Range { start, end }: Range<usize>) -> usize {
        let cost = |split: usize| self.residual_squares(start, split) + self.residual_squares(split, end);
        (start + SHORTEST..=end - SHORTEST).min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or(start)
    }

    /// Gives the lag-1 autocorrelation of the runs' distances from their levels, between 0 and 1.
    fn autocorrelation(&self, edges: &[usize]) -> f64 {
        let (mut shared, mut all) = (0.0, f64::MIN_POSITIVE);
        for ends in edges.windows(2) {
            let level = self.mean(ends[0], ends[1]);
            let off = |position: usize| self.mean(position, position + 1) - level;
            shared += (ends[0] + 1..ends[1]).map(|position| off(position) * off(position - 1)).sum::<f64>();
            all += self.residual_squares(ends[0], ends[1]);
        }
        (shared / all).clamp(0.0, MOST_AUTOCORRELATION)
    }

    /// Gives the position among `edges` of the least sure step, unless even that one stands.
    fn weakest_edge(&self, edges: &[usize], risk: f64) -> Option<usize> {
        let degrees_of_freedom = edges.last()?.checked_sub(edges.len() - 1)?;
        let overall = edges.windows(2).map(|ends| self.residual_squares(ends[0], ends[1])).sum::<f64>()
            / degrees_of_freedom as f64;
        // Where luck lasts for several runs, a mean of them is less sure than their number suggests.
        let autocorrelation = self.autocorrelation(edges);
        let inflation = (1.0 + autocorrelation) / (1.0 - autocorrelation);
        let deviations = |edge: usize| {
            let [start, split, end] = [edges[edge - 1], edges[edge], edges[edge + 1]];
            let step = (self.mean(split, end) - self.mean(start, split)).abs();
            // Where the runs around a step are noisier than the rest, their noise counts.
            let local =
                (self.residual_squares(start, split) + self.residual_squares(split, end)) / (end - start - 2) as f64;
            let weight = 1.0 / (split - start) as f64 + 1.0 / (end - split) as f64;
            let error = (overall.max(local).max(LEAST_DEVIATION.powi(2)) * weight * inflation).sqrt();
            if step < LEAST_STEP { 0.0 } else { step / error }
        };
        let all = (1..edges.len() - 1).map(|edge| (edge, deviations(edge)));
        let (weakest, deviations) = all.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (Spread { deviation: 1.0, degrees_of_freedom }.chance_of(deviations) > risk).then_some(weakest)
    }
}
