//! The names of the files in a run's folder, and how they are written.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::text;

pub const METADATA: &str = "metadata.json";
pub const SUMMARY_JSON: &str = "summary.json";
pub const SUMMARY_CSV: &str = "summary.csv";
pub const RUN_LOG: &str = "brixbench.log";
pub const COMPARISON_JSON: &str = "comparison.json";
pub const COMPARISON_CSV: &str = "comparison.csv";
pub const COMPARISON_MARKDOWN: &str = "comparison.md";
pub const REPORT: &str = "report.html";
pub const JUNIT: &str = "junit.xml";
pub const FIGURES: &str = "figures";
/// Redacted copies of the input files: the scenario in the run's folder, the rest in each case's.
pub const INPUTS: &str = "inputs";

pub const BENCH_RESULTS: &str = "bench_results.json";
/// What `vllm bench serve` itself wrote.
pub const VLLM_RESULTS: &str = "vllm-bench-results.json";
pub const RECORDS: &str = "records.arrow";
pub const TIMESLICES_JSON: &str = "timeslices.json";
pub const TIMESLICES_CSV: &str = "timeslices.csv";
pub const ENGINE_METRICS: &str = "engine-metrics.json";
pub const CLIENT_LOG: &str = "vllm-bench-client.log";
pub const CLIENT_POD: &str = "vllm-bench-pod.yaml";
pub const ENGINE_LOGS: &str = "engine-logs";
pub const RESOURCE_YAML: &str = "resource-yaml";

/// What stands between a case's name and a number in the names of its further runs.
pub const REPEAT: &str = ".repeat-";
pub const STEP: &str = ".step-";
pub const ATTEMPT: &str = ".attempt-";

/// Whether a case's folder of this name would meet something else in the run's folder.
pub fn is_reserved(folder: &str) -> bool {
    let comparisons = [COMPARISON_JSON, COMPARISON_CSV, COMPARISON_MARKDOWN];
    [METADATA, SUMMARY_JSON, SUMMARY_CSV, RUN_LOG, REPORT, JUNIT, FIGURES, INPUTS].contains(&folder)
        || comparisons.contains(&folder)
        || [REPEAT, STEP, ATTEMPT].iter().any(|infix| folder.contains(infix))
}

pub fn is_case_file(name: &str) -> bool {
    [
        RECORDS,
        VLLM_RESULTS,
        TIMESLICES_JSON,
        TIMESLICES_CSV,
        ENGINE_METRICS,
        CLIENT_LOG,
        CLIENT_POD,
        ENGINE_LOGS,
        RESOURCE_YAML,
        INPUTS,
    ]
    .contains(&name)
}

const MAX_JSON_BYTES: u64 = 1024 * text::MIB;

/// Replaces a file by rename, so that a kill or a full disk never leaves half of one. Makes its folder.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |file| file.write_all(contents.as_ref()))
}

/// As [`write`], for contents that are too large to build in memory first.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)?;
        // `File::create` honours the umask, where a plain temporary file would be private.
        let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::with_capacity(1 << 16, file.as_file());
        fill(&mut writer)?;
        writer.into_inner()?;
        file.persist(path)?;
        Ok(())
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value)? + "\n")
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&text::read(path, MAX_JSON_BYTES)?).with_context(|| format!("cannot read {}", path.display()))
}
