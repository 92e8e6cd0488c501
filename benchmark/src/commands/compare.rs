//! `brixbench compare`: a verdict on stored runs or result files.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use brixbench_model::{DEFAULT_HISTORY, Grade, LEAST_HISTORY, NOISE_PCT, Outcome};
use brixbench_stats::verdict::stored::{self, CompareRequest};
use brixbench_stats::verdict::stored_history;

use super::gates::GateArgs;
use super::{remark, show};
use crate::published::{Copies, block_on};
use crate::suite::accepted;

const EXAMPLES: &str = "\
Examples:
  brixbench compare --history testdata/logs --candidate testdata/logs/TONIGHT
  brixbench compare --baseline testdata/logs/BEFORE --candidate testdata/logs/AFTER
  brixbench compare --baseline a1.json a2.json a3.json --candidate b1.json b2.json b3.json
  brixbench compare --baseline RUN/ucx --candidate RUN/nixl --metric p99_ttft_ms=10 --out verdict

Cases of runs match by name and results by load, and repeats pair in order. One pair cannot show the
noise, so without --history or --noise it finds only a gross regression, and is otherwise inconclusive.
Exit codes: 0 pass, 1 regression, 2 invalid or bad input, 3 inconclusive.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Runs, published runs (tos://BUCKET/PREFIX/runs/RUN), folders of cases, or results of `brixbench load`,
    /// vLLM, SGLang, AIPerf or guidellm
    #[arg(long, required_unless_present = "history", num_args = 1.., value_name = "PATH")]
    baseline: Vec<PathBuf>,
    /// The same, in the order in which they pair with the baseline's
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    candidate: Vec<PathBuf>,
    /// Earlier runs or result files; or a folder of runs, or a store (s3://BUCKET/PREFIX). The candidate
    /// is judged against them. With --baseline, they only show how noisy a run is, so that fewer pairs decide
    #[arg(long, num_args = 1.., value_name = "PATH")]
    history: Vec<PathBuf>,
    /// How many of the latest earlier runs give the usual level and the noise
    #[arg(long, requires = "history", value_name = "COUNT", default_value_t = DEFAULT_HISTORY as u32,
        value_parser = clap::value_parser!(u32).range(LEAST_HISTORY as i64..))]
    runs: u32,
    /// Take the level from this earlier run, or this commit, on as normal; this ends a regression
    #[arg(long, requires = "history", conflicts_with = "baseline", value_name = "RUN")]
    accept: Option<String>,
    /// Compare only these cases of the runs, or these loads of the results, such as request-rate=8
    #[arg(long, num_args = 1.., value_name = "NAME")]
    case: Vec<String>,
    #[command(flatten)]
    gates: GateArgs,
    /// By how many percent the medians of one run vary, if you know; tails are taken to vary twice as much
    #[arg(long, requires = "baseline", value_name = "PERCENT", value_parser = noise)]
    noise: Option<f64>,
    /// What baseline and candidate are meant to differ in: workload, hardware, lengths, client, or single options such as request-rate.
    /// Earlier runs may also differ in target, scenario or branch
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "ASPECT")]
    differ: Vec<String>,
    /// Where to write comparison.json, comparison.csv and comparison.md
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn noise(text: &str) -> Result<f64, String> {
    let percent = super::gates::percent(text).ok().filter(|percent| NOISE_PCT.contains(percent));
    percent.ok_or_else(|| "expected a percentage from 0 to 100".into())
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.out.as_deref().map_or(Ok(()), brixbench_store::files::ensure_is_no_run)?;
    let mut copies = Copies::default();
    copies.of_runs(&mut args.baseline)?;
    copies.of_runs(&mut args.candidate)?;
    copies.of_history(&mut args.history, None)?;
    let request = CompareRequest {
        baseline: args.baseline,
        candidate: args.candidate,
        history: args.history,
        window: args.runs as usize,
        accept: args.accept.map(|name| block_on(async { Ok(accepted(&name, Path::new(".")).await) })).transpose()?,
        noise_pct: args.noise,
        cases: args.case,
        gates: args.gates.named()?,
        threshold_pct: args.gates.threshold,
        announced: args.differ,
    };
    let verdicts =
        if request.baseline.is_empty() { stored_history::compare(&request)? } else { stored::compare(&request)? };
    if let Some(out) = &args.out {
        brixbench_report::verdicts::write(&verdicts.comparisons, out)?;
    }
    show(brixbench_report::verdicts::table(&verdicts.comparisons));
    let mut differences = verdicts.comparisons.iter().flat_map(|verdict| &verdict.differences);
    if let Some(barring) = differences.find(|difference| difference.invalidates) {
        remark(format!("\nIf a difference is meant, announce it, as in --differ {}", barring.aspect.escape_debug()));
    }
    if request.baseline.len() > 1 && request.candidate.len() == 1 && verdicts.outcome == Outcome::Invalid {
        remark("\nTo judge one run against several earlier ones, give those to --history in place of --baseline");
    }
    Ok(Grade::of_outcome(verdicts.outcome).exit_code().into())
}
