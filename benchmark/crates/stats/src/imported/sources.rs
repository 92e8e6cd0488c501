//! Which files a path stands for, and which tool wrote each.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brixbench_store::files;
use serde_json::value::RawValue;

use super::reading::{Imported, Keys, RUN_NUMBER, Reading};
use super::{aiperf, guidellm, sglang, vllm_bench};
use crate::vllm;

const AIPERF_SUMMARY: &str = "profile_export_aiperf.json";
/// AIPerf writes it before each run of a series.
const AIPERF_PLAN: &str = "run_config.json";
const GUIDELLM_SUMMARY: &str = "benchmarks.json";
/// AIPerf's sweeps with several trials lie deepest.
const MAX_DEPTH: usize = 5;
const MAX_SNIFFED_BYTES: u64 = 256 * files::MIB;

/// Whether `path` is a result file or a tool's folder of them, as opposed to a run or a run's `summary.csv`.
pub fn holds_results(path: &Path) -> bool {
    if path.is_dir() {
        let is_run = [files::SUMMARY_JSON, files::SUMMARY_CSV, files::BENCH_RESULTS].iter().any(|name| {
            let file = path.join(name);
            file.exists() && (*name == files::BENCH_RESULTS || !holds_results(&file))
        });
        // A folder that cannot be read whole is the reader's to refuse.
        return !is_run && !find(path, MAX_DEPTH).is_ok_and(|found| found.is_empty());
    }
    match path.extension().and_then(|extension| extension.to_str()) {
        // A pipe can be read only once.
        _ if !path.is_file() => false,
        _ if path.ends_with(files::SUMMARY_JSON) => first_line(path).starts_with('['),
        Some("json" | "jsonl") => true,
        Some("csv") => is_sweep_table(path),
        _ => first_line(path).starts_with('{'),
    }
}

/// Every run in a file, or in a folder that a tool has filled.
pub(crate) fn read(path: &Path) -> Result<Vec<Imported>> {
    let mut runs = Vec::new();
    for file in files_of(path)? {
        runs.extend(read_file(&file)?);
    }
    if runs.len() > 1 {
        for run in &mut runs {
            run.result.repeat_of = Some(path.display().to_string());
        }
    }
    Ok(runs)
}

fn read_file(path: &Path) -> Result<Vec<Imported>> {
    let file = path.display();
    let mut text = files::read_text(path, vllm::MAX_BYTES)?;
    if documents(&text).is_err() {
        text = vllm::without_python_numbers(&text).into_owned();
    }
    let documents = documents(&text).with_context(|| format!("{file} is not a result file in JSON"))?;
    ensure!(!documents.is_empty(), "{file} is empty");

    let mut runs = Vec::new();
    let (mut line, mut counted_to) = (1, 0);
    for document in &documents {
        let offset = document.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted_to..offset].matches('\n').count();
        counted_to = offset;
        let place = if documents.len() == 1 { file.to_string() } else { format!("{file}:{line}") };
        let readings = read_document(document.get()).with_context(|| format!("cannot read {place}"))?;
        let is_alone = readings.len() == 1;
        for (index, reading) in readings.into_iter().enumerate() {
            runs.push(reading.at(&if is_alone { place.clone() } else { format!("{place}[{index}]") }));
        }
    }
    Ok(runs)
}

/// The results of a file: one, one after another as they were appended, or an array of them.
fn documents(text: &str) -> serde_json::Result<Vec<&RawValue>> {
    if text.trim_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::Deserializer::from_str(text).into_iter().collect()
    }
}

fn read_document(json: &str) -> Result<Vec<Reading>> {
    let keys: Keys = serde_json::from_str(json).ok().context("it is not a JSON object")?;
    if sglang::wrote(&keys) {
        Ok(vec![sglang::read(json)?])
    } else if vllm_bench::wrote(&keys) {
        Ok(vec![vllm_bench::read(json)?])
    } else if aiperf::wrote(&keys) {
        Ok(vec![aiperf::read(json)?])
    } else if guidellm::wrote(&keys) {
        guidellm::read(json)
    } else {
        bail!(
            "it has no count of `completed`, as a result of brixbench, vLLM or SGLang has, and is neither AIPerf's \
             profile_export_aiperf.json nor guidellm's benchmarks.json"
        )
    }
}

fn files_of(path: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() {
        return find(path, MAX_DEPTH);
    }
    if !is_sweep_table(path) {
        return Ok(vec![path.into()]);
    }
    // The table does not tell a setting from a metric, and leaves out the runs that failed.
    let found = find(path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new(".")), 1)?;
    ensure!(
        !found.is_empty(),
        "{} is the table of a `vllm bench sweep`, and needs the sweep's folders of run=N.json files beside it",
        path.display()
    );
    Ok(found)
}

fn is_sweep_table(path: &Path) -> bool {
    path.is_file()
        && path.extension().is_some_and(|extension| extension == "csv")
        && first_line(path).split(',').any(|column| column == RUN_NUMBER)
}

fn first_line(path: &Path) -> String {
    let text = files::read_text(path, MAX_SNIFFED_BYTES).unwrap_or_default();
    text.trim_start().lines().next().unwrap_or_default().into()
}

/// The result files in `folder`, or else those below it.
fn find(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    // This puts run=2 before run=10.
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));

    let mut found = Vec::new();
    for path in &paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if tells_of_failure(&name, folder) {
            bail!(
                "{} shows that a part of the sweep gave no result; run that part again, or delete the file to leave it out",
                path.display()
            );
        }
        let is_run = name.starts_with("run=") && name.ends_with(".json") && !name.ends_with(".failure.json");
        if is_run || name == AIPERF_SUMMARY || name == GUIDELLM_SUMMARY {
            found.push(path.clone());
        }
    }
    let summary = folder.join(files::SUMMARY_JSON);
    if found.is_empty() && holds_results(&summary) {
        found.push(summary);
    }
    if found.is_empty() && depth > 0 {
        for path in paths.iter().filter(|path| path.is_dir() && !path.is_symlink()) {
            found.extend(find(path, depth - 1)?);
        }
    }
    Ok(found)
}

/// A resumed sweep leaves the failure of a run beside its later result.
fn tells_of_failure(name: &str, folder: &Path) -> bool {
    match name.strip_suffix(".failure.json") {
        Some(run) => run.starts_with("run=") && !folder.join(format!("{run}.json")).exists(),
        None if name == AIPERF_PLAN => !folder.join(AIPERF_SUMMARY).exists(),
        None => name.starts_with("SERVE-") && name.ends_with("-failure.json"),
    }
}
