//! From a case's evidence to its metrics and findings. The harness and `analyze` both come here, and every later step
//! reads only the stored result, so none of them can disagree.

mod cost;
mod counters;
mod cross_check;
mod drill;
mod energy;
mod engine_metrics;
pub(crate) mod expectations;
mod hardware;
pub(crate) mod slo_usage;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use brixbench_model::{
    CaseResult, Evidence, Findings, Hardware, HeaderCounts, Invalid, Metric, Metrics, Tenancy, Warning,
};
use brixbench_store::files;

use self::counters::Counters;
pub use self::energy::Consumption;
pub use self::engine_metrics::{Account, ClientLoad, Span, engine_metrics};
use crate::analysis::{Analysis, AnalyzeOptions, analyze};
use crate::{validity, vllm};

/// What the load client saw.
pub enum ClientResults {
    Records(Box<Analysis>),
    /// Some releases of vLLM's client give only metrics, from which no timeslices can be made.
    Summary(Box<Metrics>),
}

pub struct Assessment {
    /// The metrics hold the findings.
    pub metrics: Metrics,
    hardware: Hardware,
    requests_per_pod: Option<BTreeMap<String, u64>>,
    counter_rises: Option<BTreeMap<String, f64>>,
}

impl ClientResults {
    /// Reads what a client left in a case's folder. `max_error_rate` is for results that have no records to state it.
    pub fn read(folder: &Path, options: &AnalyzeOptions, max_error_rate: f64) -> Result<Self> {
        let (records, vllm_results) = (folder.join(files::RECORDS), folder.join(files::VLLM_RESULTS));
        if records.exists() || !vllm_results.exists() {
            return Ok(Self::Records(analyze(&records, options)?.into()));
        }
        let (mut metrics, reason) = vllm::read_summary(&vllm_results)?;
        let mut findings = validity::check(&metrics, max_error_rate);
        findings.warnings.push(Warning::NoTimeslices { reason });
        metrics.findings = Some(findings);
        Ok(Self::Summary(metrics.into()))
    }

    pub fn analysis(&self) -> Option<&Analysis> {
        if let Self::Records(analysis) = self { Some(analysis) } else { None }
    }

    pub fn metrics(&self) -> &Metrics {
        match self {
            Self::Records(analysis) => &analysis.metrics,
            Self::Summary(metrics) => metrics,
        }
    }

    /// vLLM's client does not record response headers.
    pub fn headers(&self) -> Option<&HeaderCounts> {
        self.analysis().filter(|analysis| analysis.header.imported.is_none()).map(|analysis| &analysis.header_counts)
    }

    /// Writes `bench_results.json` with the assessment's metrics, and the timeslices.
    pub fn write(self, assessment: &Assessment, folder: &Path) -> Result<()> {
        match self {
            Self::Records(mut analysis) => {
                analysis.metrics.clone_from(&assessment.metrics);
                analysis.write(folder)
            }
            Self::Summary(_) => files::write_json(&folder.join(files::BENCH_RESULTS), &assessment.metrics),
        }
    }
}

pub fn assess(client: &ClientResults, evidence: &Evidence) -> Assessment {
    let mut metrics = client.metrics().clone();
    let mut findings = metrics.findings.take().unwrap_or_default();
    let counters = evidence.engines.as_ref().map(Counters);
    let rise = |name: &String| Some((name.clone(), counters?.rise(name)?));
    let counter_rises = evidence.criteria.counters.iter().filter_map(rise).collect();

    if let Some(share) = counters.and_then(|counters| counters.0.fetch_share) {
        metrics.set(Metric::MetricsFetchShare, share);
    }
    cost::add(evidence, &mut metrics, &mut findings);
    let is_steady = |counters: &Counters| counters.0.tenancy != Tenancy::Elastic && evidence.interruption.is_none();
    if let Some(counters) = counters.filter(is_steady) {
        add_engines(counters, &mut metrics, &mut findings);
    }
    evidence.startup.into_iter().for_each(|startup| drill::add_startup(startup, &mut metrics));
    let hardware = hardware::add(evidence, client.analysis(), &mut metrics, &mut findings);
    match &evidence.interruption {
        Some(cause) if evidence.engines_changed => findings.invalid.insert(0, Invalid::EnginesChanged(cause.clone())),
        Some(cause) => findings.invalid.insert(0, Invalid::Interrupted(cause.clone())),
        None => {
            if let Some(analysis) = client.analysis().filter(|_| !evidence.events.is_empty()) {
                drill::add(&evidence.events, analysis, &mut metrics, &mut findings);
            }
            findings.invalid.extend_from_slice(&evidence.audit);
            let completed = metrics.number(Metric::Completed).unwrap_or(0.0) as u64;
            findings.invalid.extend(expectations::missing_proofs(
                evidence,
                &counter_rises,
                client.headers(),
                completed,
            ));
            expectations::judge(&evidence.criteria, client.analysis(), &mut metrics, &mut findings);
        }
    }

    let carried = &evidence.carried;
    carried.all().for_each(|(metric, value)| metrics.set(metric, value));
    metrics.meets_slo = metrics.meets_slo.or(carried.meets_slo);
    findings.invalid.extend_from_slice(&carried.findings().invalid);
    metrics.findings = Some(findings);

    let routed = client.headers().and_then(|headers| headers.get("target-pod").cloned());
    let requests_per_pod = routed.or(counters.map(Counters::requests_per_pod));
    Assessment { metrics, hardware, requests_per_pod, counter_rises: counters.map(|_| counter_rises) }
}

fn add_engines(counters: Counters, metrics: &mut Metrics, findings: &mut Findings) {
    findings.warnings.extend(counters.warnings());
    if let Some(account) = counters.account(metrics) {
        account.metrics.into_iter().for_each(|(metric, value)| metrics.set(metric, value));
        findings.warnings.extend(account.imbalance);
        if account.has_transfers {
            cross_check::correct_cached_share(metrics);
        }
    }
    if let Some(queries) = counters.rise("vllm:mm_cache_queries").filter(|queries| *queries > 0.0) {
        metrics.set(Metric::ServerImageCacheHitShare, counters.rise("vllm:mm_cache_hits").unwrap_or(0.0) / queries);
    }
    cross_check::against_engines(counters, metrics, findings);
}

impl Assessment {
    pub fn apply_to(&self, result: &mut CaseResult) {
        result.metrics.clone_from(&self.metrics);
        result.provenance.hardware.clone_from(&self.hardware);
        if let Some(requests) = &self.requests_per_pod {
            result.provenance.requests_per_pod.clone_from(requests);
        }
        if let Some(rises) = &self.counter_rises {
            result.provenance.counter_rises.clone_from(rises);
        }
        result.conclude();
    }
}
