//! Everything that is drawn of one run, read from its folder, from a lone `summary.csv` or from result files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{CaseResult, EngineMetrics, Grade, Metadata, Metric, Replicas, RunKey, Summary, Verdict, grades};
use brixbench_stats::timeslices::Timeslices;
use brixbench_store::{RunFolder, files};
use serde::de::DeserializeOwned;

use crate::chart::Style;
use crate::{cases, summary_csv};

pub struct Run {
    pub folder: PathBuf,
    /// `None` for a lone `summary.csv` and for result files.
    pub metadata: Option<Metadata>,
    pub summary: Summary,
    pub verdicts: Vec<Verdict>,
    /// In natural order.
    pub cases: Vec<Case>,
    /// Files that exist and could not be read. The rest is drawn without them.
    pub unreadable: Vec<String>,
}

pub struct Case {
    pub result: CaseResult,
    /// Its name, marked where the run has both simulated and real cases.
    pub label: String,
    /// Shared with its repeats.
    pub style: Style,
    pub timeslices: Option<Timeslices>,
    pub engine_metrics: Option<EngineMetrics>,
    pub replicas: Option<Replicas>,
}

impl Run {
    /// Reads a run's folder, a file that stands for it, or a `summary.csv`; without the cases' own files.
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(
            path.exists(),
            "{} does not exist; name a run's folder, a summary.csv or a result file",
            path.display()
        );
        if path.is_dir() {
            let csv = path.join(files::SUMMARY_CSV);
            if path.join(files::SUMMARY_JSON).exists() {
                return Self::from_folder(path);
            }
            ensure!(csv.exists(), "{} is not a run: it has no summary.json or summary.csv", path.display());
            return Self::open(&csv);
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        if path.ends_with(files::SUMMARY_JSON) {
            return Self::from_folder(folder);
        }
        // An unedited summary.csv stands for its run, whose fuller report it must not replace.
        let is_its_csv = |run: &Self| std::fs::read(path).ok() == Some(summary_csv(&run.summary).into_bytes());
        match Self::from_folder(folder).ok().filter(is_its_csv) {
            Some(run) => Ok(run),
            None => Ok(Self::new(folder, None, summary_csv::read(path)?, Vec::new())),
        }
    }

    /// Reads result files as the cases of one run. Its folder is a new one, so that no run's own report is replaced.
    pub fn of_results(inputs: &[PathBuf]) -> Result<Self> {
        let first = inputs.first().context("there is no result file to draw")?;
        let folder = if first.is_dir() {
            first.join("report")
        } else {
            first.with_file_name(format!("{}-report", first.file_stem().unwrap_or_default().to_string_lossy()))
        };
        Ok(Self::new(&folder, None, brixbench_stats::imported::summary(inputs)?, Vec::new()))
    }

    fn from_folder(path: &Path) -> Result<Self> {
        let run = RunFolder::open(path)?;
        let verdicts = run.verdicts()?;
        Ok(Self::new(path, Some(run.metadata), run.summary, verdicts))
    }

    fn new(folder: &Path, metadata: Option<Metadata>, summary: Summary, verdicts: Vec<Verdict>) -> Self {
        let is_mixed = summary.results.iter().any(|result| !result.simulated);
        let mut originals = Vec::new();
        let mut cases = Vec::new();
        for result in cases::in_natural_order(&summary) {
            let original = result.testcase.original();
            if !originals.contains(&original) {
                originals.push(original.clone());
            }
            cases.push(Case {
                result: result.clone(),
                label: format!("{}{}", result.testcase, if is_mixed && result.simulated { " (simulated)" } else { "" }),
                style: Style::nth(originals.iter().take_while(|name| **name != original).count()),
                timeslices: None,
                engine_metrics: None,
                replicas: None,
            });
        }
        Self { folder: folder.into(), metadata, summary, verdicts, cases, unreadable: Vec::new() }
    }

    pub fn read_case_files(&mut self) {
        let Some(metadata) = &self.metadata else { return };
        let mut note = |error: anyhow::Error| self.unreadable.push(format!("{error:#}"));
        for case in &mut self.cases {
            let folder = self.folder.join(files::case_folder(&case.result.testcase, metadata));
            case.timeslices = read_if_present(&folder.join(files::TIMESLICES_JSON)).map_err(&mut note).ok().flatten();
            case.replicas = read_if_present(&folder.join(files::REPLICAS)).map_err(&mut note).ok().flatten();
            case.engine_metrics =
                read_if_present(&folder.join(files::ENGINE_METRICS)).map_err(&mut note).ok().flatten();
        }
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

    /// The warning that every figure and page of a simulated run carries.
    pub fn simulation_notice(&self) -> Option<String> {
        let speedups = self.cases.iter().filter_map(|case| Some(case.result.simulation?.speedup));
        self.summary.simulated.then(|| match speedups.fold(1.0, f64::max) {
            1.0 => "SIMULATED".into(),
            speedup => format!("SIMULATED, at up to {speedup}× speed"),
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
        self.result.has_failed()
    }

    pub fn metric(&self, key: Metric) -> Option<f64> {
        cases::measured(&self.result, key)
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

fn read_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| files::read_json(path)).transpose()
}
