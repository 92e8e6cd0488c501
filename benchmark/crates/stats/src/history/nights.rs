//! Reading a history, and deciding which of its nights are like a given run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{CaseResult, LeftOut, Metadata, RunName, Summary, Target, display};
use brixbench_store::{RunFolder, files};
use rayon::prelude::*;

use crate::imported::load;
use crate::inputs::{self, Stored};
use crate::validity::fault_of;
use crate::verdict::Likeness;

/// Finding the steps takes time with the square of this.
const MAX_NIGHTS: usize = 10_000;

/// One run, or one result file.
#[derive(Clone, Debug, Default)]
pub struct Night {
    pub name: RunName,
    /// `None` for a result file.
    pub run: Option<(PathBuf, Metadata)>,
    /// Each case with its repeats. A lone result has no name, and stands under the empty one.
    pub cases: BTreeMap<String, Vec<CaseResult>>,
}

#[derive(Debug, Default)]
pub struct Nights {
    pub nights: Vec<Night>,
    /// Runs in a folder that could not be read.
    pub unreadable: Vec<LeftOut>,
}

/// Runs, result files and folders of runs, in the order given.
pub fn read(paths: &[PathBuf]) -> Result<Nights> {
    ensure!(paths.len() <= MAX_NIGHTS, "a history is limited to {MAX_NIGHTS} runs");
    let of_path = |path: &PathBuf| match is_folder_of_runs(path)? {
        true => read_folder(path),
        false => Ok(Nights { nights: vec![Night::read(path)?], unreadable: Vec::new() }),
    };
    let mut all = Nights::default();
    for part in paths.par_iter().map(of_path).collect::<Vec<_>>() {
        let Nights { nights, unreadable } = part?;
        all.nights.extend(nights);
        all.unreadable.extend(unreadable);
    }
    let mut seen = std::collections::BTreeSet::new();
    // A run that is named twice would make the noise look smaller.
    all.nights.retain(|night| seen.insert(night.place()));
    Ok(all)
}

/// The runs in a folder, by their start.
pub fn read_folder(folder: &Path) -> Result<Nights> {
    let paths = runs_in(folder)?;
    ensure!(paths.len() <= MAX_NIGHTS, "{} holds over {MAX_NIGHTS} runs; move older ones away", folder.display());
    let mut all = Nights::default();
    for (path, night) in paths.par_iter().map(|path| (path, Night::read(path))).collect::<Vec<_>>() {
        match night {
            Ok(night) => all.nights.push(night),
            Err(error) => all.unreadable.push(LeftOut { run: folder_name(path), reason: format!("{error:#}") }),
        }
    }
    all.nights.sort_by_key(|night| night.metadata().map(|metadata| metadata.started_at));
    Ok(all)
}

fn is_run(path: &Path) -> bool {
    path.join(files::METADATA).is_file() && path.join(files::SUMMARY_JSON).is_file()
}

/// Before the first night it is empty.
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

/// Each case with its repeats. The steps of a search are no runs of their own.
pub(crate) fn cases_of(summary: Summary) -> BTreeMap<String, Vec<CaseResult>> {
    let mut cases = BTreeMap::<_, Vec<_>>::new();
    for result in summary.results.into_iter().filter(|result| !result.testcase.is_step()) {
        cases.entry(result.testcase.case.clone()).or_default().push(result);
    }
    cases.values_mut().for_each(|runs| runs.sort_by_key(|run| run.started_at));
    cases
}

impl Night {
    pub fn of_run(RunFolder { path, metadata, summary }: RunFolder) -> Self {
        let path = path.canonicalize().unwrap_or(path);
        let name = RunName { run: folder_name(&path), origin: metadata.origin.clone() };
        Self { name, run: Some((path, metadata)), cases: cases_of(summary) }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        Ok(match inputs::read(path)? {
            Stored::Run(run) => Self::of_run(run),
            Stored::Case { run, results } => {
                Self { cases: [(results[0].testcase.case.clone(), results)].into(), ..Self::of_run(run) }
            }
            Stored::Files { results, .. } => {
                let name = RunName { run: path.display().to_string(), origin: None };
                let mut night = Self { name, ..Self::default() };
                let points = load::points(&[results.iter().map(|run| &run.load).collect()]).concat();
                for (run, point) in results.into_iter().zip(&points) {
                    night.cases.entry(load::name(point)).or_default().push(run.result);
                }
                night
            }
        })
    }

    pub fn with_only(&self, case: &str) -> Self {
        let cases = self.cases.get(case).map(|runs| (case.to_owned(), runs.clone()));
        Self { name: self.name.clone(), run: self.run.clone(), cases: cases.into_iter().collect() }
    }

    pub fn metadata(&self) -> Option<&Metadata> {
        self.run.as_ref().map(|(_, metadata)| metadata)
    }

    /// Also where one is the other's published copy.
    pub fn is_same_run(&self, other: &Self) -> bool {
        let start = |night: &Self| night.metadata().map(|metadata| metadata.started_at);
        self.place() == other.place() || (self.name == other.name && start(self) == start(other))
    }

    /// The same for one run or file, by whichever path it was named.
    pub(super) fn place(&self) -> PathBuf {
        let of_file = || Path::new(&self.name.run).canonicalize().unwrap_or_else(|_| self.name.run.clone().into());
        self.run.as_ref().map_or_else(of_file, |(path, _)| path.clone())
    }

    /// Why it was not measured where `other` was. What a run does not record is not held against it.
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

    /// Its runs of `case`, or why they are no sample of what `like` measured.
    pub(crate) fn runs_like(
        &self,
        case: &str,
        like: &[CaseResult],
        announced: &[String],
    ) -> Result<&[CaseResult], String> {
        // A result file has no case's name to go by.
        let is_nameless = |name: &str| name.is_empty() || like.iter().all(|run| run.provider.is_empty());
        let lone = self.cases.iter().next().filter(|(name, _)| self.cases.len() == 1 && is_nameless(name));
        let runs = self.cases.get(case).or(lone.map(|(_, runs)| runs));
        let runs = runs.ok_or_else(|| format!("it has no result of {case}"))?;
        match invalidity(runs).or_else(|| Likeness::of_first(runs, like, announced).why_left_out()) {
            Some(reason) => Err(reason),
            None => Ok(runs),
        }
    }
}

/// Why these runs are no sample at all.
pub fn invalidity(runs: &[CaseResult]) -> Option<String> {
    let fault = runs.iter().find_map(fault_of)?;
    Some(format!("it failed or is not valid ({})", display::one_line(fault.lines().next().unwrap_or_default())))
}
