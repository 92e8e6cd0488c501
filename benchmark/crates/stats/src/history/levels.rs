//! A series as stretches that each keep one level or drift steadily, without its outliers.

use std::ops::{Range, RangeInclusive};

use super::division::{LEAST_DEVIATION, Segment, Sums};
use crate::spread::{Spread, mean, median};

/// An outlier lies this many deviations from the runs around it, and at least this far.
const OUTLIER_DEVIATIONS: f64 = 6.0;
const LEAST_OUTLIER_DISTANCE: f64 = 0.05;
/// A run is compared with the median of this many runs around it, itself included.
const AROUND: usize = 5;

pub(crate) struct Levels<'a> {
    logs: &'a [f64],
    pub stretches: Vec<Stretch>,
    pub outliers: Vec<usize>,
}

/// A stretch is never empty.
#[derive(Clone)]
pub(crate) struct Stretch {
    /// These are the positions of its runs.
    pub runs: Vec<usize>,
    /// Each run has the level that was fitted to it. They are all equal unless the stretch drifts.
    pub levels: Vec<f64>,
    pub drifts: bool,
}

impl Stretch {
    pub fn flat(logs: &[f64], runs: Vec<usize>) -> Self {
        let level = mean(&Vec::from_iter(runs.iter().map(|&position| logs[position])));
        Self { levels: vec![level; runs.len()], runs, drifts: false }
    }

    pub fn last_level(&self) -> f64 {
        self.levels[self.levels.len() - 1]
    }

    pub fn last_run(&self) -> usize {
        self.runs[self.runs.len() - 1]
    }

    /// The end of a line is known about as well as the mean of a quarter of its runs.
    pub fn weight(&self) -> f64 {
        (self.runs.len() as f64 / if self.drifts { 4.0 } else { 1.0 }).max(1.0)
    }

    /// Keeps the runs that are `wanted`, by their position and their level.
    pub fn filtered(&self, wanted: impl Fn(usize, f64) -> bool) -> Option<Self> {
        let points = self.runs.iter().copied().zip(self.levels.iter().copied());
        let (runs, levels): (Vec<_>, Vec<_>) = points.filter(|(position, level)| wanted(*position, *level)).unzip();
        (!runs.is_empty()).then_some(Self { runs, levels, drifts: self.drifts })
    }
}

impl<'a> Levels<'a> {
    pub fn of(logs: &'a [f64]) -> Self {
        let deviation = rough_deviation(logs);
        let (outliers, kept): (Vec<_>, Vec<_>) =
            (0..logs.len()).partition(|&position| is_outlier(logs, position, deviation));
        let sums = Sums::of(&kept.iter().map(|&position| logs[position]).collect::<Vec<_>>());
        let stretch = |segment @ Segment { start, end, drifts }: Segment| Stretch {
            runs: kept[start..end].to_vec(),
            levels: (start..end).map(|position| sums.level(segment, position)).collect(),
            drifts,
        };
        Self { logs, stretches: sums.divide(deviation).into_iter().map(stretch).collect(), outliers }
    }

    pub fn values(&self, positions: &[usize]) -> Vec<f64> {
        positions.iter().map(|&position| self.logs[position]).collect()
    }

    /// The step between two stretches may lie anywhere after the first of these positions, up to the last.
    pub fn surroundings(&self, before: &Stretch, after: &Stretch) -> RangeInclusive<usize> {
        /// A place that fits worse by this many variances is ruled out, with 95% confidence.
        const RULED_OUT: f64 = 7.35;
        let (both, step) = ([&before.runs[..], &after.runs].concat(), before.runs.len());
        let sums = Sums::of(&self.values(&both));
        let cost = |split: usize| {
            sums.residual_squares(Segment { start: 0, end: split, drifts: before.drifts })
                + sums.residual_squares(Segment { start: split, end: both.len(), drifts: after.drifts })
        };
        let most = cost(step) * (1.0 + RULED_OUT / both.len().saturating_sub(2).max(1) as f64);
        let possible = || (1..both.len()).filter(|&split| cost(split) <= most).chain([step]);
        both[possible().min().unwrap_or(1) - 1]..=both[possible().max().unwrap_or(1)]
    }

    /// Gives what is left of the stretches within `positions`.
    pub fn between(&self, positions: Range<usize>) -> Vec<Stretch> {
        self.stretches
            .iter()
            .filter_map(|stretch| stretch.filtered(|position, _| positions.contains(&position)))
            .collect()
    }

    /// Gives the spread of the `window` runs before `end`, each around its own level or line.
    pub fn spread(&self, end: usize, window: usize) -> Spread {
        let of_stretch = |Stretch { runs, drifts, .. }: Stretch| {
            let whole = Segment { start: 0, end: runs.len(), drifts };
            let squares = Sums::of(&self.values(&runs)).residual_squares(whole);
            Spread::from_squares(squares, runs.len().saturating_sub(whole.parameters()))
        };
        self.between(end.saturating_sub(window)..end).into_iter().map(of_stretch).fold(Spread::UNKNOWN, Spread::pooled)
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
