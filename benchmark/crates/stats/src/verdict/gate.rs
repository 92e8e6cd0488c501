//! One metric under one threshold.

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{CaseResult, Direction, Metric, MetricVerdict, Outcome, Source, Threshold, display};

use super::Comparison;
use super::bounds::{Bounds, Learned, MAX_REPEATS, OutlierPair, Test};
use crate::spread::{Spread, average, mean, median};

/// This keeps a change of exactly the threshold from failing through rounding.
const SLACK_PCT: f64 = 1e-9;

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub metric: String,
    pub threshold_pct: f64,
    pub direction: Direction,
    /// A metric of the user's own is not known.
    known: Option<Metric>,
}

/// This holds a metric's verdict, and what is worth a note about it.
pub(super) struct Judged {
    pub verdict: MetricVerdict,
    pub learned: Option<Learned>,
    pub outlier: Option<OutlierRun>,
}

pub(super) struct OutlierRun {
    pub pair: OutlierPair,
    pub name: String,
    /// The change is against the median of the run's arm.
    pub change_pct: f64,
}

pub(crate) fn check_threshold(percent: f64) -> Result<()> {
    ensure!(percent >= 0.0 && percent.is_finite(), "a threshold must be a percentage of 0 or more, not {percent}");
    Ok(())
}

/// Applies the flat threshold to the candidate's change against the baseline.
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
                let contradicts = known.row().direction.zip(stated).is_some_and(|(known, stated)| known != stated);
                ensure!(!contradicts, "the direction given for {metric} is the opposite of its own");
                known
                    .row()
                    .direction
                    .or(stated)
                    .with_context(|| format!("{metric} needs a direction, lower or higher"))?
            }
        };
        let can_fail = direction == Direction::LowerIsBetter || threshold_pct < 100.0;
        ensure!(
            can_fail,
            "{metric} cannot fall by more than 100%, so a threshold of {threshold_pct}% would never fail"
        );
        Ok(Self { metric: metric.into(), threshold_pct, direction, known: known.ok() })
    }

    pub fn of_thresholds(thresholds: &[Threshold]) -> Result<Vec<Self>> {
        thresholds.iter().map(|threshold| Self::new(&threshold.metric, threshold.percent, None)).collect()
    }

    /// Gives the logarithm of a value or a ratio, signed so that more is worse.
    pub(crate) fn loss(&self, value: f64) -> f64 {
        worse_sign(self.direction) * value.ln()
    }

    /// Gives the value or the ratio that has this loss.
    pub(crate) fn value_of(&self, loss: f64) -> f64 {
        (worse_sign(self.direction) * loss).exp()
    }

    /// Gives the greatest loss that passes.
    pub(crate) fn limit(&self) -> f64 {
        let sign = worse_sign(self.direction);
        sign * (sign * (self.threshold_pct + SLACK_PCT) / 100.0).ln_1p()
    }

    /// The sign is as the value moved. With two pairs a bound can lie beyond what a float holds. Adding 0 turns -0 into 0.
    fn change_pct(&self, loss: f64) -> f64 {
        (100.0 * (worse_sign(self.direction) * loss).exp_m1()).min(f64::MAX) + 0.0
    }

    /// Makes an invalid verdict, for the judge to fill in.
    pub(crate) fn blank(&self, pairs: usize) -> MetricVerdict {
        MetricVerdict {
            metric: self.metric.clone(),
            unit: self.known.map_or("", |known| known.unit().symbol()).into(),
            direction: self.direction,
            threshold_pct: self.threshold_pct,
            pairs,
            ..MetricVerdict::default()
        }
    }

    /// Makes a verdict that lacks only its reason. The values are those of the baseline and of the candidate.
    pub(super) fn verdict_of(&self, outcome: Outcome, bounds: Bounds, values: [f64; 2], pairs: usize) -> MetricVerdict {
        let (best, worst) = (self.change_pct(bounds.optimistic), self.change_pct(bounds.pessimistic));
        MetricVerdict {
            outcome,
            improved: bounds.is_better,
            baseline: Some(values[0]),
            candidate: Some(values[1]),
            change_pct: Some(self.change_pct(bounds.loss)),
            lower_pct: Some(best.min(worst)),
            upper_pct: Some(best.max(worst)),
            ..self.blank(pairs)
        }
    }

    /// A metric means different things where it was counted under different goodput limits.
    pub(crate) fn means_the_same_in<'a>(&self, runs: impl Iterator<Item = &'a CaseResult>) -> bool {
        let mut limits = runs.map(|run| &run.slo_ms).filter(|limits| !limits.is_empty());
        let first = limits.next();
        !self.known.is_some_and(|known| matches!(known.row().source, Source::Limits | Source::Search))
            || limits.all(|other| Some(other) == first)
    }

    pub(super) fn judge(&self, comparison: &Comparison) -> Judged {
        let mut verdict = self.blank(comparison.baseline.runs.len());
        let noise = comparison.noise.iter().find(|noise| noise.metric == self.metric);
        let learned = noise.map(Spread::of_pair);
        match (self.values(&comparison.baseline.runs), self.values(&comparison.candidate.runs)) {
            _ if !self.means_the_same_in(comparison.runs()) => {
                verdict.reason = "was counted under different goodput limits".into();
            }
            (Err(reason), _) | (_, Err(reason)) => verdict.reason = reason,
            (Ok(baseline), Ok(candidate)) if baseline.iter().chain(&candidate).any(|value| *value == 0.0) => {
                self.judge_with_zeros(&baseline, &candidate, &mut verdict);
            }
            (Ok(baseline), Ok(candidate)) if baseline.len() == 1 && learned.is_none() => {
                self.judge_flat(&baseline, &candidate, &mut verdict);
                if *comparison.looks.end() > 1 {
                    verdict.outcome = Outcome::Inconclusive;
                    verdict.reason = "needs a second pair to show its noise".into();
                }
            }
            (Ok(baseline), Ok(candidate)) => return self.judge_by_bounds([&baseline, &candidate], learned, comparison),
        }
        Judged { verdict, learned: None, outlier: None }
    }

    pub(crate) fn values(&self, runs: &[CaseResult]) -> Result<Vec<f64>, String> {
        let is_time = self.known.is_some_and(|known| known.unit().is_time())
            // An idle engine may well have no queue at all.
            && self.known != Some(Metric::ServerMeanQueueMs);
        let values = runs.iter().map(|run| match run.metrics.named(&self.metric) {
            None => Err(format!("has no value in {}", run.testcase)),
            Some(value) if value < 0.0 || (value == 0.0 && is_time) => {
                Err(format!("is {value} in {}, which cannot be a measurement", run.testcase))
            }
            Some(value) => Ok(value),
        });
        values.collect()
    }

    pub(crate) fn judge_with_zeros(&self, baseline: &[f64], candidate: &[f64], verdict: &mut MetricVerdict) {
        self.judge_flat(baseline, candidate, verdict);
        verdict.reason += ", by the flat threshold on the means, since a 0 has no ratio";
    }

    fn judge_flat(&self, baseline: &[f64], candidate: &[f64], verdict: &mut MetricVerdict) {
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

    fn judge_by_bounds(&self, arms: [&[f64]; 2], learned: Option<Spread>, comparison: &Comparison) -> Judged {
        let losses: Vec<_> = arms[0].iter().zip(arms[1]).map(|(old, new)| self.loss(new / old)).collect();
        let least_pairs = if learned.is_some() { 1 } else { 2 };
        let test = Test {
            limit: self.limit(),
            family: comparison.family.max(comparison.gates.len()),
            looks: (*comparison.looks.start()).max(least_pairs)..=losses.len().max(*comparison.looks.end()),
            learned,
        };
        let estimate = test.decide(&losses);
        let arms = arms.map(|values| &values[..estimate.pairs]);
        let aside = estimate.outlier.filter(|pair| pair.is_set_aside).map(|pair| pair.position);
        let averages = arms.map(|values| {
            let counted = values.iter().enumerate().filter(|(position, _)| Some(*position) != aside);
            average(&counted.map(|(_, value)| *value).collect::<Vec<_>>())
        });
        let mut verdict = self.verdict_of(estimate.outcome, estimate.bounds, averages, estimate.pairs);
        if estimate.outcome == Outcome::Inconclusive {
            verdict.repeats_needed = test.repeats_needed(&estimate);
        }
        verdict.reason = self.describe(&verdict);
        let outlier = estimate.outlier.map(|pair| {
            let [old, new] = arms.map(|values| values[pair.position] / median(values));
            let (arm, ratio) = if old.ln().abs() > new.ln().abs() {
                (&comparison.baseline, old)
            } else {
                (&comparison.candidate, new)
            };
            OutlierRun { pair, name: arm.runs[pair.position].testcase.to_string(), change_pct: 100.0 * (ratio - 1.0) }
        });
        Judged { verdict, learned: estimate.learned, outlier }
    }

    /// Gives the rest of a sentence that begins with the metric's name.
    pub(crate) fn describe(&self, verdict: &MetricVerdict) -> String {
        let threshold = self.threshold_pct;
        let change = movement(verdict);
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

/// Describes the change, as in `rose 7.2%`.
pub(crate) fn movement(verdict: &MetricVerdict) -> String {
    match verdict.change_pct {
        Some(change) if change < 0.0 => format!("fell {:.1}%", -change),
        Some(change) => format!("rose {change:.1}%"),
        None => format!("rose from 0 to {}", display::or_dash(verdict.candidate, display::number)),
    }
}
