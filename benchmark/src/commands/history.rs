//! `brixbench history`: the steps in the metrics of many runs.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use brixbench_stats::history;

use super::gates::GateArgs;
use super::show;
use crate::published::Copies;

const EXAMPLES: &str = "\
Examples:
  brixbench history testdata/logs/*-nightly --out history
  brixbench history s3://results/benchmarks/brixbench-results --metric p99_ttft_ms --out history
  brixbench history monday.json tuesday.json wednesday.json thursday.json friday.json

It lists every step or drift of 1% or more that noise cannot explain; the threshold only says which of them the page shows in red.
It exits with 0 whatever it finds. To fail a build, use `brixbench compare --history`.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Runs or result files, oldest first where they have no dates; or a folder of runs, or a store (s3://BUCKET/PREFIX)
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Follow only these cases
    #[arg(long, num_args = 1.., value_name = "NAME")]
    case: Vec<String>,
    #[command(flatten)]
    gates: GateArgs,
    /// What runs may differ in and still share a line: target, scenario, branch, workload, hardware, lengths or client
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "ASPECT")]
    differ: Vec<String>,
    /// Where to write history.json and history.html [default: only print the steps]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let (mut copies, gates) = (Copies::default(), args.gates.named()?);
    copies.of_history(&mut args.runs, None)?;
    let history = history::read(&args.runs)?;
    let count = history.runs.len();
    ensure!(count > 1, "a history needs at least 2 runs, and these are {count}");
    let search = history::Search {
        cases: &args.case,
        gates: &gates,
        threshold_pct: args.gates.threshold_pct(),
        announced: &args.differ,
    };
    let findings = search.run(&history)?;
    show(brixbench_report::history::text(&findings));
    if let Some(out) = &args.out {
        show(format!("Page: {}\n", brixbench_report::history::write(&findings, out)?.display()));
    }
    // Freeing thousands of results one by one would take a good part of the time.
    std::mem::forget(history);
    Ok(ExitCode::SUCCESS)
}
