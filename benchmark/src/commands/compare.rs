//! `brixbench compare`: a verdict on stored runs or result files.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use brixbench_model::{DEFAULT_THRESHOLD_PCT, Direction, Grade};
use brixbench_stats::verdict::{Gate, stored};

use super::{remark, show};

const EXAMPLES: &str = "\
Examples:
  brixbench compare --baseline testdata/logs/LAST-NIGHT --candidate testdata/logs/TODAY
  brixbench compare --baseline a1.json a2.json a3.json --candidate b1.json b2.json b3.json
  brixbench compare --baseline RUN/ucx --candidate RUN/nixl --metric p99_ttft_ms=10 --out verdict

Cases of runs match by name and results by load, and repeats pair in order. With one pair, the flat threshold decides.
Exit codes: 0 pass, 1 regression, 2 invalid or bad input, 3 inconclusive.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Runs, published runs (tos://BUCKET/PREFIX/runs/RUN), folders of cases, or results of `brixbench load`,
    /// vLLM, SGLang, AIPerf or guidellm
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    baseline: Vec<PathBuf>,
    /// The same, in the order in which they pair with the baseline's
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    candidate: Vec<PathBuf>,
    /// Compare only these cases of the runs, or these loads of the results, such as request-rate=8
    #[arg(long, num_args = 1.., value_name = "NAME")]
    case: Vec<String>,
    /// Keys of bench_results.json, each with a threshold of its own if wanted [default: median TTFT, TPOT and E2EL,
    /// and output throughput]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME[=PERCENT]", value_parser = metric)]
    metric: Vec<(String, Option<f64>)>,
    /// How much worse a metric may get [default: 5]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    threshold: Option<f64>,
    /// Which way is better, for a metric that brixbench does not know
    #[arg(long, value_name = "NAME=lower|higher", value_parser = direction)]
    direction: Vec<(String, Direction)>,
    /// What the arms are meant to differ in: workload, hardware, lengths, client, or single options such as request-rate
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "ASPECT")]
    differ: Vec<String>,
    /// Where to write comparison.json, comparison.csv and comparison.md
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let _copies = super::publish::fetch_published(args.baseline.iter_mut().chain(&mut args.candidate))?;
    let request = stored::Request {
        gates: args.gates()?,
        threshold_pct: args.threshold,
        baseline: args.baseline,
        candidate: args.candidate,
        cases: args.case,
        announced: args.differ,
    };
    let verdicts = stored::compare(&request)?;
    if let Some(out) = &args.out {
        brixbench_report::verdicts::write(&verdicts.comparisons, out)?;
    }
    show(brixbench_report::verdicts::table(&verdicts.comparisons));
    let mut differences = verdicts.comparisons.iter().flat_map(|verdict| &verdict.differences);
    if let Some(barring) = differences.find(|difference| difference.invalidates) {
        remark(format!("\nIf a difference is meant, announce it, as in --differ {}", barring.aspect.escape_debug()));
    }
    Ok(Grade::of_outcome(verdicts.outcome()).exit_code().into())
}

impl Args {
    fn gates(&self) -> Result<Vec<Gate>> {
        let is_gated = |name: &String| self.metric.iter().any(|(metric, _)| metric == name);
        if let Some((name, _)) = self.direction.iter().find(|(name, _)| !is_gated(name)) {
            bail!("--direction names {name}, but no --metric does");
        }
        let threshold = self.threshold.unwrap_or(DEFAULT_THRESHOLD_PCT);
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
