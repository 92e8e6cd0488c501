//! The latest value of one metric among its earlier ones. The nightly gate and `history` both ask here.

use std::f64::consts::FRAC_1_SQRT_2;

use brixbench_model::{LEAST_HISTORY, MetricVerdict, Outcome, display};

use super::levels::{Levels, Stretch};
use crate::spread::{Spread, mean};
use crate::verdict::Gate;
use crate::verdict::bounds::{Bounds, Risks};
use crate::verdict::gate::describe;
use crate::verdict::scale::Scale;

/// A level becomes the baseline once it has lasted this many runs.
const SETTLED: usize = 3;
/// One run cannot prove that a change is under the threshold. It passes if it rules out this many times as much.
const RULED_OUT: f64 = 2.0;

pub(crate) struct Series<'a> {
    pub scale: Scale<'a>,
    /// The latest run comes last.
    pub losses: Vec<f64>,
}

/// This says which earlier runs the latest is judged against.
#[derive(Clone, Copy)]
pub(crate) struct Baseline {
    /// This many values lie before the accepted run. At least one earlier value lies after them.
    pub accepted: usize,
    /// This many of the latest runs give the level and the noise.
    pub window: usize,
    pub family: usize,
}

/// Positions are among the values of a series.
pub(crate) struct Placed {
    pub verdict: MetricVerdict,
    /// This is the last run that is surely of the baseline. `first_bad` is the likeliest first at another level.
    pub last_good: usize,
    pub first_bad: usize,
    /// Only the outliers among the latest runs are listed.
    pub outliers: Vec<usize>,
}

/// A level is a loss, with the number of runs that it is worth.
#[derive(Clone, Copy)]
struct Level {
    loss: f64,
    weight: f64,
}

impl Level {
    fn of(losses: &[f64]) -> Self {
        Self { loss: mean(losses), weight: losses.len() as f64 }
    }
}

impl<'a> Series<'a> {
    /// `requests` is their number in the latest run.
    pub fn of(gate: &'a Gate, values: &[f64], requests: Option<f64>) -> Self {
        let scale = Scale::of(gate, values, crate::spread::mean(values), requests);
        Self { scale, losses: values.iter().map(|value| scale.loss(*value)).collect() }
    }

    /// The latest run is among the `levels`, since it may be what shows that the one before it was a step.
    pub fn place(&self, levels: &Levels, baseline @ Baseline { accepted, window, .. }: Baseline) -> Placed {
        let (limit, latest) = (self.scale.limit, self.losses.len() - 1);
        let mut stretches = levels.between(accepted..latest);
        if stretches.is_empty() {
            stretches.push(Stretch::flat(&self.losses, (accepted..latest).collect()));
        }

        // The best level so far is the anchor, so that neither one large step nor many small ones can sink the baseline.
        let settled = || stretches.iter().enumerate().filter(|(index, it)| *index == 0 || it.runs.len() >= SETTLED);
        let levels_of = |(_, it): (usize, &Stretch)| {
            [it.levels[0], it.last_level()].map(|loss| Level { loss, weight: it.weight() })
        };
        let best = settled().flat_map(levels_of).reduce(|a, b| if b.loss < a.loss { b } else { a });
        let best = best.unwrap_or(Level::of(&self.losses[..1]));
        let near_best =
            |(index, it): (usize, &Stretch)| Some((index, it.filtered(|_, level| level - best.loss <= limit)?));
        let (index, mut usual) = settled().rev().find_map(near_best).unwrap_or((0, stretches[0].clone()));

        // Slow runs that are too few to show as a step must count neither as the usual level nor as its noise.
        let last = &stretches[stretches.len() - 1];
        let is_last = usual.last_run() == last.last_run();
        let young = self.slow_ending(&usual.runs).filter(|_| is_last).map(|cut| usual.runs.split_off(cut));
        let runs = || stretches.iter().flat_map(|stretch| &stretch.runs).copied();
        let first_bad = runs().find(|position| *position > usual.last_run()).unwrap_or(latest);
        let noise = levels.spread(first_bad, window).pooled(self.scale.prior.times(FRAC_1_SQRT_2));

        let usual_level = Level::of(&levels.values(&usual.runs[usual.runs.len().saturating_sub(window)..]));
        let mut verdict = self.against(usual_level, Level::of(&self.losses[latest..]), noise, baseline, false);

        // One run can miss a regression by luck. All the runs since it began cannot.
        let since = match young {
            // They were picked for being slow, and luck may last for several runs, so they weigh as two at most.
            Some(runs) => Some((
                usual_level,
                Level { weight: 2.0, loss: mean(&levels.values(&[runs, vec![latest]].concat())) },
                false,
            )),
            None => (last.last_level() - best.loss > limit)
                .then(|| (best, Level { loss: last.last_level(), weight: last.weight() }, true)),
        };
        if let Some((before, since, is_established)) = since.filter(|_| verdict.outcome != Outcome::Regression) {
            let is_back = self.losses[latest] - before.loss <= limit.min((since.loss - before.loss) / 2.0);
            let mut held = self.against(before, since, noise, baseline, is_established);
            if held.outcome == Outcome::Regression && !is_back {
                held.reason +=
                    &format!(", over the last {}", display::count(latest + 1 - first_bad.min(last.last_run()), "run"));
                verdict = held;
            }
        }

        let last_good = match stretches.get(index + 1) {
            // A drift has no single step, so only its start is surely good.
            _ if usual.drifts && usual.last_level() > usual.levels[0] => usual.runs[0],
            Some(next) => *levels.surroundings(&usual, next).start(),
            None => usual.last_run(),
        };
        let is_recent = |position: &usize| (latest.saturating_sub(window)..latest).contains(position);
        Placed { verdict, last_good, first_bad, outliers: levels.outliers.iter().copied().filter(is_recent).collect() }
    }

    /// Finds the likeliest start of a level that is past the threshold and lasts to the end of the `runs`.
    fn slow_ending(&self, runs: &[usize]) -> Option<usize> {
        let losses: Vec<_> = runs.iter().map(|&position| self.losses[position]).collect();
        let (total, mut after) = (losses.iter().sum::<f64>(), 0.0);
        let rises = (LEAST_HISTORY.min(losses.len())..losses.len()).rev().filter_map(|cut| {
            after += losses[cut];
            let (earlier, later) = (cut as f64, (losses.len() - cut) as f64);
            let rise = after / later - (total - after) / earlier;
            (rise > self.scale.limit).then(|| (cut, rise / (1.0 / earlier + 1.0 / later).sqrt()))
        });
        rises.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(cut, _)| cut)
    }

    /// A change that `is_established` has already stood out in the division of the series.
    fn against(
        &self,
        before: Level,
        after: Level,
        noise: Spread,
        baseline: Baseline,
        is_established: bool,
    ) -> MetricVerdict {
        let (scale, loss) = (self.scale, after.loss - before.loss);
        let error = noise.times((1.0 / before.weight + 1.0 / after.weight).sqrt());
        let mut bounds = Bounds::new(loss, error, Risks::of(baseline.family));
        if is_established {
            bounds.optimistic = bounds.optimistic.max(f64::MIN_POSITIVE);
        }
        let outcome = if bounds.is_regression(scale.limit) {
            Outcome::Regression
        } else if loss <= scale.limit && bounds.pessimistic <= RULED_OUT * scale.limit {
            Outcome::Pass
        } else {
            Outcome::Inconclusive
        };
        let mut verdict = scale.verdict(outcome, bounds, [before, after].map(|level| scale.value_of(level.loss)), 1);
        verdict.reason = describe(&verdict, || {
            let size = display::size(100.0 * noise.deviation);
            format!("earlier runs vary by {size}% from one to the next, so one run cannot tell")
        });
        verdict
    }
}
