//! The names of the files in a run's folder, and how files are read and written.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{Metadata, REPEAT, RunKey, STEP, TRIAL};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MIB: u64 = 1 << 20;
const MAX_JSON_BYTES: u64 = 1024 * MIB;

pub const METADATA: &str = "metadata.json";
pub const SUMMARY_JSON: &str = "summary.json";
pub const SUMMARY_CSV: &str = "summary.csv";
pub const RUN_LOG: &str = "brixbench.log";
pub const COMPARISON_JSON: &str = "comparison.json";
pub const COMPARISON_CSV: &str = "comparison.csv";
pub const COMPARISON_MARKDOWN: &str = "comparison.md";
pub const TUNE_JSON: &str = "tune.json";
pub const REPORT: &str = "report.html";
pub const JUNIT: &str = "junit.xml";
pub const FIGURES: &str = "figures";
/// Redacted copies of the input files: the scenario in the run's folder, the rest in each case's.
pub const INPUTS: &str = "inputs";
pub const ENGINE_MANIFEST: &str = "engine-manifest.yaml";

/// Among a run's inputs, what its `History` tests knew of earlier runs. Also what `brixbench history` writes.
pub const HISTORY_JSON: &str = "history.json";

pub const BENCH_RESULTS: &str = "bench_results.json";
/// What `vllm bench serve` itself wrote.
pub const VLLM_RESULTS: &str = "vllm-bench-results.json";
pub const RECORDS: &str = "records.arrow";
pub const EVIDENCE: &str = "evidence.json";
pub const TIMESLICES_JSON: &str = "timeslices.json";
pub const TIMESLICES_CSV: &str = "timeslices.csv";
pub const ENGINE_METRICS: &str = "engine-metrics.json";
pub const HARDWARE: &str = "hardware.json";
pub const REPLICAS: &str = "replicas.json";
pub const CLIENT_LOG: &str = "vllm-bench-client.log";
pub const CLIENT_POD: &str = "vllm-bench-pod.yaml";
pub const ENGINE_LOGS: &str = "engine-logs";
pub const RESOURCE_YAML: &str = "resource-yaml";

/// Stands between a case's name and a number, in the name of a folder that was moved aside.
pub const ATTEMPT: &str = ".attempt-";

/// Whether a case's folder of this name would meet something else in the run's folder.
pub fn is_reserved(folder: &str) -> bool {
    let comparisons = [COMPARISON_JSON, COMPARISON_CSV, COMPARISON_MARKDOWN];
    [METADATA, SUMMARY_JSON, SUMMARY_CSV, TUNE_JSON, RUN_LOG, REPORT, JUNIT, FIGURES, INPUTS].contains(&folder)
        || comparisons.contains(&folder)
        || [REPEAT, STEP, TRIAL, ATTEMPT].iter().any(|infix| folder.contains(infix))
}

pub fn is_case_file(name: &str) -> bool {
    [
        RECORDS,
        EVIDENCE,
        VLLM_RESULTS,
        TIMESLICES_JSON,
        TIMESLICES_CSV,
        ENGINE_METRICS,
        HARDWARE,
        REPLICAS,
        CLIENT_LOG,
        CLIENT_POD,
        ENGINE_LOGS,
        RESOURCE_YAML,
        INPUTS,
    ]
    .contains(&name)
}

/// A name that is safe as one path component. Names without `..` get the Go brixbench's slug.
pub fn slug(name: impl ToString) -> String {
    let mut slug = String::new();
    for c in name.to_string().to_lowercase().chars() {
        let c = if matches!(c, 'a'..='z' | '0'..='9' | '.' | '_') { c } else { '-' };
        if c != '-' || !slug.ends_with('-') {
            slug.push(c);
        }
    }
    let slug = slug.trim_matches('-');
    if slug.chars().all(|c| c == '.') {
        return "unnamed".into();
    }
    if slug.len() <= 80 {
        return slug.into();
    }
    format!("{}-{}", &slug[..72], short_hash(slug))
}

/// A case's folder. Names in another script can come to one slug, and then each gets a hash of itself.
pub fn case_folder(key: &RunKey, run: &Metadata) -> String {
    let (own, prefix) = (slug(&key.case), format!("{}/", run.scenario));
    let mut names = run.selected.iter().filter_map(|test| test.strip_prefix(&prefix));
    if names.any(|name| name != key.case && slug(name) == own) {
        return format!("{own}-{}{}", short_hash(&key.case), key.kind);
    }
    slug(key)
}

fn short_hash(text: &str) -> String {
    let fnv1a = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{fnv1a:08x}")[..7].into()
}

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

/// Moves files that exist to `NAME.~N~`, with one number for all of them, as `cp --backup` does. Gives their new paths.
pub fn move_aside(paths: &[&Path]) -> Result<Vec<PathBuf>> {
    let aside = |path: &Path, number: u32| path.with_added_extension(format!("~{number}~"));
    let number = (1..).find(|number| paths.iter().all(|path| !aside(path, *number).exists())).unwrap_or(0);
    let moved = paths.iter().filter(|path| path.is_file()).map(|path| {
        std::fs::rename(path, aside(path, number)).with_context(|| format!("cannot move {} aside", path.display()))?;
        Ok(aside(path, number))
    });
    moved.collect()
}

/// Refuses a folder for output that is a run's own, whose verdict and report would be replaced.
pub fn ensure_is_no_run(out: &Path) -> Result<()> {
    ensure!(
        !out.join(METADATA).exists(),
        "{} is a run, whose own files would be replaced; choose another --out",
        out.display()
    );
    Ok(())
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, serde_json::to_string_pretty(value)? + "\n")
}

/// Opens a file for reading, and decompresses one whose name ends in `.gz` or `.zst`.
pub fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let file = File::open(path)?;
    Ok(match path.extension().map(OsStr::to_ascii_lowercase).as_deref().and_then(OsStr::to_str) {
        Some("gz") => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some("zst") => Box::new(zstd::Decoder::new(file)?),
        _ => Box::new(file),
    })
}

/// Reads UTF-8, or UTF-16 with a byte order mark, and refuses a file over `max_bytes` before decoding it.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let size = path
        .metadata()
        .and_then(|metadata| match metadata.len() {
            size if size > max_bytes => Ok(size),
            // Pipes and devices report no size, so the read is bounded as well.
            _ => open(path)?.take(max_bytes + 1).read_to_end(&mut bytes).map(|read| read as u64),
        })
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size <= max_bytes, "{} is over the limit of {} MiB", path.display(), max_bytes / MIB);
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{}: this is not {} text; save the file as UTF-8", path.display(), encoding.name());
    Ok(text.into_owned())
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path, MAX_JSON_BYTES)?).with_context(|| format!("cannot read {}", path.display()))
}
