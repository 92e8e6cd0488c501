//! Which of a run's files go where, in which tier.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use brixbench_model::RunKey;
use brixbench_store::{RunFolder, files};

use crate::settings::Tier::{self, Full, Minimal, Standard};

pub const INDEX: &str = "index/runs.jsonl";
pub const SUMMARY_FOLDER: &str = "summary/";

/// A tier, a file or folder, and its place in the store. A place that ends in a slash, or is empty, keeps the name.
type Rule = (Tier, &'static str, &'static str);

/// `metadata.json` is not among these, since it goes first and claims the run's id.
const OF_RUN: [Rule; 11] = [
    (Minimal, files::TUNE_JSON, SUMMARY_FOLDER),
    (Minimal, files::SUMMARY_JSON, SUMMARY_FOLDER),
    (Minimal, files::SUMMARY_CSV, SUMMARY_FOLDER),
    (Minimal, files::COMPARISON_JSON, SUMMARY_FOLDER),
    (Minimal, files::COMPARISON_CSV, SUMMARY_FOLDER),
    (Minimal, files::COMPARISON_MARKDOWN, SUMMARY_FOLDER),
    (Minimal, files::INPUTS, ""),
    (Standard, files::RUN_LOG, "logs/"),
    (Standard, files::REPORT, ""),
    (Standard, files::JUNIT, ""),
    (Full, files::FIGURES, ""),
];

const OF_CASE: [Rule; 18] = [
    (Minimal, files::BENCH_RESULTS, "results/"),
    (Standard, files::TIMESLICES_JSON, "results/"),
    (Standard, files::TIMESLICES_CSV, "results/"),
    (Standard, files::ENGINE_METRICS, "results/"),
    (Standard, files::HARDWARE, "results/"),
    (Standard, files::REPLICAS, "results/"),
    (Standard, files::CLIENT_LOG, "logs/"),
    (Standard, files::ENGINE_LOGS, "logs/engine"),
    (Standard, "gateway-logs", "logs/gateway"),
    (Standard, files::CLIENT_POD, "manifests/"),
    (Standard, files::INPUTS, "manifests"),
    (Standard, files::RESOURCE_YAML, "manifests/"),
    (Standard, "dynamo-runtime", "manifests/"),
    (Full, files::RECORDS, "results/"),
    (Full, files::EVIDENCE, "results/"),
    (Full, "commands", "logs/"),
    (Full, "cluster-snapshots", "debug/"),
    (Full, "dynamo-artifacts", "debug/"),
];

pub struct File {
    pub source: PathBuf,
    /// Relative to the run's place in the store.
    pub target: String,
    pub tier: Tier,
}

/// The files of every tier, the most wanted first.
pub fn list(run: &RunFolder) -> Result<Vec<File>> {
    let cases = run.summary.results.iter().map(|result| &result.testcase);
    let cases = cases.map(|name| (run.case_dir(name), case_folder(name, run), &OF_CASE[..]));
    let mut found = Vec::new();
    for (folder, base, rules) in std::iter::once((run.path.clone(), String::new(), &OF_RUN[..])).chain(cases) {
        for &(tier, name, place) in rules {
            let kept_name = if place.is_empty() || place.ends_with('/') { name } else { "" };
            collect(&folder.join(name), format!("{base}{place}{kept_name}"), tier, &mut found)?;
        }
    }
    found.sort_by_key(|file| file.tier);
    Ok(found)
}

pub fn case_folder(key: &RunKey, run: &RunFolder) -> String {
    format!("cases/{}/", files::case_folder(key, &run.metadata))
}

/// Skips empty files, and links, which could lead out of the run.
fn collect(source: &Path, target: String, tier: Tier, found: &mut Vec<File>) -> Result<()> {
    let Ok(metadata) = source.symlink_metadata() else { return Ok(()) };
    if metadata.is_dir() {
        let names = std::fs::read_dir(source).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = names.with_context(|| format!("cannot read {}", source.display()))?;
        names.sort();
        for name in names {
            collect(&source.join(&name), format!("{target}/{}", name.display()), tier, found)?;
        }
    } else if metadata.is_file() && metadata.len() > 0 {
        found.push(File { source: source.into(), target, tier });
    }
    Ok(())
}
