//! One metric under one threshold.

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{Direction, Metric, MetricVerdict, Outcome, Unit, default_compared, display};

use super::bounds::{MAX_REPEATS, Test};
use super::{Arm, Comparison};

/// Metrics that mean something else under other goodput limits.
const UNDER_LIMITS: [Metric; 5] = [
    Metric::CapacityConcurrency,
    Metric::RequestGoodput,
    Metric::RequestGoodputFromSchedule,
    Metric::SloAttainment,
    Metric::CapacityRequestRate,
];
/// Keeps a change of exactly the threshold from failing through rounding.
const SLACK_PCT: f64 = 1e-9;

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub metric: String,
    pub threshold_pct: f64,
    pub direction: Direction,
    /// `None` for a metric of the user's own.
    known: Option<Metric>,
}

pub(crate) fn check_threshold(percent: f64) -> Result<()> {
    ensure!(percent >= 0.0 && percent.is_finite(), "a threshold must be a percentage of 0 or more, not {percent}");
    Ok(())
}

/// The flat rule, on the candidate's change against the baseline.
pub(crate) fn is_past_threshold(change_pct: f64, direction: Direction, threshold_pct: f64) -> bool {
    worse_sign(direction) * change_pct > threshold_pct + SLACK_PCT
}

fn worse_sign(direction: Direction) -> f64 {
    match direction {
        Direction::LowerIsBetter => 1.0,
        Direction::HigherIsBetter => -1.0,
    }
}

impl Gate {
    /// A metric that is not in the table, or has no better way there, needs its `direction`.
    pub fn new(metric: &str, threshold_pct: f64, direction: Option<Direction>) -> Result<Self> {
        check_threshold(threshold_pct)?;
        let known = Metric::of_key(metric);
        let direction = match (&known, direction) {
            (Err(unknown), None) => bail!("{unknown} (a metric of your own needs a direction, lower or higher)"),
            (Err(_), Some(direction)) => direction,
            (Ok(known), stated) => {
                let contradicts = known.direction().zip(stated).is_some_and(|(known, stated)| known != stated);
                ensure!(!contradicts, "the direction given for {metric} is the opposite of its own");
                known.direction().or(stated).with_context(|| format!("{metric} needs a direction, lower or higher"))?
            }
        };
        let can_fail = direction == Direction::LowerIsBetter || threshold_pct < 100.0;
        ensure!(
            can_fail,
            "{metric} cannot fall by more than 100%, so a threshold of {threshold_pct}% would never fail"
        );
        Ok(Self { metric: metric.into(), threshold_pct, direction, known: known.ok() })
    }

    /// Median TTFT, TPOT and E2EL, and output throughput.
    pub fn defaults(threshold_pct: f64, classes: &[&str]) -> Result<Vec<Self>> {
        default_compared(classes).iter().map(|metric| Self::new(metric, threshold_pct, None)).collect()
    }

    pub(super) fn judge(&self, comparison: &Comparison) -> MetricVerdict {
        let mut verdict = MetricVerdict {
            metric: self.metric.clone(),
            unit: self.known.map_or("", |known| known.unit().symbol()).into(),
            direction: self.direction,
            threshold_pct: self.threshold_pct,
            outcome: Outcome::Invalid,
            improved: false,
            reason: String::new(),
            pairs: comparison.baseline.runs.len(),
            baseline: None,
            candidate: None,
            change_pct: None,
            lower_pct: None,
            upper_pct: None,
            repeats_needed: None,
        };
        let limits = || comparison.runs().map(|run| &run.slo_ms).filter(|limits| !limits.is_empty());
        let limits_differ = limits().zip(limits().skip(1)).any(|(a, b)| a != b);
        if limits_differ && self.known.is_some_and(|known| UNDER_LIMITS.contains(&known)) {
            verdict.reason = "was counted under different goodput limits".into();
            return verdict;
        }
        match (self.values(&comparison.baseline), self.values(&comparison.candidate)) {
            (Err(reason), _) | (_, Err(reason)) => verdict.reason = reason,
            (Ok(baseline), Ok(candidate)) if baseline.iter().chain(&candidate).any(|value| *value == 0.0) => {
                self.judge_flat(&baseline, &candidate, &mut verdict);
                verdict.reason += ", by the flat threshold on the means, since a 0 has no ratio";
            }
            (Ok(baseline), Ok(candidate)) if baseline.len() == 1 => {
                self.judge_flat(&baseline, &candidate, &mut verdict);
                if *comparison.looks.end() > 1 {
                    verdict.outcome = Outcome::Inconclusive;
                    verdict.reason = "needs a second pair to show its noise".into();
                }
            }
            (Ok(baseline), Ok(candidate)) => self.judge_by_bounds(&baseline, &candidate, comparison, &mut verdict),
        }
        verdict
    }

    fn values(&self, arm: &Arm) -> Result<Vec<f64>, String> {
        let is_time = matches!(self.known.map(Metric::unit), Some(Unit::Milliseconds | Unit::Seconds))
            // An idle engine may well have no queue at all.
            && self.known != Some(Metric::ServerMeanQueueMs);
        let values = arm.runs.iter().map(|run| match run.metrics.named(&self.metric) {
            None => Err(format!("has no value in {}", run.testcase)),
            Some(value) if value < 0.0 || (value == 0.0 && is_time) => {
                Err(format!("is {value} in {}, which cannot be a measurement", run.testcase))
            }
            Some(value) => Ok(value),
        });
        values.collect()
    }

    fn judge_flat(&self, baseline: &[f64], candidate: &[f64], verdict: &mut MetricVerdict) {
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let (baseline, candidate) = (mean(baseline), mean(candidate));
        let change_pct = if baseline == candidate { 0.0 } else { (candidate - baseline) / baseline * 100.0 };
        (verdict.baseline, verdict.candidate) = (Some(baseline), Some(candidate));
        verdict.change_pct = change_pct.is_finite().then_some(change_pct);
        if baseline == 0.0 && candidate == 0.0 && self.direction == Direction::HigherIsBetter {
            verdict.reason = "is 0 in both arms, which cannot pass".into();
            return;
        }
        let regressed = is_past_threshold(change_pct, self.direction, self.threshold_pct);
        verdict.outcome = if regressed { Outcome::Regression } else { Outcome::Pass };

        verdict.reason = self.describe(verdict);
    }

    fn judge_by_bounds(
        &self,
        baseline: &[f64],
        candidate: &[f64],
        comparison: &Comparison,
        verdict: &mut MetricVerdict,
    ) {
        let sign = worse_sign(self.direction);
        let losses: Vec<_> = baseline.iter().zip(candidate).map(|(old, new)| sign * (new / old).ln()).collect();
        let test = Test {
            limit: sign * (sign * (self.threshold_pct + SLACK_PCT) / 100.0).ln_1p(),
            family: comparison.family.max(comparison.gates.len()),
            looks: (*comparison.looks.start()).max(2)..=losses.len().max(*comparison.looks.end()),
        };
        let estimate = test.decide(&losses);
        let pairs = estimate.pairs;
        let geometric_mean =
            |values: &[f64]| (values[..pairs].iter().map(|value| value.ln()).sum::<f64>() / pairs as f64).exp();
        // With two pairs a bound can lie beyond what a float holds.
        let change_pct = |loss: f64| (100.0 * (sign * loss).exp_m1()).min(f64::MAX);
        let (best, worst) = (change_pct(estimate.optimistic), change_pct(estimate.pessimistic));

        verdict.outcome = estimate.outcome;
        verdict.improved = estimate.is_better;
        verdict.pairs = pairs;
        (verdict.baseline, verdict.candidate) = (Some(geometric_mean(baseline)), Some(geometric_mean(candidate)));
        verdict.change_pct = Some(change_pct(estimate.loss));
        (verdict.lower_pct, verdict.upper_pct) = (Some(best.min(worst)), Some(best.max(worst)));
        if estimate.outcome == Outcome::Inconclusive {
            verdict.repeats_needed = test.repeats_needed(&estimate);
        }
        verdict.reason = self.describe(verdict);
    }

    /// The rest of a sentence that begins with the metric's name.
    fn describe(&self, verdict: &MetricVerdict) -> String {
        let threshold = self.threshold_pct;
        let change = match verdict.change_pct {
            Some(change) if change < 0.0 => format!("fell {:.1}%", -change),
            Some(change) => format!("rose {change:.1}%"),
            None => format!("rose from 0 to {}", display::or_dash(verdict.candidate, display::number)),
        };
        let looks_better = verdict.change_pct.is_some_and(|pct| is_past_threshold(-pct, self.direction, threshold));
        match (verdict.outcome, verdict.repeats_needed) {
            (Outcome::Pass, _) if verdict.improved => format!("improved: it {change}"),
            (Outcome::Pass, _) if looks_better => format!("{change}, which more repeats could show to be a gain"),
            (Outcome::Pass, _) => format!("{change}, within the threshold of {threshold}%"),
            (Outcome::Regression, _) => format!("{change}, past the threshold of {threshold}%"),
            (_, Some(repeats)) => {
                format!("{change}, but the runs are too noisy to tell; about {repeats} repeats would decide")
            }
            (_, None) => {
                format!("{change}, so near the threshold of {threshold}% that {MAX_REPEATS} repeats would not decide")
            }
        }
    }
}
