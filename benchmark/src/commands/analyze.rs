//! `brixbench analyze`: results, timeslices and verdicts again, offline.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use brixbench_model::{CaseResult, Criteria, EngineMetrics, Evidence, Limit, Status, Summary, Verdict, display};
use brixbench_stats::assess::{Assessment, ClientResults, assess};
use brixbench_stats::experiment::capacity::CapacitySearch;
use brixbench_stats::experiment::tuning;
use brixbench_stats::verdict::planned;
use brixbench_stats::{AnalyzeOptions, RecordsFormat, export_records, inputs};
use brixbench_store::{RunFolder, files, read_evidence, write_evidence, write_studies};

use super::{remark, show};
use crate::migration;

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
    /// Where to write bench_results.json, the timeslices and a run's comparison.* [default: only print the metrics]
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
    let run = inputs::run_folder(input).map(|folder| RunFolder::open(&folder)).transpose()?;
    // A run may be analysed again into itself, or into an earlier analysis of it.
    let is_own = |out: &&Path| {
        let start = |run: &RunFolder| (run.metadata.run_id.clone(), run.metadata.started_at);
        RunFolder::open(out).is_ok_and(|other| run.as_ref().map(start) == Some(start(&other)))
    };
    args.out.as_deref().filter(|out| !is_own(out)).map_or(Ok(()), files::ensure_is_no_run)?;
    let code = match run {
        Some(run) => args.analyze_run(run)?,
        None => u8::from(args.analyze_input()?),
    };
    match &args.out {
        Some(out) => remark(format!("\nWritten to {}", out.display())),
        None => remark("\nNothing was written; --out DIR gives the files."),
    }
    Ok(code.into())
}

fn judge_again(run: &RunFolder, summary: &Summary) -> Result<Vec<Verdict>> {
    let histories = run.histories()?;
    if run.metadata.comparisons.is_empty() && histories.is_empty() {
        return migration::verdicts_without_plans(run, summary, remark);
    }
    planned::of_run(&run.metadata, summary, &histories)
}

impl Args {
    fn options(&self) -> AnalyzeOptions {
        AnalyzeOptions {
            slice_duration: self.slice_duration,
            goodput: self.goodput.clone(),
            percentiles: self.metric_percentiles.clone(),
        }
    }

    /// A case's folder and its records are assessed with the case's evidence. Any other file stands alone.
    ///
    /// Gives whether the result has failed.
    fn analyze_input(&self) -> Result<bool> {
        let (input, out) = (&self.input, self.out.as_deref());
        let folder = if input.ends_with(files::RECORDS) { input.parent().unwrap_or(input) } else { input };
        if has_results(folder) {
            if let Some((run, mut result)) = inputs::home_of(input)? {
                self.analyze_case(&run, &mut result, out)?;
                return Ok(show_failure(&result));
            }
            let evidence = read_evidence(folder)?.unwrap_or_default();
            let results = ClientResults::read(folder, &self.options(), evidence.criteria.max_error_rate)?;
            return Ok(!self
                .assess(&folder.join(files::RECORDS), results, &evidence, out)?
                .metrics
                .failures()
                .is_empty());
        }
        let file = if input.is_dir() { input.join(files::BENCH_RESULTS) } else { input.clone() };
        let names = [files::SUMMARY_JSON, files::RECORDS, files::BENCH_RESULTS];
        ensure!(!input.is_dir() || file.exists(), "{} holds none of {}", input.display(), names.join(", "));
        let results = ClientResults::Records(brixbench_stats::analyze(&file, &self.options())?.into());
        Ok(!self.assess(&file, results, &Evidence::default(), out)?.metrics.failures().is_empty())
    }

    /// `records` is the file that the results were read from.
    fn assess(
        &self,
        records: &Path,
        results: ClientResults,
        evidence: &Evidence,
        out: Option<&Path>,
    ) -> Result<Assessment> {
        let assessment = assess(&results, evidence);
        if let Some(out) = out {
            let replaces_input =
                out.join(files::BENCH_RESULTS).canonicalize().is_ok_and(|it| records.canonicalize().ok() == Some(it));
            ensure!(!replaces_input, "{} is the input and would be replaced; choose another --out", records.display());
            match self.records.filter(|_| results.analysis().is_some()) {
                Some(Format::Csv) => export_records(records, RecordsFormat::Csv, &out.join("records.csv"))?,
                Some(Format::Jsonl) => export_records(records, RecordsFormat::JsonLines, &out.join("records.jsonl"))?,
                Some(Format::Parquet) => brixbench_stats::export_parquet(records, &out.join("records.parquet"))?,
                None => {}
            }
            results.write(&assessment, out)?;
        }
        show(brixbench_client::summary(&assessment.metrics));
        Ok(assessment)
    }

    /// The output is a run again, so that `plot` and `compare` take it. Gives the exit code.
    fn analyze_run(&self, run: RunFolder) -> Result<u8> {
        let (mut results, mut searches) = (run.summary.results.clone(), BTreeMap::new());
        let (mut analysed, mut code) = (0, 0);
        // A search comes after its steps, from which it is concluded.
        results.sort_by_key(|result| !result.testcase.is_step());
        for position in 0..results.len() {
            let (earlier, [result, ..]) = results.split_at_mut(position) else { break };
            let (key, folder) = (result.testcase.clone(), run.case_dir(&result.testcase));
            show(format!("\n== {}\n", display::one_line(&key.to_string())));
            if has_results(&folder) {
                match self.analyze_case(&run, result, self.out_of(&folder).as_deref()) {
                    Ok(Criteria { search, bounds, .. }) => {
                        searches.extend(search.map(|capacity| (key.case, (capacity, bounds))));
                        analysed += 1;
                    }
                    Err(error) => {
                        remark(format!("error: {error:#}"));
                        code = 2;
                    }
                }
            } else if let Some((capacity, bounds)) =
                searches.get(&key.case).filter(|_| !key.is_step() && result.finished)
            {
                CapacitySearch { case: &key.case, capacity: *capacity, bounds }.conclude(earlier, result);
                if let Some(level) = result.metric(capacity.over.metric()) {
                    show(format!("Its steps give a capacity of {}.\n", capacity.over.show(level)));
                    let file = self.out_of(&folder).map(|out| out.join(files::BENCH_RESULTS));
                    file.map_or(Ok(()), |file| files::write_json(&file, &result.metrics))?;
                }
            } else {
                show("It has no records, so its metrics stay as they are.\n");
            }
            code = code.max((show_failure(result) && !run.metadata.is_of_a_study(&result.testcase)).into());
        }
        let summary = Summary::new(&run.summary.scenario, results, run.summary.generated_at);
        let verdicts = judge_again(&run, &summary)?;
        ensure!(analysed > 0 || !verdicts.is_empty(), "no case of {} could be analysed", run.path.display());
        let studies = tuning::of_run(&run.metadata, &summary)?;
        studies.iter().for_each(|study| show(format!("\n{}: {}\n", study.name, study.headline)));
        if !verdicts.is_empty() {
            show(format!("\n{}", brixbench_report::verdicts::table(&verdicts)));
        }
        if let Some(out) = &self.out {
            brixbench_report::verdicts::write(&verdicts, out)?;
            write_studies(studies, summary.simulated, out)?;
            if let Some(histories) = Some(run.histories()?).filter(|histories| !histories.is_empty()) {
                files::write_json(&RunFolder::histories_file(out), &histories)?;
            }
            files::write_json(&out.join(files::METADATA), &run.metadata)?;
            files::write_json(&out.join(files::SUMMARY_JSON), &summary)?;
            files::write(&out.join(files::SUMMARY_CSV), brixbench_report::summary_csv(&summary))?;
        }
        Ok(code)
    }

    /// Gives what the case was assessed by.
    fn analyze_case(&self, run: &RunFolder, result: &mut CaseResult, out: Option<&Path>) -> Result<Criteria> {
        let (folder, evidence) = (run.case_dir(&result.testcase), run.evidence(result)?);
        let results = ClientResults::read(&folder, &self.options(), evidence.criteria.max_error_rate)?;
        // The samples are read first, since --out may be the run itself.
        let samples: Option<EngineMetrics> = run.time_series(result, files::ENGINE_METRICS)?;
        if let Some(limits) = self.goodput.as_ref().filter(|_| results.analysis().is_some()) {
            result.slo_ms = limits.iter().map(|limit| (limit.metric.to_string(), limit.ms)).collect();
        }
        self.assess(&folder.join(files::RECORDS), results, &evidence, out)?.apply_to(result);
        if let Some(out) = out {
            write_evidence(&evidence, out)?;
            samples.map_or(Ok(()), |samples| files::write_json(&out.join(files::ENGINE_METRICS), &samples))?;
        }
        Ok(evidence.criteria)
    }

    fn out_of(&self, case_folder: &Path) -> Option<PathBuf> {
        Some(self.out.as_ref()?.join(case_folder.file_name()?))
    }
}

/// Gives whether the result has failed.
fn show_failure(result: &CaseResult) -> bool {
    let has_failed = result.status == Status::Failed;
    if has_failed {
        show(format!("FAILED: {}\n", display::one_line(result.error.as_deref().unwrap_or_default())));
    }
    has_failed
}

fn has_results(case_folder: &Path) -> bool {
    [files::RECORDS, files::VLLM_RESULTS].iter().any(|name| case_folder.join(name).is_file())
}
