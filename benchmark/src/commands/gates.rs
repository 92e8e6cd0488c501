//! The flags that choose metrics and thresholds.

use anyhow::{Result, bail};
use brixbench_model::{DEFAULT_THRESHOLD_PCT, Direction};
use brixbench_stats::verdict::Gate;

#[derive(clap::Args)]
pub struct GateArgs {
    /// Keys of bench_results.json, each with a threshold of its own if wanted [default: the medians and tails of
    /// TTFT, TPOT and E2EL, output throughput, SLO attainment and the error rate]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME[=PERCENT]", value_parser = metric)]
    metric: Vec<(String, Option<f64>)>,
    /// How much worse a metric may get; the default tails get twice this, and at least 20 [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub threshold: Option<f64>,
    /// Which way is better, for a metric that brixbench does not know
    #[arg(long, value_name = "NAME=lower|higher", value_parser = direction)]
    direction: Vec<(String, Direction)>,
}

impl GateArgs {
    pub fn threshold_pct(&self) -> f64 {
        self.threshold.unwrap_or(DEFAULT_THRESHOLD_PCT)
    }

    /// Empty where no metric is named.
    pub fn named(&self) -> Result<Vec<Gate>> {
        let is_gated = |name: &String| self.metric.iter().any(|(metric, _)| metric == name);
        if let Some((name, _)) = self.direction.iter().find(|(name, _)| !is_gated(name)) {
            bail!("--direction names {name}, but no --metric does");
        }
        let threshold = self.threshold_pct();
        let direction = |metric: &String| self.direction.iter().find(|(name, _)| name == metric).map(|stated| stated.1);
        let gate =
            |(metric, own): &(String, Option<f64>)| Gate::new(metric, own.unwrap_or(threshold), direction(metric));
        self.metric.iter().map(gate).collect()
    }
}

fn metric(text: &str) -> Result<(String, Option<f64>), String> {
    match text.split_once('=') {
        Some((name, threshold)) => Ok((name.trim().into(), Some(percent(threshold)?))),
        None => Ok((text.trim().into(), None)),
    }
}

pub(super) fn percent(text: &str) -> Result<f64, String> {
    text.trim().trim_end_matches('%').parse().map_err(|_| "expected a percentage, such as 5".into())
}

pub(super) fn direction(text: &str) -> Result<(String, Direction), String> {
    match text.rsplit_once('=') {
        Some((name, "lower")) => Ok((name.into(), Direction::LowerIsBetter)),
        Some((name, "higher")) => Ok((name.into(), Direction::HigherIsBetter)),
        _ => Err("expected NAME=lower or NAME=higher".into()),
    }
}
