//! Everything that is drawn of one run, read from its folder, from a lone `summary.csv` or from result files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{
    CaseResult, EngineMetrics, Grade, Latency, Metadata, Metric, Replicas, RunKey, Statistic, Study, Summary,
    Telemetry, Verdict, display, grades,
};
use brixbench_stats::timeslices::Timeslices;
use brixbench_stats::{AnalyzeOptions, inputs};
use brixbench_store::{RunFolder, files};

use crate::chart::Style;
use crate::span::Span;
use crate::{format, summary_csv};

#[derive(Default)]
pub struct Run {
    pub folder: PathBuf,
    /// `None` for a lone `summary.csv` and for result files.
    pub metadata: Option<Metadata>,
    pub summary: Summary,
    pub verdicts: Vec<Verdict>,
    /// In the scenario's order, each followed by its repeats.
    pub cases: Vec<Case>,
    /// Of the capacity searches.
    pub steps: Vec<Case>,
    pub studies: Vec<Study>,
    /// The trials of the studies, and the steps of their confirmations.
    pub trials: Vec<CaseResult>,
    /// A process is still adding to it.
    pub is_running: bool,
    /// Files that exist and could not be read. The rest is drawn without them.
    pub unreadable: Vec<String>,
}

pub struct Case {
    pub result: CaseResult,
    /// Its name, marked where the run has both simulated and real cases.
    pub label: String,
    /// Shared with its repeats and its steps.
    pub style: Style,
    /// It is being deployed or measured at this moment.
    pub is_running: bool,
    pub timeslices: Option<Timeslices>,
    pub engine_metrics: Option<EngineMetrics>,
    pub replicas: Option<Replicas>,
    pub hardware: Option<Telemetry>,
}

impl Run {
    /// Reads a run's folder, a file that stands for it, or a `summary.csv`; without the cases' own files.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        ensure!(path.exists(), "{name} does not exist; name a run's folder, a summary.csv or a result file");
        if let Some(folder) = inputs::run_folder(path) {
            return Self::from_folder(&folder);
        }
        if path.is_dir() {
            let csv = path.join(files::SUMMARY_CSV);
            ensure!(csv.exists(), "{name} is not a run: it has no summary.json or summary.csv");
            return Self::open(&csv);
        }

        // An unedited summary.csv stands for its run, whose fuller report it must not replace.
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let table = summary_csv::read(path)?;
        let whole = Self::from_folder(folder).ok().filter(|run| summary_csv::agrees(&table, &run.summary));
        Ok(whole.unwrap_or_else(|| Self::new(folder, None, table)))
    }

    /// Reads result files as the cases of one run. Its folder is a new one, so that no run's own report is replaced.
    pub fn of_results(inputs: &[PathBuf]) -> Result<Self> {
        let first = inputs.first().context("there is no result file to draw")?;
        let folder = if first.is_dir() {
            first.join("report")
        } else {
            first.with_file_name(format!("{}-report", first.file_stem().unwrap_or_default().to_string_lossy()))
        };
        Ok(Self::new(&folder, None, brixbench_stats::imported::summary(inputs)?))
    }

    fn from_folder(path: &Path) -> Result<Self> {
        let run = RunFolder::open(path)?;
        let verdicts = run.verdicts()?;
        let (is_running, studies) = (run.is_running(), run.studies()?);
        let mut run = Self { verdicts, is_running, studies, ..Self::new(path, Some(run.metadata), run.summary) };
        for case in run.cases.iter_mut().chain(&mut run.steps) {
            case.is_running = is_running && case.result.finished_at.is_none();
        }
        Ok(run)
    }

    pub fn new(folder: &Path, metadata: Option<Metadata>, summary: Summary) -> Self {
        let is_mixed = summary.results.iter().any(|result| !result.simulated);
        let (mut names, mut cases, mut steps) = (Vec::new(), Vec::new(), Vec::new());
        let is_trial = |result: &&CaseResult| {
            let mut studies = metadata.iter().flat_map(|metadata| &metadata.studies);
            result.testcase.is_trial()
                || studies.any(|it| it.capacity.is_some() && it.point_of(&result.testcase).is_some())
        };
        let (trials, results): (Vec<_>, Vec<_>) = in_order(&summary, metadata.as_ref()).into_iter().partition(is_trial);
        let trials = trials.into_iter().cloned().collect();
        for result in results {
            if names.last() != Some(&&result.testcase.case) {
                names.push(&result.testcase.case);
            }
            let has_search = || summary.result(&RunKey::nth(&result.testcase.case, 1)).is_some();
            if result.testcase.is_step() && has_search() { &mut steps } else { &mut cases }.push(Case {
                result: result.clone(),
                label: format!("{}{}", result.testcase, if is_mixed && result.simulated { " (simulated)" } else { "" }),
                style: Style::nth(names.len() - 1),
                is_running: false,
                timeslices: None,
                engine_metrics: None,
                replicas: None,
                hardware: None,
            });
        }
        Self { folder: folder.into(), metadata, summary, cases, steps, trials, ..Self::default() }
    }

    pub fn read_case_files(&mut self) {
        let stored = |metadata| RunFolder { path: self.folder.clone(), metadata, summary: Summary::default() };
        let stored = self.metadata.clone().map(stored);
        for case in &mut self.cases {
            let records = match &stored {
                Some(run) => {
                    // A search stands for its best step, and for its latest while it runs.
                    let of_search =
                        self.steps.iter().filter(|step| step.result.testcase.case == case.result.testcase.case);
                    let mut fitting = of_search.filter(|step| step.result.result_path == case.result.result_path);
                    let (result, unreadable) =
                        (fitting.next_back().map_or(&case.result, |step| &step.result), &mut self.unreadable);
                    case.timeslices = readable(run.time_series(result, files::TIMESLICES_JSON), unreadable);
                    case.engine_metrics = readable(run.time_series(result, files::ENGINE_METRICS), unreadable);
                    case.replicas = readable(run.time_series(result, files::REPLICAS), unreadable);
                    case.hardware = readable(run.time_series(result, files::HARDWARE), unreadable);
                    case.is_running.then(|| run.case_dir(&result.testcase).join(files::RECORDS))
                }
                None => case.result.result_path.as_ref().map(|result| result.with_extension(files::RECORDS)),
            };
            // A running client may not have written its first record yet.
            if let Some(Err(error)) = records.filter(|file| file.exists()).map(|file| case.read_records(&file))
                && !case.is_running
            {
                self.unreadable.push(format!("{error:#}"));
            }
        }
    }

    pub fn arms(&self) -> Vec<Arm<'_>> {
        Arm::group(&self.cases)
    }

    pub fn cases_and_steps(&self) -> impl Iterator<Item = &Case> {
        self.cases.iter().chain(&self.steps)
    }

    /// The percentiles above the median that some case reports for `latency`, in rising order.
    pub fn tail_percentiles(&self, latency: Latency) -> Vec<f64> {
        let metrics = self.cases_and_steps().flat_map(|case| case.result.metrics.all());
        let tail = metrics.filter_map(|(metric, _)| match metric {
            Metric::Latency(Statistic::Percentile(percent), name) if name == latency && percent > 50.0 => Some(percent),
            _ => None,
        });
        let mut percents: Vec<_> = tail.collect();
        percents.sort_by(f64::total_cmp);
        percents.dedup();
        percents
    }

    /// The runs of a study are no tests, so their failures are not the run's.
    pub fn tests(&self) -> impl Iterator<Item = &Case> {
        self.cases_and_steps()
            .filter(|case| !self.metadata.as_ref().is_some_and(|it| it.is_of_a_study(&case.result.testcase)))
    }

    pub fn has_repeats(&self) -> bool {
        self.cases.iter().any(|case| case.result.testcase.is_repeat())
    }

    pub fn name(&self) -> &str {
        if self.summary.scenario.is_empty() { files::SUMMARY_CSV } else { &self.summary.scenario }
    }

    pub fn case(&self, name: &str) -> Option<&Case> {
        self.cases.iter().find(|case| case.result.testcase == RunKey::nth(name, 1))
    }

    /// A comparison of several candidates has a verdict for each, under one name.
    pub fn title(&self, verdict: &Verdict) -> String {
        match self.verdicts.iter().filter(|other| other.name == verdict.name).count() {
            1 => verdict.name.clone(),
            _ => format!("{}/{}", verdict.name, verdict.candidate),
        }
    }

    /// For a chart's row about a verdict, which it names where there are several.
    pub fn row_label(&self, verdict: &Verdict, subject: &str) -> String {
        let is_unique = self.verdicts.iter().filter(|other| other.candidate == verdict.candidate).count() == 1;
        match (self.verdicts.len(), is_unique) {
            (1, _) => display::capitalized(subject),
            (_, true) => format!("{}: {subject}", verdict.candidate),
            (_, false) => format!("{}: {subject}", self.title(verdict)),
        }
    }

    /// The warning that every chart and page of a simulated run carries.
    pub fn simulation_notice(&self) -> Option<String> {
        let speedups = self.cases.iter().filter_map(|case| Some(case.result.simulation?.speedup));
        self.summary.simulated.then(|| match speedups.fold(1.0, f64::max) {
            1.0 => "SIMULATED".into(),
            _ => "SIMULATED, in the model's time".into(),
        })
    }

    /// `None` where it has no test at all.
    pub fn grade(&self) -> Option<Grade> {
        self.grades().into_iter().map(|(_, grade)| grade).max()
    }

    /// Tests that the run set out to do and has no result for, as after Ctrl-C.
    pub fn unfinished_tests(&self) -> Vec<&str> {
        self.grades().into_iter().filter(|(_, grade)| *grade == Grade::Unfinished).map(|(name, _)| name).collect()
    }

    fn grades(&self) -> Vec<(&str, Grade)> {
        grades(self.metadata.as_ref(), &self.summary, &self.verdicts)
    }
}

impl Case {
    pub fn has_failed(&self) -> bool {
        self.result.has_failed() && !self.is_running
    }

    /// A metric, unless it is one of the zeros that `vllm bench serve` writes when it has no samples.
    pub fn metric(&self, key: Metric) -> Option<f64> {
        let is_count = matches!(key, Metric::Completed | Metric::Failed);
        self.result.metric(key).filter(|_| is_count || !self.result.nothing_succeeded())
    }

    pub fn failure_reason(&self) -> &str {
        let fallback = if self.result.nothing_succeeded() { "no request succeeded" } else { "no cause was recorded" };
        self.result.error.as_deref().unwrap_or(fallback)
    }

    /// For a case that has records and no timeslices. One that is running gets its metrics so far.
    fn read_records(&mut self, records: &Path) -> Result<()> {
        let analysis = brixbench_stats::analyze(records, &AnalyzeOptions::default())?;
        // Several loads may have used one name for their records.
        let is_its_own = analysis.metrics.settings.get("date") == self.result.metrics.settings.get("date");
        if self.is_running {
            self.result.metrics = analysis.metrics;
        }
        if self.is_running || is_its_own {
            self.timeslices = Some(analysis.timeslices);
        }
        Ok(())
    }
}

/// An arm is a case with its repeats, which tables and charts show as one row.
pub struct Arm<'a> {
    pub first: &'a Case,
    /// The first run is among them.
    pub runs: Vec<&'a Case>,
}

impl<'a> Arm<'a> {
    /// Repeats follow their first run in `cases`.
    pub fn group(cases: &'a [Case]) -> Vec<Self> {
        let together = cases.chunk_by(|a, b| a.result.testcase.original() == b.result.testcase.original());
        together.map(|runs| Self { first: &runs[0], runs: runs.iter().collect() }).collect()
    }

    pub fn failures(&self) -> usize {
        self.runs.iter().filter(|run| run.has_failed()).count()
    }

    /// The runs whose metrics count: a failed one only where there is no other.
    pub fn counted(&self) -> impl Iterator<Item = &'a Case> {
        let has_sound = self.failures() < self.runs.len();
        self.runs.iter().copied().filter(move |run| !(has_sound && run.has_failed()))
    }

    pub fn metric(&self, metric: Metric) -> Option<f64> {
        Some(self.span(|run| run.metric(metric))?.average)
    }

    pub fn span(&self, value: impl Fn(&Case) -> Option<f64>) -> Option<Span> {
        Span::of(self.counted().filter_map(value))
    }
}

/// The run under `log_dir` that started last. Names do not tell: the Go brixbench writes them in local time.
pub fn newest_run(log_dir: &Path) -> Result<PathBuf> {
    let folders = std::fs::read_dir(log_dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let runs = folders.filter(|folder| folder.join(files::SUMMARY_JSON).exists()).filter_map(|folder| {
        let metadata: Metadata = files::read_json(&folder.join(files::METADATA)).ok()?;
        Some((metadata.started_at, metadata.generated_at, folder))
    });
    runs.max().map(|(.., folder)| folder).with_context(|| {
        format!("there is no run in {} yet; make one with `cargo test` or `brixbench run`", log_dir.display())
    })
}

/// By the order of the run's tests, or else by name, with `r8` before `r16`.
fn in_order<'a>(summary: &'a Summary, metadata: Option<&Metadata>) -> Vec<&'a CaseResult> {
    let tests = metadata.map_or(&[][..], |metadata| &metadata.selected);
    let mut results: Vec<_> = summary.results.iter().collect();
    results.sort_by_cached_key(|CaseResult { testcase: key, .. }| {
        let test = format!("{}/{}", summary.scenario, key.case);
        let position = tests.iter().position(|it| *it == test).unwrap_or(tests.len());
        (position, format::natural_key(&key.case), key.is_step(), key.number(), key.load())
    });
    results
}

/// The report goes on past a file that cannot be read, and names it.
fn readable<T>(file: Result<Option<T>>, unreadable: &mut Vec<String>) -> Option<T> {
    file.map_err(|error| unreadable.push(format!("{error:#}"))).ok()?
}
