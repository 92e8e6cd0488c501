//! `brixbench plot`

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use brixbench_store::files;

use super::show;

const EXAMPLES: &str = "\
Examples:
  brixbench plot                                 the newest run
  brixbench plot old/summary.csv --out redrawn   a lone table, also one of the Go brixbench
  brixbench plot testdata/logs/*-nightly         a trend over several runs
  brixbench plot old.jsonl new.jsonl             result files, with a case for each load";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run folders, summary.csv files, or results of `brixbench load`, vLLM, SGLang, AIPerf or guidellm
    /// [default: the newest run under BENCHMARK_LOG_DIR or testdata/logs]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Where to write [default: the run's folder, `trend` beside the newest of several, or NAME-report
    /// beside a result file]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(Args { mut runs, out }: Args) -> Result<ExitCode> {
    if runs.is_empty() {
        runs.push(brixbench_report::newest_run(&log_dir())?);
    }
    let report = brixbench_report::plot(&runs, out.as_deref())?;
    let figures = report.with_file_name(files::FIGURES);
    if figures.exists() {
        show(format!("Charts: {}\n", figures.display()));
    }
    show(format!("Report:  {}\n", report.display()));
    Ok(ExitCode::SUCCESS)
}

fn log_dir() -> PathBuf {
    let log_dir = env::var_os("BENCHMARK_LOG_DIR").filter(|dir| !dir.is_empty()).unwrap_or("testdata/logs".into());
    Path::new(&env::var_os("BRIXBENCH_WORKSPACE_ROOT").unwrap_or_default()).join(log_dir)
}
