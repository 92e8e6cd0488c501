//! The scale on which a metric's values are compared. A *loss* is a logarithm, signed so that more is worse.

use std::f64::consts::FRAC_1_SQRT_2;

use brixbench_model::{Direction, Metric, MetricVerdict, Outcome, Source, Statistic, Unit};

use super::bounds::Bounds;
use super::gate::{Gate, Role, SLACK_PCT};
use crate::spread::{Spread, average, mean};

/// Before any run, one pair's loss is expected to vary by this much, which is 2.5% for each run. The expectation
/// weighs as much as two further pairs. Both numbers were chosen on half of the real series of `docs/evidence/error-rates.md`.
pub(crate) const PRIOR: Spread = Spread { deviation: 0.035, degrees_of_freedom: 2 };
/// Tails are expected to vary this many times as much as medians.
const TAIL_FACTOR: f64 = 2.0;
/// Whatever the baseline's share, this share of all requests may fail, or miss the SLO, on top of it.
pub(super) const TOLERATED_FAILURES: f64 = 0.001;
const TOLERATED_MISSES: f64 = 0.01;
/// A 0 has no logarithm, so where one occurs, this share of the mean is added to every value.
const ZERO_OFFSET: f64 = 0.1;
/// The square root of a Poisson count plus this offset varies by 0.5, whatever the count (Anscombe, 1948).
const ANSCOMBE_OFFSET: f64 = 0.375;
const COUNT_PRIOR: Spread = Spread { deviation: FRAC_1_SQRT_2, degrees_of_freedom: 4 };
/// Besides that, the mean of a count is expected to vary by this share from run to run.
const OVERDISPERSION: f64 = 0.3;
/// A time that is often 0 is expected to vary by this much in one pair, once its tolerance is added.
const TOLERANT_TIME_DEVIATION: f64 = 0.2;

#[derive(Clone, Copy)]
pub(crate) struct Scale<'a> {
    gate: &'a Gate,
    /// The loss is that of the share of requests that went wrong.
    in_points: bool,
    /// The metric counts lost requests, and its loss is a square root.
    is_root: bool,
    offset: f64,
    /// This is the greatest loss that passes.
    pub limit: f64,
    /// This is the spread of one pair's loss that is expected before any run.
    pub prior: Spread,
    /// The prior comes from counting requests, so it holds for one pair too.
    pub is_counted: bool,
}

impl<'a> Scale<'a> {
    /// `values` are all that will be compared, `usual` is the level of the baseline, and `requests` is their number in one
    /// run.
    pub fn of(gate: &'a Gate, values: &[f64], usual: f64, requests: Option<f64>) -> Self {
        if let Some((metric, tolerance)) = gate.known.and_then(|metric| Some((metric, metric.tolerance()?))) {
            return Self::with_tolerance(gate, metric.unit() == Unit::Requests, usual, tolerance);
        }
        let is_share = gate.known.is_some_and(Metric::is_share_of_requests);
        let in_points = is_share && gate.role != Role::Named;
        let (level, requests) = (mean(values), requests.unwrap_or(f64::INFINITY));
        let (offset, limit) = if in_points {
            // With this offset, the share may rise by the threshold and then by the tolerated share.
            let tolerated =
                if gate.known == Some(Metric::SloAttainment) { TOLERATED_MISSES } else { TOLERATED_FAILURES };
            let rise = (gate.threshold_pct + SLACK_PCT) / 100.0;
            (tolerated.max(1.0 / requests) / (gate.threshold_pct / 100.0), rise.ln_1p())
        } else if values.contains(&0.0) {
            (if level > 0.0 { ZERO_OFFSET * level } else { 1.0 }, gate.limit())
        } else {
            (0.0, gate.limit())
        };
        let mut scale =
            Self { gate, in_points, is_root: false, offset, limit, prior: PRIOR, is_counted: is_share || level == 0.0 };
        scale.prior.deviation = if scale.is_counted {
            let wrong = scale.share_gone_wrong(level).clamp(0.0, 1.0);
            let sampling = (2.0 * wrong * (1.0 - wrong) / requests).sqrt();
            sampling.hypot(TAIL_FACTOR * PRIOR.deviation * wrong) / scale.shifted(level)
        } else {
            PRIOR.deviation * scale.noise_factor()
        };
        scale
    }

    /// A metric that is often 0 passes up to its threshold plus its tolerance.
    fn with_tolerance(gate: &'a Gate, is_count: bool, usual: f64, tolerance: f64) -> Self {
        let (offset, prior) = match is_count {
            true => {
                let of_mean = OVERDISPERSION * (usual / 2.0).sqrt();
                (ANSCOMBE_OFFSET, Spread { deviation: COUNT_PRIOR.deviation.hypot(of_mean), ..COUNT_PRIOR })
            }
            false => (tolerance, Spread { deviation: TOLERANT_TIME_DEVIATION, ..PRIOR }),
        };
        let scale = Self { gate, in_points: false, is_root: is_count, offset, limit: 0.0, prior, is_counted: false };
        let most = usual * (1.0 + (gate.threshold_pct + SLACK_PCT) / 100.0) + tolerance;
        Self { limit: scale.loss(most) - scale.loss(usual), ..scale }
    }

    /// Says how many times as much as a median the metric is expected to vary.
    pub fn noise_factor(&self) -> f64 {
        let is_unsteady = |metric: Metric| {
            metric.is_tail()
                || matches!(metric, Metric::Latency(Statistic::Std, _))
                || metric.row().source == Source::Search
        };
        if self.gate.known.is_some_and(is_unsteady) { TAIL_FACTOR } else { 1.0 }
    }

    /// A loss is then the logarithm of the value itself, to which a stated or learned noise applies.
    pub fn is_plain(&self) -> bool {
        self.offset == 0.0 && !self.is_counted
    }

    pub fn loss(&self, value: f64) -> f64 {
        match self.shifted(value) {
            shifted if self.is_root => shifted.sqrt(),
            shifted if self.in_points => shifted.ln(),
            shifted => self.gate.loss(shifted),
        }
    }

    pub fn value_of(&self, loss: f64) -> f64 {
        let shifted = match loss {
            loss if self.is_root => loss.max(0.0).powi(2),
            loss if self.in_points => loss.exp(),
            loss => self.gate.value_of(loss),
        };
        // A 0 must come back as 0, whatever the rounding.
        let value = Some(shifted - self.offset).filter(|value| *value > 1e-9 * self.offset).unwrap_or(0.0);
        if self.in_points { self.share_gone_wrong(value.min(1.0)) } else { value }
    }

    pub fn average(&self, values: &[f64]) -> f64 {
        if self.offset == 0.0 { average(values) } else { mean(values) }
    }

    /// Makes a verdict that lacks only its reason. The values are those of the baseline and of the candidate.
    pub fn verdict(&self, outcome: Outcome, bounds: Bounds, [old, new]: [f64; 2], pairs: usize) -> MetricVerdict {
        // With two pairs a bound can lie beyond what a float holds. Adding 0 turns -0 into 0.
        let change = |value: f64| match self.in_points {
            true => Some(100.0 * (value - old) + 0.0),
            false if old == 0.0 => (value == 0.0).then_some(0.0),
            false => Some((100.0 * (value / old - 1.0)).min(f64::MAX) + 0.0),
        };
        let moved_by = |loss: f64| if loss == 0.0 { old } else { self.value_of(self.loss(old) + loss) };
        let [best, worst] = [bounds.optimistic, bounds.pessimistic].map(moved_by);
        let range = change(best.min(worst).min(new)).zip(change(best.max(worst).max(new)));
        let (lower_pct, upper_pct) = range.filter(|_| bounds.pessimistic.is_finite()).unzip();
        let mut verdict = MetricVerdict {
            outcome,
            in_points: self.in_points,
            baseline: Some(old),
            candidate: Some(new),
            change_pct: change(new),
            lower_pct,
            upper_pct,
            ..self.gate.blank(pairs)
        };
        if self.in_points {
            verdict.threshold_pct = (100.0 * self.gate.threshold_pct * self.shifted(old)).round() / 100.0;
        }
        verdict.improved = bounds.is_better && verdict.is_large();
        verdict
    }

    fn shifted(&self, value: f64) -> f64 {
        self.offset + if self.in_points { self.share_gone_wrong(value) } else { value }
    }

    /// It is its own inverse.
    fn share_gone_wrong(&self, share: f64) -> f64 {
        if self.gate.direction == Direction::HigherIsBetter { 1.0 - share } else { share }
    }
}
