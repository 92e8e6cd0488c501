//! What a path on the command line holds: a run, one of its cases, or result files. Every command asks here.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brixbench_model::CaseResult;
use brixbench_store::{RunFolder, files};

use crate::imported::{self, Imported};

pub enum Stored {
    Run(RunFolder),
    /// A case's folder stands for its result and then its repeats. Its `bench_results.json` stands for the first alone.
    Case {
        run: RunFolder,
        results: Vec<CaseResult>,
    },
    /// `home` is the run and the case in whose folder a file lies.
    Files {
        results: Vec<Imported>,
        home: Option<(PathBuf, String)>,
    },
}

pub fn read(path: &Path) -> Result<Stored> {
    if let Some(folder) = run_folder(path) {
        return RunFolder::open(&folder).map(Stored::Run);
    }
    if path.is_dir() && imported::holds_results(path) {
        return Ok(Stored::Files { results: imported::read(path)?, home: None });
    }

    // Only a case's run knows on what hardware it ran. Any other file is a result of its own, wherever it lies.
    let is_case = path.is_dir() || path.ends_with(files::BENCH_RESULTS);
    let home = match home_of(path) {
        Ok(Some((run, first))) if is_case => {
            let repeats_it = |it: &&CaseResult| it.testcase.is_repeat() && it.testcase.original() == first.testcase;
            let mut results: Vec<_> =
                run.summary.results.iter().filter(|it| path.is_dir() && repeats_it(it)).cloned().collect();
            results.sort_by_key(|result| result.started_at);
            results.insert(0, first);
            return Ok(Stored::Case { run, results });
        }
        Err(error) if is_case => return Err(error),
        home => home.unwrap_or(None).map(|(run, result)| (run.path, result.testcase.case)),
    };
    let file = if path.is_dir() { path.join(files::BENCH_RESULTS) } else { path.into() };
    ensure!(
        !path.is_dir() || file.exists(),
        "{} holds neither {} nor {}, nor a sweep of vLLM, AIPerf or guidellm; name other result files themselves",
        path.display(),
        files::SUMMARY_JSON,
        files::BENCH_RESULTS
    );
    Ok(Stored::Files { results: imported::read(&file)?, home })
}

/// The folder of the run that `path` names, by that folder or by its summary.
pub fn run_folder(path: &Path) -> Option<PathBuf> {
    let folder = if path.ends_with(files::SUMMARY_JSON) { path.parent()? } else { path };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let summary = folder.join(files::SUMMARY_JSON);
    // `vllm bench sweep` writes a summary.json too, but no metadata.
    let is_run = folder.join(files::METADATA).exists() || !imported::holds_results(&summary);
    (summary.exists() && is_run).then(|| folder.into())
}

/// The run and the result, where `path` is a case's folder or a file in it.
pub fn home_of(path: &Path) -> Result<Option<(RunFolder, CaseResult)>> {
    let Ok(mut folder) = path.canonicalize() else { return Ok(None) };
    if !folder.is_dir() {
        folder.pop();
    }
    let Some(run) = folder.parent().and_then(run_folder) else { return Ok(None) };
    let run = RunFolder::open(&run)?;
    let named = run.summary.results.iter().find(|result| run.case_dir(&result.testcase) == folder).cloned();
    Ok(named.map(|named| (run, named)))
}
