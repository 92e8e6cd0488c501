//! What a tool's reader makes of one run, and the result that this becomes.

use std::collections::BTreeMap;

use brixbench_model::{CaseResult, Latency, Metric, Metrics, RunKey, Status};
use serde_json::Value;
use serde_json::value::RawValue;

use super::load::Load;
use crate::validity::fault_of;

/// A vLLM sweep adds this to a result, and after it the flags that it set for the server and for the client.
pub(super) const RUN_NUMBER: &str = "run_number";

/// The words by which tools call the latencies that are compared by default.
const WORDS: [(Latency, &[&str]); 3] = [
    (Latency::Ttft, &["ttft", "first_token"]),
    (Latency::Tpot, &["tpot", "per_output_token", "inter_token"]),
    (Latency::E2el, &["e2el", "e2e", "end_to_end", "request_latency"]),
];

/// The top level of a JSON object. Its values can be huge, so they are left unparsed.
pub(super) type Keys<'a> = BTreeMap<String, &'a RawValue>;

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

pub(super) struct Reading {
    /// The tool's name. Ours and vLLM's are also the names of a workload's `kind`.
    pub client: &'static str,
    pub metrics: Metrics,
    pub load: Load,
    /// The file's own names for what it measured.
    pub names: Vec<String>,
    pub slo_ms: BTreeMap<String, f64>,
    /// The tool itself says that the run did not end as planned.
    pub failure: Option<String>,
    pub caveats: Vec<String>,
}

impl Reading {
    pub fn new(client: &'static str, metrics: Metrics, load: Load, names: Vec<String>) -> Self {
        Self { client, metrics, load, names, slo_ms: BTreeMap::new(), failure: None, caveats: Vec::new() }
    }

    pub fn at(self, place: &str) -> Imported {
        let Self { client, metrics, load, names, slo_ms, failure, caveats } = self;
        let mut result = CaseResult {
            testcase: RunKey::nth(place, 1),
            benchmark_kind: Some(client.into()),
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
            unread_latency(&result.metrics, &names)
        };
        Imported { result, load, caveats, unread: unread.map(|cause| format!("cannot read {place}: {cause}")) }
    }
}

impl Imported {
    /// `vllm bench sweep` writes each run twice: to a file of its own, and to its combination's `summary.json`.
    pub fn is_copy_of(&self, other: &CaseResult) -> bool {
        self.result.metrics.settings.contains_key(RUN_NUMBER) && self.result.metrics == other.metrics
    }
}

/// Gives the keys that hold more than text, which is only metadata.
pub(super) fn measured_keys<'a>(entries: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<String> {
    let measured = entries.into_iter().filter(|(_, value)| value.is_number() || value.is_object());
    measured.map(|(key, _)| key.clone()).collect()
}

/// Why a median is missing from `metrics`, if one of the file's own `names` seems to hold that latency.
///
/// A default metric that no result holds is left out of a verdict. That must not befall one that we failed to read.
fn unread_latency(metrics: &Metrics, names: &[String]) -> Option<String> {
    WORDS.into_iter().find_map(|(latency, words)| {
        let median = latency.median();
        // A latency that is present without a value was read, and had no samples.
        if metrics.has(median) {
            return None;
        }
        if metrics.settings.contains_key(&median.to_string()) {
            return Some(format!("`{median}` is not a number"));
        }
        let name = names.iter().find(|name| is_unknown_name_for(name, words))?;
        Some(format!("it holds `{name}`, but nothing that is known to be {median}"))
    })
}

fn is_unknown_name_for(name: &str, words: &[&str]) -> bool {
    if matches!(Metric::named(name), Some(Metric::Latency(..))) {
        return false;
    }
    let name = format!("_{}_", name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_"));
    // vLLM's probes are requests of their own, beside the load.
    !name.starts_with("_probe_") && words.iter().any(|word| name.contains(&format!("_{word}_")))
}
