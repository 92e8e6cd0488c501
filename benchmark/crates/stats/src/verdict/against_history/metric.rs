//! The current value of one metric among those of earlier runs.

use brixbench_model::{CaseHistory, CaseResult, LEAST_HISTORY, MetricVerdict, Outcome, display};

use crate::history::Levels;
use crate::spread::{Spread, average, mean};
use crate::verdict::Gate;
use crate::verdict::bounds::{Bounds, RISK};
use crate::verdict::gate::{is_past_threshold, movement};

/// This is the chance of a false regression over all metrics and cases. It is low, as every run takes it anew.
const ALARM_RISK: f64 = 0.0075;
/// A false step would also understate the noise, so steps take only a small share of that risk.
const STEP_CAUTION: usize = 4;
/// A level becomes the baseline once it has lasted this many runs.
const SETTLED: usize = 3;
/// One run cannot prove that a change is under the threshold. It passes if it rules out this many times as much.
const RULED_OUT: f64 = 2.0;

/// Positions are among the runs of a [`CaseHistory`], and the one after the last is the current run.
pub(super) struct Placed {
    pub verdict: MetricVerdict,
    /// This is the last run that is surely of the baseline. `first_bad` is the likeliest first at another level.
    pub last_good: usize,
    pub first_bad: usize,
    /// Only the outliers among the latest runs are listed.
    pub outliers: Vec<usize>,
}

pub(super) struct Series<'a> {
    gate: &'a Gate,
    /// These are the positions of the earlier runs that have a value, and then that of the current run.
    positions: Vec<usize>,
    values: Vec<f64>,
    /// This many of the values lie before the accepted run.
    accepted: usize,
    window: usize,
    family: usize,
}

impl<'a> Series<'a> {
    pub fn of(gate: &'a Gate, history: &CaseHistory, window: usize, family: usize) -> Self {
        let earlier = history.runs.iter().enumerate();
        let known = earlier.filter_map(|(position, run)| Some((position, *run.values.get(&gate.metric)?)));
        let (mut positions, values): (Vec<_>, Vec<_>) = known.unzip();
        let accepted = positions.partition_point(|position| *position < history.accepted).min(values.len().max(1) - 1);
        positions.push(history.runs.len());
        Self { gate, positions, values, accepted, window, family }
    }

    pub fn place(&self, runs: &[CaseResult]) -> Placed {
        let current = self.positions[self.values.len()];
        let mut placed =
            Placed { verdict: self.gate.blank(1), last_good: current - 1, first_bad: current, outliers: Vec::new() };
        match self.gate.values(runs).map(|values| average(&values)) {
            Err(reason) => placed.verdict.reason = reason,
            Ok(_) if self.values.len() < LEAST_HISTORY => {
                let runs = display::count(self.values.len(), "earlier run");
                placed.verdict.outcome = Outcome::Inconclusive;
                placed.verdict.reason = format!("has a value in {runs}, and needs {LEAST_HISTORY}");
            }
            Ok(value) if value == 0.0 || self.values[self.accepted..].contains(&0.0) => {
                self.by_means(value, &mut placed)
            }
            Ok(value) => self.by_bounds(value, &mut placed),
        }
        placed
    }

    /// A 0 has no ratio, so the flat threshold decides, and keeps the runs that it fails out of the baseline.
    fn by_means(&self, value: f64, placed: &mut Placed) {
        let (mut baseline, mut last_good) = (Vec::new(), 0);
        for (index, &earlier) in self.values.iter().enumerate().skip(self.accepted) {
            let usual = mean(self.latest(&baseline));
            let change_pct = 100.0 * (earlier - usual) / usual;
            if baseline.len() < SETTLED || !is_past_threshold(change_pct, self.gate.direction, self.gate.threshold_pct)
            {
                baseline.push(earlier);
                last_good = index;
            }
        }
        self.gate.judge_with_zeros(self.latest(&baseline), &[value], &mut placed.verdict);
        (placed.last_good, placed.first_bad) = (self.positions[last_good], self.positions[last_good + 1]);
    }

    fn by_bounds(&self, value: f64, placed: &mut Placed) {
        let (limit, current) = (self.gate.limit(), self.values.len());
        // A 0 before the accepted run counts as the next value after it.
        let usable = |index: usize| self.values[index..].iter().copied().find(|value| *value > 0.0).unwrap_or(value);
        // The current run is among them, since it may be what shows that the one before it was a step.
        let losses: Vec<_> = (0..=current).map(|index| self.gate.loss(usable(index))).collect();
        let levels = Levels::of(&losses, STEP_CAUTION * self.family);
        let mut stretches = levels.between(self.accepted..current);
        if stretches.is_empty() {
            stretches.push((self.accepted..current).collect());
        }

        let mut spread = levels.spread(current, self.window);
        // A regression that is too young to show as a step must not count as the old level, nor as its noise.
        let last = &stretches[stretches.len() - 1];
        let young = (last.len().saturating_sub(SETTLED).max(LEAST_HISTORY)..last.len()).find_map(|cut| {
            let before = levels.spread(last[cut], self.window);
            let is_bad = |index: &usize| {
                self.against(self.latest(&levels.values(&last[..cut])), &[losses[*index]], before).outcome
                    == Outcome::Regression
            };
            last[cut..].iter().all(is_bad).then_some((cut, before))
        });
        if let Some((cut, before)) = young {
            let position = stretches.len() - 1;
            let since = stretches[position].split_off(cut);
            stretches.push(since);
            spread = before;
        }

        // The best level so far is the anchor, so that neither one large step nor many small ones can sink the baseline.
        let settled =
            || stretches.iter().enumerate().filter(|(index, stretch)| *index == 0 || stretch.len() >= SETTLED);
        let best =
            settled().min_by(|a, b| levels.level(a.1).total_cmp(&levels.level(b.1))).map_or(0, |(index, _)| index);
        let is_near_best = |stretch: &[usize]| levels.level(stretch) - levels.level(&stretches[best]) <= limit;
        let usual = settled().rfind(|(_, stretch)| is_near_best(stretch)).map_or(best, |(index, _)| index);
        let first_bad = stretches.get(usual + 1).map_or(current, |stretch| stretch[0]);

        let mut verdict = self.against(self.latest(&levels.values(&stretches[usual])), &[losses[current]], spread);
        if verdict.outcome != Outcome::Regression && first_bad < current {
            // One run can miss a regression by luck. All the runs since its step cannot.
            let anchor = levels.values(&stretches[best]);
            let since = [levels.values(&stretches[stretches.len() - 1]), vec![losses[current]]].concat();
            let is_mended = losses[current] < f64::midpoint(mean(&anchor), mean(&since));
            let mut held = self.against(&anchor, &since, spread);
            if held.outcome == Outcome::Regression && !is_mended {
                held.reason += &format!(", over the last {}", display::count(since.len(), "run"));
                verdict = held;
            }
        }
        let last_good = match stretches.get(usual + 1) {
            Some(next) => *levels.surroundings(&stretches[usual], next).start(),
            None => stretches[usual][stretches[usual].len() - 1],
        };
        let outliers =
            levels.outliers.iter().filter(|index| (current.saturating_sub(self.window)..current).contains(index));
        *placed = Placed {
            verdict,
            last_good: self.positions[last_good],
            first_bad: self.positions[first_bad],
            outliers: outliers.map(|&index| self.positions[index]).collect(),
        };
    }

    fn against(&self, baseline: &[f64], candidate: &[f64], spread: Spread) -> MetricVerdict {
        let (gate, loss) = (self.gate, mean(candidate) - mean(baseline));
        let margin =
            |risk: f64| spread.margin(risk) * (1.0 / baseline.len() as f64 + 1.0 / candidate.len() as f64).sqrt();
        let bounds = Bounds::new(loss, margin(ALARM_RISK / self.family as f64), margin(RISK));
        let outcome = match loss > gate.limit() {
            true if bounds.optimistic > 0.0 => Outcome::Regression,
            false if bounds.pessimistic <= RULED_OUT * gate.limit() => Outcome::Pass,
            _ => Outcome::Inconclusive,
        };
        let values = [baseline, candidate].map(|losses| gate.value_of(mean(losses)));
        let mut verdict = gate.verdict_of(outcome, bounds, values, 1);
        verdict.reason = match outcome {
            Outcome::Inconclusive => format!(
                "{}, but earlier runs vary by {}% from one to the next, so one run cannot tell",
                movement(&verdict),
                display::size(100.0 * spread.deviation)
            ),
            _ => gate.describe(&verdict),
        };
        verdict
    }

    fn latest<'v>(&self, values: &'v [f64]) -> &'v [f64] {
        &values[values.len().saturating_sub(self.window)..]
    }
}
