//! `brixbench compare-backends`: the gate between TensorRT-LLM's KV-transfer backends.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use brixbench_model::{DEFAULT_THRESHOLD_PCT, Direction, Grade};
use brixbench_report::backends;
use brixbench_stats::backends::{BackendComparison, BackendOptions};
use regex::Regex;

use super::gates::{direction, percent};
use super::{remark, show};

const EXAMPLES: &str = "\
Examples:
  brixbench compare-backends --csv-path perf_script_test_results.csv
  brixbench compare-backends --csv-path results.csv --threshold 10 --output pairs.csv --html pairs.html
  brixbench compare-backends --csv-path results.csv --name-filter wideep_perf_ --strict

Exit codes: 0 no pair failed, 1 a pair failed, 2 bad input, rows of both backends without a pair, or
something left uncompared under --strict.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Results with the columns test_name, network_name, metric_type and perf_metric
    #[arg(long, value_name = "FILE")]
    csv_path: PathBuf,
    /// How much worse the default backend may be
    #[arg(long, default_value_t = DEFAULT_THRESHOLD_PCT, value_name = "PERCENT", value_parser = percent)]
    threshold: f64,
    /// The backend under test, which DEFAULT in a name stands for
    #[arg(long, default_value = "NIXL", value_name = "NAME")]
    default_backend: String,
    /// The backend to compare it with
    #[arg(long, default_value = "UCX", value_name = "NAME")]
    baseline_backend: String,
    /// Read only the rows whose test_name contains this
    #[arg(long, default_value = "disagg_perf_", value_name = "TEXT")]
    name_filter: String,
    /// Its first group is the backend within a test_name
    #[arg(long, default_value = "(?i)(?:ccb-|ccbackend:)([a-z0-9]+)", value_name = "REGEX")]
    backend_pattern: Regex,
    /// Which way is better, for a metric_type whose name does not tell
    #[arg(long, value_name = "NAME=lower|higher", value_parser = direction)]
    direction: Vec<(String, Direction)>,
    /// Write the pairs as CSV, instead of printing a table
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the pairs as a page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Treat a missing CSV file as one without rows
    #[arg(long)]
    allow_missing: bool,
    /// Exit 2 when there is no pair, or a case lacks one of the two backends
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let options = BackendOptions {
        threshold_pct: args.threshold,
        default_backend: args.default_backend,
        baseline_backend: args.baseline_backend,
        name_filter: args.name_filter,
        backend_pattern: args.backend_pattern,
        directions: args.direction,
    };
    let input = args.csv_path.canonicalize().ok();
    for output in [&args.output, &args.html].into_iter().flatten() {
        let replaces_input = input.is_some() && output.canonicalize().ok() == input;
        anyhow::ensure!(!replaces_input, "{} is the input and would be replaced", output.display());
    }
    let comparison = if args.allow_missing && !args.csv_path.try_exists()? {
        let notices = vec![format!("{} does not exist, so nothing was compared", args.csv_path.display())];
        BackendComparison { notices, ..BackendComparison::new(&options)? }
    } else {
        BackendComparison::read(&args.csv_path, &options)?
    };

    match &args.output {
        Some(path) => backends::write_csv(&comparison, path)?,
        None if comparison.pairs.is_empty() => {}
        None => show(format!("{}\n", backends::table(&comparison))),
    }
    if let Some(path) = &args.html {
        brixbench_store::files::write(path, backends::page(&comparison)?)?;
    }
    show(backends::summary(&comparison));

    let grade = if comparison.failed() > 0 {
        Grade::Regression
    } else if comparison.is_unpaired {
        let BackendComparison { default_backend, baseline_backend, .. } = &comparison;
        remark(format!(
            "error: {} has rows of both {default_backend} and {baseline_backend}, but no two of them pair; \
             check --name-filter and --backend-pattern against its test names",
            args.csv_path.display()
        ));
        Grade::Invalid
    } else if args.strict && (comparison.pairs.is_empty() || !comparison.skipped.is_empty()) {
        remark("error: --strict wants at least one pair, and both backends for every case");
        Grade::Invalid
    } else {
        Grade::Passed
    };
    Ok(grade.exit_code().into())
}
