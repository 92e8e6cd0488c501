//! Result files that lie outside a run: those of `brixbench load` and of other benchmark clients.
//!
//! Each tool's reader gives metrics under the names of `bench_results.json`, and the load that they were measured under.

mod aiperf;
mod cases;
mod guidellm;
pub(crate) mod load;
mod node;
mod sglang;
mod sources;
mod unread;
mod vllm_bench;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{CaseResult, Metrics, RunKey, Status};
use brixbench_store::files;
use serde_json::value::RawValue;

pub use self::cases::summary;
use self::load::Load;
pub use self::sources::holds_results;
use crate::validity::fault_of;
use crate::vllm;

/// One run of one load.
pub struct Imported {
    /// Its `testcase` is its place: the file, and where in it if that holds several.
    pub result: CaseResult,
    pub(crate) load: Load,
    /// What the file cannot tell, or tells otherwise than our names suggest.
    pub caveats: Vec<String>,
    /// Why the default metrics cannot be judged, although the file seems to hold them.
    pub unread: Option<String>,
}

#[derive(Clone, Copy)]
enum Client {
    Native,
    VllmBench,
    Sglang,
    Aiperf,
    Guidellm,
}

/// What a tool's reader makes of one run.
struct Reading {
    client: Client,
    metrics: Metrics,
    load: Load,
    /// The file's own names for what it measured.
    names: Vec<String>,
    slo_ms: BTreeMap<String, f64>,
    /// The tool itself says that the run did not end as planned.
    failure: Option<String>,
    caveats: Vec<String>,
}

/// The top level of a JSON object. Its values can be huge, so they are left unparsed.
type Keys<'a> = BTreeMap<String, &'a RawValue>;

/// Every run in a file, or in a folder that a tool has filled.
pub(crate) fn read(path: &Path) -> Result<Vec<Imported>> {
    let mut runs = Vec::new();
    for file in sources::files_of(path)? {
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

impl Client {
    /// The first two are also the names of a workload's `kind`.
    fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::VllmBench => "vllm-bench",
            Self::Sglang => "sglang",
            Self::Aiperf => "aiperf",
            Self::Guidellm => "guidellm",
        }
    }
}

impl Reading {
    fn new(client: Client, metrics: Metrics, load: Load, names: Vec<String>) -> Self {
        Self { client, metrics, load, names, slo_ms: BTreeMap::new(), failure: None, caveats: Vec::new() }
    }

    fn at(self, place: &str) -> Imported {
        let Self { client, metrics, load, names, slo_ms, failure, caveats } = self;
        let mut result = CaseResult {
            testcase: RunKey::nth(place, 1),
            benchmark_kind: Some(client.name().into()),
            status: Status::Passed,
            simulated: metrics.simulated == Some(true),
            simulation: metrics.simulation,
            slo_ms,
            warnings: metrics.findings().warnings.iter().map(ToString::to_string).collect(),
            metrics,
            ..CaseResult::default()
        };
        result.error = failure.or_else(|| fault_of(&result));
        let unread = if result.error.is_some() {
            result.status = Status::Failed;
            None
        } else {
            unread::latency(&result.metrics, &names)
        };
        Imported { result, load, caveats, unread: unread.map(|cause| format!("cannot read {place}: {cause}")) }
    }
}

impl Imported {
    /// `vllm bench sweep` writes each run twice: to a file of its own, and to its combination's `summary.json`.
    pub fn is_copy_of(&self, other: &CaseResult) -> bool {
        self.result.metrics.settings.contains_key(vllm_bench::RUN_NUMBER) && self.result.metrics == other.metrics
    }
}
