//! `brixbench analyze`: results, timeslices and verdicts again, offline.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use brixbench_model::{CaseResult, Limit, Metric, Metrics, Status, Summary, Verdict, display, joined};
use brixbench_stats::verdict::planned;
use brixbench_stats::{Analysis, AnalyzeOptions, RecordsFormat};
use brixbench_store::{RunFolder, files};

use super::{remark, show};

const EXAMPLES: &str = "\
Examples:
  brixbench analyze testdata/logs/RUN --slice-duration 10 --out again
  brixbench analyze records.arrow --records csv --out again
  brixbench analyze vllm-detailed.json --goodput ttft:600 tpot:80 --out again

A setting that is not given stays as it was in the run. The exit code is 1 when a case failed or its result is
invalid, as that of a partial run is; the files are written all the same.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// A run, a case's folder, a records.arrow, or a result file of `vllm bench serve --save-detailed`
    input: PathBuf,
    /// Where to write bench_results.json, the timeslices and a run's comparison.* [default: only print the figures]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The length of a timeslice
    #[arg(long, value_name = "SECONDS")]
    slice_duration: Option<f64>,
    /// Limits in milliseconds that a good request meets, such as ttft:500 tpot:50
    #[arg(long, num_args = 1.., value_name = "METRIC:MS")]
    goodput: Option<Vec<Limit>>,
    /// The percentiles to report, such as 50,99,99.9
    #[arg(long, value_delimiter = ',', value_name = "PERCENTS")]
    metric_percentiles: Option<Vec<f64>>,
    /// Also write every record, as records.csv, records.jsonl or records.parquet
    #[arg(long, value_enum, value_name = "FORMAT", requires = "out")]
    records: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
    Parquet,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.slice_duration.map_or(Ok(()), brixbench_stats::check_slice_duration)?;
    let input = &args.input;
    let code = if input.join(files::SUMMARY_JSON).exists() {
        args.analyze_run(RunFolder::open(input)?)?
    } else {
        let file = if input.is_dir() { file_of_case(input)? } else { input.clone() };
        u8::from(!args.analyze(&file, args.out.as_deref(), &Metrics::default())?.findings.invalid.is_empty())
    };
    match &args.out {
        Some(out) => remark(format!("\nWritten to {}", out.display())),
        None => remark("\nNothing was written; --out DIR gives the files."),
    }
    Ok(code.into())
}

fn file_of_case(dir: &Path) -> Result<PathBuf> {
    let [records, results] = [files::RECORDS, files::BENCH_RESULTS];
    match [records, results].map(|name| dir.join(name)).into_iter().find(|file| file.exists()) {
        Some(file) => Ok(file),
        None => bail!("{} holds none of {}, {records} and {results}", dir.display(), files::SUMMARY_JSON),
    }
}

/// The first release stored no plans. Its verdicts stand while all that they rest on is unchanged.
fn judge_again(run: &RunFolder, summary: &Summary) -> Result<Vec<Verdict>> {
    let histories = run.histories()?;
    if !run.metadata.comparisons.is_empty() || !histories.is_empty() {
        return planned::of_run(&run.metadata, summary, &histories);
    }
    let mut verdicts = run.verdicts()?;
    let is_outdated = |verdict: &mut Verdict| {
        let is_arm = |result: &CaseResult| [&verdict.baseline, &verdict.candidate].contains(&&result.testcase.case);
        let basis = |result: &CaseResult| {
            (result.status, verdict.metrics.iter().map(|gate| result.metrics.named(&gate.metric)).collect::<Vec<_>>())
        };
        let is_changed = |then: &CaseResult| summary.result(&then.testcase).map(basis) != Some(basis(then));
        run.summary.results.iter().any(|then| is_arm(then) && is_changed(then))
    };
    for Verdict { name, candidate, .. } in verdicts.extract_if(.., is_outdated) {
        remark(format!(
            "warning: {name} has no verdict on {candidate}: its figures changed, and the run stores no plan"
        ));
    }
    Ok(verdicts)
}

impl Args {
    /// Of `earlier`, it keeps what records cannot give, such as the engines' figures.
    fn analyze(&self, input: &Path, out: Option<&Path>, earlier: &Metrics) -> Result<Analysis> {
        let options = AnalyzeOptions {
            slice_duration: self.slice_duration,
            goodput: self.goodput.clone(),
            percentiles: self.metric_percentiles.clone(),
        };
        let mut analysis = brixbench_stats::analyze(input, &options)?;
        let observed = earlier.iter().filter(|(key, _)| key.parse().is_ok_and(Metric::is_observed));
        analysis.metrics.extend(observed.map(|(key, value)| (key.clone(), value.clone())));
        if let Some(out) = out {
            let replaces_input = out.join(files::BENCH_RESULTS).canonicalize().ok() == Some(input.canonicalize()?);
            ensure!(!replaces_input, "{} is the input and would be replaced; choose another --out", input.display());
            analysis.write(out)?;
            match self.records {
                Some(Format::Csv) => {
                    brixbench_stats::export_records(input, RecordsFormat::Csv, &out.join("records.csv"))?
                }
                Some(Format::Jsonl) => {
                    brixbench_stats::export_records(input, RecordsFormat::JsonLines, &out.join("records.jsonl"))?;
                }
                Some(Format::Parquet) => brixbench_stats::export_parquet(input, &out.join("records.parquet"))?,
                None => {}
            }
        }
        show(brixbench_client::summary(&analysis));
        Ok(analysis)
    }

    /// The output is a run again, so that `plot` and `compare` take it. Gives the exit code.
    fn analyze_run(&self, run: RunFolder) -> Result<u8> {
        let mut results = run.summary.results.clone();
        let (mut analysed, mut code) = (0, 0);
        for result in &mut results {
            show(format!("\n== {}\n", display::one_line(&result.testcase.to_string())));
            match self.analyze_case(&run.case_dir(&result.testcase), result) {
                Ok(true) => analysed += 1,
                Ok(false) => show("It has no records, so its figures stay as they are.\n"),
                Err(error) => {
                    remark(format!("error: {error:#}"));
                    code = 2;
                }
            }
            if result.status == Status::Failed {
                show(format!("FAILED: {}\n", display::one_line(result.error.as_deref().unwrap_or_default())));
                code = code.max(1);
            }
        }
        let summary = Summary::new(&run.summary.scenario, results, run.summary.generated_at);
        let verdicts = judge_again(&run, &summary)?;
        ensure!(analysed > 0 || !verdicts.is_empty(), "no case of {} could be analysed", run.path.display());
        if !verdicts.is_empty() {
            show(format!("\n{}", brixbench_report::verdicts::table(&verdicts)));
        }
        if let Some(out) = &self.out {
            brixbench_report::verdicts::write(&verdicts, out)?;
            if let Some(histories) = Some(run.histories()?).filter(|histories| !histories.is_empty()) {
                files::write_json(&RunFolder::histories_file(out), &histories)?;
            }
            files::write_json(&out.join(files::METADATA), &run.metadata)?;
            files::write_json(&out.join(files::SUMMARY_JSON), &summary)?;
            files::write(&out.join(files::SUMMARY_CSV), brixbench_report::summary_csv(&summary))?;
        }
        Ok(code)
    }

    /// False where the case left no records.
    fn analyze_case(&self, dir: &Path, result: &mut CaseResult) -> Result<bool> {
        if !dir.join(files::RECORDS).exists() {
            return Ok(false);
        }
        let out = self.out.as_ref().map(|out| out.join(dir.file_name().unwrap_or_default()));
        let analysis = self.analyze(&dir.join(files::RECORDS), out.as_deref(), &result.metrics)?;
        if let (Some(out), Ok(samples)) = (out, std::fs::read(dir.join(files::ENGINE_METRICS))) {
            files::write(&out.join(files::ENGINE_METRICS), samples)?;
        }
        // The harness weighed the reasons that it knew, and it knew of failures that records do not show.
        let is_news = result.metrics.invalid_reasons() != analysis.metrics.invalid_reasons();
        if is_news && result.status == Status::Passed && !analysis.findings.invalid.is_empty() {
            (result.status, result.error) = (Status::Failed, Some(joined(&analysis.findings.invalid, "; ")));
        }
        result.slo_ms =
            analysis.header.options.goodput.iter().map(|limit| (limit.metric.to_string(), limit.ms)).collect();
        result.metrics.extend(analysis.metrics.0);
        Ok(true)
    }
}
