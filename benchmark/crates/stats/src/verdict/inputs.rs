//! What a path on the command line holds: a run, a case's folder, or result files.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brixbench_model::{CaseResult, RunKey};
use brixbench_store::{RunFolder, files};

use crate::imported::load::Load;
use crate::imported::{self, Imported};

/// One run of a case. A lone result has no case name to be matched by.
pub(crate) struct Entry {
    pub case: Option<String>,
    /// The run's folder and the case that it comes from, by whichever path it was named.
    pub origin: Option<(PathBuf, String)>,
    pub result: CaseResult,
    pub load: Load,
    /// It comes from a result file, and not from a run's summary.
    pub is_imported: bool,
    pub caveats: Vec<String>,
}

impl Entry {
    fn of_run(case: Option<String>, origin: Option<(PathBuf, String)>, result: CaseResult) -> Self {
        Self { case, origin, load: Load::of_case(&result.metrics), result, is_imported: false, caveats: Vec::new() }
    }
}

pub(crate) enum Input {
    Run(Vec<Entry>),
    Files { runs: Vec<Imported>, origin: Option<(PathBuf, String)> },
}

pub(crate) fn read(path: &Path) -> Result<Input> {
    // `vllm bench sweep` writes a summary.json too.
    let is_summary = path.ends_with(files::SUMMARY_JSON);
    if (is_summary || path.is_dir()) && imported::holds_results(path) {
        return Ok(Input::Files { runs: imported::read(path)?, origin: None });
    }
    if is_summary {
        return read_run(path.parent().unwrap_or(path)).map(Input::Run);
    }
    if path.join(files::SUMMARY_JSON).exists() {
        return read_run(path).map(Input::Run);
    }
    // Only a case's run knows whether it failed, and on what hardware it ran.
    let is_ours = path.is_dir() || path.ends_with(files::BENCH_RESULTS);
    // Any other file is a result of its own, whatever lies in the folder above.
    let home = if is_ours { home_of(path)? } else { home_of(path).unwrap_or(None) };
    let origin = home.as_ref().map(|(run, named)| (run.path.clone(), named.testcase.case.clone()));
    if let Some((run, named)) = home.filter(|_| is_ours) {
        let repeats_it = |key: &RunKey| path.is_dir() && key.is_repeat() && key.original() == named.testcase;
        let mut results = run.summary.results;
        results.retain(|result| repeats_it(&result.testcase));
        results.sort_by_key(|result| result.started_at);
        results.insert(0, named);
        return Ok(Input::Run(results.into_iter().map(|result| Entry::of_run(None, origin.clone(), result)).collect()));
    }
    if !path.is_dir() {
        return Ok(Input::Files { runs: imported::read(path)?, origin });
    }
    let results = path.join(files::BENCH_RESULTS);
    ensure!(
        results.exists(),
        "{} holds neither {} nor {}, nor a sweep of vLLM, AIPerf or guidellm; name other result files themselves",
        path.display(),
        files::SUMMARY_JSON,
        files::BENCH_RESULTS
    );
    Ok(Input::Files { runs: imported::read(&results)?, origin })
}

/// The run and the result, where `path` is a case's folder or a file in it.
fn home_of(path: &Path) -> Result<Option<(RunFolder, CaseResult)>> {
    let Ok(mut folder) = path.canonicalize() else { return Ok(None) };
    if !folder.is_dir() {
        folder.pop();
    }
    let Some(run) = folder.parent().filter(|run| run.join(files::SUMMARY_JSON).exists()) else { return Ok(None) };
    let run = RunFolder::open(run)?;
    let named = run.summary.results.iter().find(|result| run.case_dir(&result.testcase) == folder).cloned();
    Ok(named.map(|named| (run, named)))
}

fn read_run(path: &Path) -> Result<Vec<Entry>> {
    let mut results = RunFolder::open(path)?.summary.results;
    // Two searches take different steps, so only their conclusions pair.
    results.retain(|result| !result.testcase.is_step());
    ensure!(!results.is_empty(), "the run {} has no results", path.display());
    results.sort_by_key(|result| result.started_at);
    let run = Path::new(".").join(path).canonicalize()?;
    let entry = |result: CaseResult| {
        let case = result.testcase.case.clone();
        Entry::of_run(Some(case.clone()), Some((run.clone(), case)), result)
    };
    Ok(results.into_iter().map(entry).collect())
}
