//! `metadata.json` and `summary.json`. Keys are added, never renamed: the first ones are the Go brixbench's.

mod names;

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::names::*;
use crate::GpuTime;
use crate::figures::Metrics;
use crate::history::Origin;
use crate::metric::Metric;
use crate::topology::Topology;
use crate::verdict::Plan;

pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    /// 0 in a run of the Go brixbench.
    pub format_version: u32,
    pub run_id: String,
    pub scenario: String,
    pub generated_at: Timestamp,
    pub started_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    pub brixbench_version: String,
    /// The simulator served some of the run's cases. Its `process` and `endpoint` cases are real all the same.
    pub simulated: bool,
    pub target: Target,
    pub scenario_path: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The shell command that repeats the run.
    pub command: String,
    /// What `--set` changed, without secrets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub set: Vec<String>,
    /// The tests that the run set out to do.
    pub selected: Vec<String>,
    /// The comparisons whose tests pass when they are inconclusive.
    pub may_be_inconclusive: Vec<String>,
    /// The plans of the selected comparisons. A run of the first release has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Plan>,
    /// Those that were carried out, and so have verdicts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub judged: Vec<String>,
    /// The harness's time, by case.
    pub timings: BTreeMap<String, Vec<PhaseTime>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseTime {
    pub phase: Phase,
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    pub scenario: String,
    pub generated_at: Timestamp,
    pub case_count: usize,
    pub successful: usize,
    pub failed: usize,
    /// Some case was simulated.
    pub simulated: bool,
    /// Sorted by name.
    pub results: Vec<CaseResult>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CaseResult {
    pub testcase: RunKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark_kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_commit: Option<String>,
    pub status: Status,
    #[serde(rename = "gatewayURL", skip_serializing_if = "Option::is_none")]
    pub gateway_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_path: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "serde_json::Map::is_empty")]
    pub metrics: Metrics,

    /// `vllm` for a plain manifest.
    pub provider: String,
    /// The whole load was sent, so a resumed run keeps this result whether it passed or not.
    pub finished: bool,
    pub simulated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulation: Option<Simulation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Timestamp>,
    /// For a second or later run of a case, that case's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<String>,
    /// For one point of a matrix or one step of a capacity search, where it lies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepPoint>,
    /// The goodput limits in milliseconds, by `ttft`, `tpot` and `e2el`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub slo_ms: BTreeMap<String, f64>,
    /// The maxima of `expect.metrics`, as written.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub expected_max: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_seconds: Option<GpuTime>,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    #[default]
    Failed,
}

/// How a workload was shrunk to run in seconds on the simulator.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Simulation {
    /// The engine and the arrivals ran this many times faster, so latencies are that much shorter.
    pub speedup: f64,
    pub requests: u64,
    pub original_requests: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SweepPoint {
    /// The case that was expanded.
    pub case: String,
    /// Such as `request-rate: 8`.
    pub values: BTreeMap<String, String>,
}

/// What really ran, as observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Provenance {
    /// Equal for equal load, wherever and however it is routed.
    pub workload_hash: String,
    /// The options behind that hash.
    pub workload: BTreeMap<String, serde_json::Value>,
    /// Of the whole case, so that a resumed run can tell that it has changed.
    pub case_hash: String,
    pub engine_type: Option<String>,
    pub namespace: Option<String>,
    pub topology: Option<Topology>,
    pub pods: Vec<PodFacts>,
    /// Equal for runs on the very same engines. It is there only where engines may serve several runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engines_id: Option<String>,
    /// What a provider installed and set, such as a chart's version or `gateway.env.ROUTING_ALGORITHM`.
    pub stack: BTreeMap<String, String>,
    /// What the scenario asked of the engines: its variables, their flags and a hash of the manifest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub setup: BTreeMap<String, String>,
    /// From the `target-pod` response header.
    pub requests_per_pod: BTreeMap<String, u64>,
    /// How far the counters of `expect.counters` rose during the load, over all engines.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub counter_rises: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodFacts {
    pub name: String,
    pub namespace: String,
    pub node: Option<String>,
    pub gpu_type: Option<String>,
    pub gpus: u32,
    pub restarts: u32,
    /// Each image as named in the spec, with the digest that the kubelet ran.
    pub images: BTreeMap<String, String>,
}

impl Summary {
    pub fn new(scenario: &str, mut results: Vec<CaseResult>, generated_at: Timestamp) -> Self {
        results.sort_by_cached_key(|result| result.testcase.to_string());
        let successful = results.iter().filter(|result| result.status == Status::Passed).count();
        Self {
            scenario: scenario.into(),
            generated_at,
            case_count: results.len(),
            successful,
            failed: results.len() - successful,
            simulated: results.iter().any(|result| result.simulated),
            results,
        }
    }

    /// `None` where no GPU was counted.
    pub fn gpu_time(&self) -> Option<GpuTime> {
        GpuTime::sum(self.results.iter().filter_map(|result| result.gpu_seconds))
    }

    pub fn result(&self, key: &RunKey) -> Option<&CaseResult> {
        self.results.iter().find(|result| result.testcase == *key)
    }
}

impl CaseResult {
    pub fn metric(&self, metric: Metric) -> Option<f64> {
        self.metrics.number(metric)
    }

    /// How many times faster than the model's time it ran; 1 for a real case.
    pub fn speedup(&self) -> f64 {
        self.simulation.map(|simulation| simulation.speedup).filter(|speedup| *speedup > 0.0).unwrap_or(1.0)
    }

    /// The Go brixbench passes a case in which no request succeeded. For a search's step, that is only a miss.
    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed || (self.nothing_succeeded() && !self.metrics.misses_slo())
    }

    /// Then `vllm bench serve` writes its latencies as zeros.
    pub fn nothing_succeeded(&self) -> bool {
        self.metric(Metric::Completed) == Some(0.0)
    }
}
