//! `metadata.json` and `summary.json`. Keys are added, never renamed: the first ones are the Go brixbench's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::finding::{Fault, Invalid};
use crate::gpu_time::{GpuTime, PhaseTime, RunSeconds};
use crate::hardware::Hardware;
use crate::metric::Metric;
use crate::names::{RunKey, Target};
use crate::origin::Origin;
use crate::plan::Plan;
use crate::results::{FORMAT_VERSION, Metrics};
use crate::simulation::Simulation;
use crate::study::StudyPlan;
use crate::topology::Topology;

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
    pub served_by: Target,
    /// `served_by` in words.
    pub target: String,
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
    /// The plans of the selected comparisons.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub comparisons: Vec<Plan>,
    /// Those that were carried out, and so have verdicts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub judged: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub studies: Vec<StudyPlan>,
    /// The cases whose history was lost. Later runs fail too, until one of them is accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost_histories: Vec<String>,
    /// The harness's time, by case.
    pub timings: BTreeMap<String, Vec<PhaseTime>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Summary {
    /// A summary states its own version, since it is not replaced in one step with the metadata.
    pub format_version: u32,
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
    /// The assessment of the measurement, with its findings.
    #[serde(skip_serializing_if = "Metrics::is_empty")]
    pub metrics: Metrics,
    /// What went wrong outside the measurement.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    /// What the scenario's checks, the deployment, the client and the exports warned of.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,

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
    /// A short trial of a study sent only this share of the load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_share: Option<f64>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<RunSeconds>,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    #[default]
    Failed,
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
    #[serde(skip_serializing_if = "Hardware::is_unknown")]
    pub hardware: Hardware,
    /// Equal for runs on the very same engines. It is there only where engines may serve several runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engines_id: Option<String>,
    /// Under `--test-threads`, these cases were on the same nodes at the same time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ran_beside: Vec<String>,
    /// What a provider installed and set, such as a chart's version or `gateway.env.ROUTING_ALGORITHM`.
    pub stack: BTreeMap<String, String>,
    /// What the scenario asked of the engines: its variables, their flags and a hash of the manifest.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub setup: BTreeMap<String, String>,
    /// A hash of each file that a local server's command names, and that the server did not change.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, String>,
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

impl Metadata {
    /// A study's runs are no tests, and one that fails is a finding of the study.
    pub fn is_of_a_study(&self, key: &RunKey) -> bool {
        self.studies.iter().any(|study| study.point_of(key).is_some())
    }
}

impl Summary {
    pub fn new(scenario: &str, mut results: Vec<CaseResult>, generated_at: Timestamp) -> Self {
        results.sort_by_cached_key(|result| result.testcase.to_string());
        let successful = results.iter().filter(|result| result.status == Status::Passed).count();
        Self {
            format_version: FORMAT_VERSION,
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
        self.results.iter().filter_map(|result| result.gpu_seconds).reduce(|sum, time| sum + time)
    }

    pub fn result(&self, key: &RunKey) -> Option<&CaseResult> {
        self.results.iter().find(|result| result.testcase == *key)
    }
}

impl CaseResult {
    pub fn metric(&self, metric: Metric) -> Option<f64> {
        self.metrics.number(metric)
    }

    /// Derives the status and the sentences from the faults, the remarks and the findings. Nothing else sets them.
    pub fn conclude(&mut self) {
        let errors = [self.metrics.failures(), self.faults.iter().map(Fault::to_string).collect()].concat();
        self.status = if errors.is_empty() { Status::Passed } else { Status::Failed };
        self.error = (!errors.is_empty()).then(|| errors.join("\n"));
        let assessed = self.metrics.findings().warnings.iter().map(ToString::to_string);
        let misses = self.metrics.misses().into_iter().map(|miss| format!("misses the SLO: {miss}"));
        let found = assessed.chain(misses).filter(|warning| !self.remarks.contains(warning));
        self.warnings = self.remarks.iter().cloned().chain(found).collect();
    }

    /// The Go brixbench passes a case in which no request succeeded. For a search's step, that is only a miss.
    pub fn has_failed(&self) -> bool {
        self.status == Status::Failed || (self.nothing_succeeded() && !self.metrics.misses_slo())
    }

    /// Whether a resumed run measures it again. What counts against the server stays, since a retry would hide it.
    pub fn may_be_retried(&self) -> bool {
        let invalid = || self.metrics.findings().invalid.iter();
        let was_cut_short = !self.finished || invalid().any(Invalid::is_the_clients_fault);
        was_cut_short && !invalid().any(Invalid::is_lasting)
    }

    /// Then `vllm bench serve` writes its latencies as zeros.
    pub fn nothing_succeeded(&self) -> bool {
        self.metric(Metric::Completed) == Some(0.0)
    }
}

/// Groups the runs of one case into samples. The further loads of a repeat follow it, and belong to its sample.
pub fn samples(runs: &[CaseResult]) -> impl Iterator<Item = &[CaseResult]> + Clone {
    runs.chunk_by(|CaseResult { testcase: before, .. }, CaseResult { testcase: next, .. }| {
        next.load() > before.load() && next.number() == before.number() && next.case == before.case
    })
}
