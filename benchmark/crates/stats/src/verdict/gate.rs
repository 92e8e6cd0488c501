//! One metric under one threshold.

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{CaseResult, Direction, Metric, MetricVerdict, Outcome, Source, Threshold, display, split_class};

/// This keeps a change of exactly the threshold from failing through rounding.
pub(super) const SLACK_PCT: f64 = 1e-9;

#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub metric: String,
    pub threshold_pct: f64,
    pub direction: Direction,
    /// A metric of the user's own is not known.
    pub(crate) known: Option<Metric>,
    pub(crate) role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// The user asked for it, so it is judged whatever the runs hold.
    Named,
    /// It is fitted to what the runs can support.
    Default,
    /// The runs have too few requests to clear this percentile. It counts only where it is past its threshold.
    Watched,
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
        Self::with_role(metric, threshold_pct, direction, Role::Named)
    }

    pub fn of_thresholds(thresholds: &[Threshold]) -> Result<Vec<Self>> {
        let role = |it: &Threshold| if it.is_default { Role::Default } else { Role::Named };
        thresholds.iter().map(|it| Self::with_role(&it.metric, it.percent, None, role(it))).collect()
    }

    fn with_role(metric: &str, threshold_pct: f64, direction: Option<Direction>, role: Role) -> Result<Self> {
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
        let gate = Self { metric: metric.into(), threshold_pct, direction, known: known.ok(), role };
        ensure!(
            direction == Direction::LowerIsBetter || threshold_pct < 100.0 || gate.is_default_share(),
            "{metric} cannot fall by more than 100%, so a threshold of {threshold_pct}% would never fail"
        );
        Ok(gate)
    }

    /// Its threshold then applies to the share of requests that went wrong.
    pub fn is_default_share(&self) -> bool {
        self.role != Role::Named && self.known.is_some_and(Metric::is_share_of_requests)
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

    /// A watched percentile has a say only where its estimate is past the threshold.
    pub(crate) fn has_a_say(&self, verdict: &MetricVerdict) -> bool {
        let is_past = |change: f64| is_past_threshold(change, self.direction, self.threshold_pct);
        self.role != Role::Watched || verdict.change_pct.is_some_and(is_past)
    }

    /// A metric means different things where it was counted under different goodput limits.
    pub(crate) fn means_the_same_in<'a>(&self, runs: impl Iterator<Item = &'a CaseResult>) -> bool {
        let mut limits = runs.map(|run| &run.slo_ms).filter(|limits| !limits.is_empty());
        let first = limits.next();
        !self.known.is_some_and(|known| matches!(known.row().source, Source::Limits | Source::Search))
            || limits.all(|other| Some(other) == first)
    }

    /// Gives the key of another metric of the same class.
    pub(crate) fn key_beside(&self, metric: Metric) -> String {
        split_class(&self.metric).0.map_or_else(|| metric.to_string(), |class| format!("classes.{class}.{metric}"))
    }

    pub(crate) fn count_in(&self, run: &CaseResult, count: Metric) -> Option<f64> {
        run.metrics.named(&self.key_beside(count))
    }

    /// Gives the fewest requests that any of the runs completed, where they say so.
    pub(crate) fn requests<'a>(&self, runs: impl IntoIterator<Item = &'a CaseResult>) -> Option<f64> {
        runs.into_iter().filter_map(|run| self.count_in(run, Metric::Completed)).reduce(f64::min)
    }

    pub(crate) fn value(&self, run: &CaseResult) -> Option<f64> {
        // Other tools count failures, and give no rate.
        let from_counts = || {
            let failed = self.count_in(run, Metric::Failed).filter(|_| self.known == Some(Metric::ErrorRate))?;
            Some(failed / (failed + self.count_in(run, Metric::Completed)?)).filter(|rate| rate.is_finite())
        };
        // A drill that never recovered took longer than any that did.
        let never_recovered = || {
            let is_recovery = |metric: &Metric| matches!(metric, Metric::RecoveryS | Metric::CacheRecoveryS);
            self.known.filter(is_recovery).filter(|metric| run.metrics.has(*metric)).and(run.metric(Metric::Duration))
        };
        run.metrics.named(&self.metric).or_else(from_counts).or_else(never_recovered)
    }

    pub(crate) fn values(&self, runs: &[CaseResult]) -> Result<Vec<f64>, String> {
        let is_time = self.known.is_some_and(|known| known.unit().is_time() && known.tolerance().is_none())
            // An idle engine may well have no queue at all.
            && self.known != Some(Metric::ServerMeanQueueMs);
        let values = runs.iter().map(|run| match self.value(run) {
            None => Err(format!("has no value in {}", run.testcase)),
            Some(value) if value < 0.0 || (value == 0.0 && is_time) => {
                Err(format!("is {value} in {}, which cannot be a measurement", run.testcase))
            }
            Some(value) => Ok(value),
        });
        values.collect()
    }

    /// Where more is better, values that are all 0 show that nothing worked.
    pub(crate) fn is_void(&self, values: &[f64]) -> bool {
        self.direction == Direction::HigherIsBetter && !self.is_default_share() && values.iter().all(|it| *it == 0.0)
    }
}

/// Gives the rest of a sentence that begins with the metric's name. `doubt` says why it is inconclusive.
pub(crate) fn describe(verdict: &MetricVerdict, doubt: impl FnOnce() -> String) -> String {
    let (change, mut threshold) = (movement(verdict), verdict.amount(verdict.threshold_pct));
    if let Some(tolerance) = Metric::of_key(&verdict.metric).ok().and_then(Metric::tolerance) {
        threshold += &format!(" plus {}", display::quantity(tolerance, &verdict.unit));
    }
    match verdict.outcome {
        Outcome::Pass if verdict.improved => format!("improved: it {change}"),
        Outcome::Pass if verdict.is_better() && verdict.is_large() => {
            format!("{change}, which more repeats could show to be a gain")
        }
        Outcome::Pass => format!("{change}, within the threshold of {threshold}"),
        Outcome::Regression => format!("{change}, past the threshold of {threshold}"),
        Outcome::Inconclusive | Outcome::Invalid => format!("{change}, but {}", doubt()),
    }
}

/// Describes the change, as in `rose 7.2%`.
fn movement(verdict: &MetricVerdict) -> String {
    let size = |change: f64| verdict.amount(format!("{:.*}", 1 + usize::from(verdict.in_points), change.abs()));
    match verdict.change_pct {
        Some(change) => format!("{} {}", if change < 0.0 { "fell" } else { "rose" }, size(change)),
        None => format!("rose from 0 to {}", display::or_dash(verdict.candidate, display::number)),
    }
}
