//! Reading a history, and deciding which of its runs are like a given run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{CaseResult, LeftOut, Metadata, RunName, Summary, Target, display};
use brixbench_store::{RunFolder, files};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use rayon::prelude::*;

use crate::imported::load;
use crate::inputs::{self, Stored};
use crate::validity::fault_of;
use crate::verdict::Likeness;
use crate::vllm::DATE_FORMAT;

/// The time to find the steps grows with the square of the number of runs.
const MAX_RUNS: usize = 10_000;

/// This is one sample of a history: a run, or a result file.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub name: RunName,
    /// A result file has no folder.
    pub folder: Option<(PathBuf, Metadata)>,
    /// Each case has its repeats. A lone result has no name, and stands under the empty one.
    pub cases: BTreeMap<String, Vec<CaseResult>>,
}

#[derive(Debug, Default)]
pub struct Runs {
    pub runs: Vec<Run>,
    /// These runs of a folder could not be read.
    pub unreadable: Vec<LeftOut>,
    /// This says why the place where the runs should be looks like the wrong one.
    pub missing: Option<String>,
}

/// Reads runs, result files and folders of runs. They are in the order of their times where all have one, and else
/// in the order given.
pub fn read(paths: &[PathBuf]) -> Result<Runs> {
    ensure!(paths.len() <= MAX_RUNS, "a history is limited to {MAX_RUNS} runs");
    let of_path = |path: &PathBuf| match is_folder_of_runs(path)? {
        true => read_folder(path),
        false => Ok(Runs { runs: vec![Run::read(path)?], ..Runs::default() }),
    };
    let mut all = Runs::default();
    for part in paths.par_iter().map(of_path).collect::<Vec<_>>() {
        let Runs { runs, unreadable, .. } = part?;
        all.runs.extend(runs);
        all.unreadable.extend(unreadable);
    }
    let mut seen = BTreeSet::new();
    // A run that is named twice would make the noise look smaller.
    all.runs.retain(|run| seen.insert(run.place()));
    if all.runs.iter().all(|run| run.time().is_some()) {
        all.runs.sort_by_cached_key(Run::time);
    }
    Ok(all)
}

/// A result file has no more than the client's own clock.
pub(crate) fn time_of(result: &CaseResult) -> Option<DateTime> {
    let of_client = || DateTime::strptime(DATE_FORMAT, result.metrics.settings.get("date")?.as_str()?).ok();
    result.started_at.map(|time| Offset::UTC.to_datetime(time)).or_else(of_client)
}

/// Reads the runs in a folder, in the order of their starts.
pub fn read_folder(folder: &Path) -> Result<Runs> {
    let paths = runs_in(folder)?;
    ensure!(paths.len() <= MAX_RUNS, "{} holds over {MAX_RUNS} runs; move older ones away", folder.display());
    let mut all = Runs::default();
    for (path, run) in paths.par_iter().map(|path| (path, Run::read(path))).collect::<Vec<_>>() {
        match run {
            Ok(run) => all.runs.push(run),
            Err(error) => all.unreadable.push(LeftOut { run: folder_name(path), reason: format!("{error:#}") }),
        }
    }
    all.runs.sort_by_key(|run| run.metadata().map(|metadata| metadata.started_at));
    Ok(all)
}

fn is_run(path: &Path) -> bool {
    path.join(files::METADATA).is_file() && path.join(files::SUMMARY_JSON).is_file()
}

/// An empty folder counts, since that is a history before its first run.
fn is_folder_of_runs(path: &Path) -> Result<bool> {
    let is_empty = || path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    Ok(path.is_dir() && !is_run(path) && (is_empty() || !runs_in(path)?.is_empty()))
}

fn runs_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    let mut runs: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| is_run(path)).collect();
    runs.sort();
    Ok(runs)
}

fn folder_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Groups the repeats by case. The steps of a search are no runs of their own.
pub(crate) fn cases_of(summary: Summary) -> BTreeMap<String, Vec<CaseResult>> {
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for result in summary.results.into_iter().filter(|result| !result.testcase.is_step()) {
        cases.entry(result.testcase.case.clone()).or_default().push(result);
    }
    cases.values_mut().for_each(|runs| runs.sort_by_key(|run| run.started_at));
    cases
}

impl Run {
    pub fn of_folder(RunFolder { path, metadata, summary }: RunFolder) -> Self {
        let path = path.canonicalize().unwrap_or(path);
        let name = RunName { run: folder_name(&path), origin: metadata.origin.clone() };
        Self { name, folder: Some((path, metadata)), cases: cases_of(summary) }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(match inputs::read(path)? {
            Stored::Run(run) => Self::of_folder(run),
            Stored::Case { run, results } => {
                Self { cases: [(results[0].testcase.case.clone(), results)].into(), ..Self::of_folder(run) }
            }
            Stored::Files { results, .. } => {
                let name = RunName { run: path.display().to_string(), origin: None };
                let mut run = Self { name, ..Self::default() };
                let points = load::points(&[results.iter().map(|imported| &imported.load).collect()]).concat();
                for (imported, point) in results.into_iter().zip(&points) {
                    run.cases.entry(load::name(point)).or_default().push(imported.result);
                }
                run
            }
        })
    }

    pub fn with_only(&self, case: &str) -> Self {
        let cases = self.cases.get(case).map(|runs| (case.to_owned(), runs.clone()));
        Self { name: self.name.clone(), folder: self.folder.clone(), cases: cases.into_iter().collect() }
    }

    pub fn metadata(&self) -> Option<&Metadata> {
        self.folder.as_ref().map(|(_, metadata)| metadata)
    }

    fn time(&self) -> Option<DateTime> {
        let of_results = || self.cases.values().flatten().filter_map(time_of).min();
        self.metadata().map(|metadata| Offset::UTC.to_datetime(metadata.started_at)).or_else(of_results)
    }

    /// A run is also the same as its published copy.
    pub fn is_same_run(&self, other: &Self) -> bool {
        let start = |run: &Self| run.metadata().map(|metadata| metadata.started_at);
        self.place() == other.place() || (self.name == other.name && start(self) == start(other))
    }

    /// The place is the same for one run or file, by whichever path it was named.
    pub(crate) fn place(&self) -> PathBuf {
        let of_file = || Path::new(&self.name.run).canonicalize().unwrap_or_else(|_| self.name.run.clone().into());
        self.folder.as_ref().map_or_else(of_file, |(path, _)| path.clone())
    }

    /// Says why it was not measured where `other` was. What a run does not record is not held against it.
    pub fn elsewhere_than(&self, other: &Self, announced: &[String]) -> Option<String> {
        let (own, other) = (self.metadata()?, other.metadata()?);
        let is_announced = |aspect: &str| announced.iter().any(|name| name == aspect);
        if own.scenario != other.scenario && !is_announced("scenario") {
            return Some(format!("it is of the scenario {}", own.scenario));
        }
        let is_known = own.served_by != Target::Unknown && other.served_by != Target::Unknown;
        (is_known && !own.served_by.is_same_place(&other.served_by) && !is_announced("target"))
            .then(|| format!("its target was {}, and not {}", own.target, other.target))
    }

    /// Gives its results of `case`, or says why they are no sample of what `like` measured.
    pub(crate) fn runs_like(
        &self,
        case: &str,
        like: &[CaseResult],
        announced: &[String],
    ) -> Result<&[CaseResult], String> {
        let runs = self.valid_runs(case, like)?;
        Likeness::of_first(runs, like, announced).why_left_out().map_or(Ok(runs), Err)
    }

    /// Gives its results of `case`, or says why they are no sample of anything.
    pub(crate) fn valid_runs(&self, case: &str, like: &[CaseResult]) -> Result<&[CaseResult], String> {
        // A result file has no case's name to go by.
        let is_nameless = |name: &str| name.is_empty() || like.iter().all(|run| run.provider.is_empty());
        let lone = self.cases.iter().next().filter(|(name, _)| self.cases.len() == 1 && is_nameless(name));
        let runs = self.cases.get(case).or(lone.map(|(_, runs)| runs));
        let runs = runs.ok_or_else(|| format!("it has no result of {case}"))?;
        invalidity(runs).map_or(Ok(runs), Err)
    }
}

/// Says why these results are no sample at all.
pub fn invalidity(runs: &[CaseResult]) -> Option<String> {
    let fault = runs.iter().find_map(fault_of)?;
    Some(format!("it failed or is not valid ({})", display::one_line(fault.lines().next().unwrap_or_default())))
}
