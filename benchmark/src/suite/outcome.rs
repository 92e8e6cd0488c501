//! How one run of a case went, and the result that is stored of it.

use std::sync::Arc;

use brixbench_deploy::{Deployment, Observed, Reporter};
use brixbench_model::{CaseResult, Fault, GpuTime, Metric, Metrics, Provenance, RunKey, Status, Topology, joined};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Case, Provider, Source, Workload, hash_of_shape};
use brixbench_store::redact;
use jiff::Timestamp;

use super::job::Load;
use super::measure::Measured;
use super::{cost, inputs};
use crate::log::Log;

pub struct CaseOutcome {
    /// Its `status` and `error` are not kept up here: [`Self::result`] derives them.
    pub facts: CaseResult,
    /// None means that it passed.
    pub faults: Vec<Fault>,
    pub log: Arc<Log>,
    /// Those that the engines held, and whether they did before this run.
    gpus: u32,
    were_running: bool,
    /// Of an elastic case's load, in which each pod was followed.
    followed_gpu_seconds: Option<f64>,
}

impl CaseOutcome {
    /// With all that is known beforehand.
    pub fn begin(key: RunKey, case: &Case, workload: &Workload, load: &Load, log: Arc<Log>) -> Self {
        let (stack, options) = (case.serving.stack(), &load.job.options);
        let shape = workload.shape(options);
        let mut topology = stack.map(|stack| stack.topology.clone());
        let mut commit = None;
        if let (Some(Provider::Aibrix(aibrix)), Some(topology)) = (stack.map(|stack| &stack.provider), &mut topology) {
            topology.routing = workload.routing_strategy().or(topology.routing.take());
            if let Source::Commit(revision) = &aibrix.source {
                commit = Some(revision.clone());
            }
        }
        let facts = CaseResult {
            repeat_of: key.is_repeat().then(|| key.case.clone()),
            testcase: key,
            benchmark_kind: Some(load.client.name().into()),
            version: stack.and_then(|stack| stack.provider.version()).map(Into::into),
            commit,
            provider: case.serving.provider_name().into(),
            simulated: load.job.simulation.is_some(),
            simulation: load.job.simulation,
            started_at: Some(Timestamp::now()),
            sweep: case.sweep.clone(),
            slo_ms: options.goodput.iter().map(|limit| (limit.metric.to_string(), limit.ms)).collect(),
            expected_max: case.expect.bounds.iter().filter_map(|it| Some((it.metric.clone(), it.max?))).collect(),
            provenance: Provenance {
                workload_hash: hash_of_shape(&shape),
                workload: shape,
                case_hash: inputs::fingerprint(case).unwrap_or_default(),
                engine_type: case.engine_type.clone(),
                namespace: stack.filter(|_| load.in_pod).map(|stack| stack.namespace.clone()),
                topology,
                setup: case.setup.clone(),
                ..Default::default()
            },
            ..Default::default()
        };
        Self { facts, faults: vec![Fault::Unfinished], log, gpus: 0, were_running: false, followed_gpu_seconds: None }
    }

    pub fn add_observed(&mut self, observed: Observed, settings: &Settings) {
        let facts = &mut self.facts;
        if let Some(commit) = observed.resolved_commit {
            let length = if settings.gateway_commit.is_some() { 40 } else { 7 };
            facts.resolved_commit = Some(commit.chars().take(length).collect());
            facts.commit = Some(commit);
        }
        facts.provenance.pods = observed.pods;
        facts.provenance.stack = observed.stack.into_iter().map(|(key, value)| (key, redact::scrub(&value))).collect();
    }

    /// After [`Self::add_observed`].
    pub fn note_engines(&mut self, deployment: &Deployment, case: &Case, is_reused: bool) {
        let scheduled = self.facts.provenance.pods.iter().filter(|pod| pod.node.is_some());
        self.gpus = case.gpus.unwrap_or_else(|| scheduled.map(|pod| pod.gpus).sum());
        self.were_running = is_reused || deployment.was_running() || !case.serving.starts_engines();
    }

    /// Once the last phase has ended.
    pub fn count_gpu_time(&mut self) {
        let mut time = GpuTime::of(self.gpus, &self.log.times(), self.were_running);
        time.measuring = self.followed_gpu_seconds.unwrap_or(time.measuring);
        self.facts.gpu_seconds = (self.gpus > 0).then_some(time);
    }

    pub fn add_measured(&mut self, measured: &Measured, case: &Case) {
        self.facts.metrics = measured.figures.metrics.clone();
        let provenance = &mut self.facts.provenance;
        // The simulated target always takes the built-in one.
        if let Some(tokenizer) = measured.figures.tokenizer.as_deref().filter(|_| !self.facts.simulated) {
            provenance.workload.insert("tokenizer".into(), tokenizer.into());
            provenance.workload_hash = hash_of_shape(&provenance.workload);
        }
        if let Some(seed) = measured.seed.filter(|seed| *seed != case.workload.options.seed) {
            provenance.stack.insert("client.seed".into(), seed.to_string());
        }
        let Some(sampler) = &measured.sampler else { return };
        let routed = measured.figures.headers.as_ref().and_then(|headers| headers.get("target-pod").cloned());
        provenance.requests_per_pod = routed.unwrap_or_else(|| sampler.requests_per_pod());
        let rise = |counter: &String| Some((counter.clone(), sampler.rise(counter)?));
        provenance.counter_rises = case.expect.counters.iter().filter_map(rise).collect();
    }

    /// After [`Self::note_engines`] and [`Self::add_measured`]. Gives the figures that it adds.
    pub fn add_cost(&mut self, case: &Case, is_simulator: bool) -> Metrics {
        self.followed_gpu_seconds = self.facts.metric(Metric::GpuSeconds);
        let modelled = self.facts.provenance.topology.as_ref().filter(|_| is_simulator).map(Topology::gpus);
        let (figures, warning) = cost::figures(&self.facts, modelled.unwrap_or(self.gpus), case.price.as_ref());
        warning.into_iter().for_each(|warning| self.log.warn(warning));
        self.facts.metrics.extend(figures.0.clone());
        figures
    }

    /// The one place where faults and warnings become stored text.
    pub fn result(&self) -> CaseResult {
        let mut result = self.facts.clone();
        let has_failed = !self.faults.is_empty();
        result.status = if has_failed { Status::Failed } else { Status::Passed };
        result.error = has_failed.then(|| redact::scrub(&joined(&self.faults, "\n")));
        result.warnings.extend(self.log.warnings().iter().map(|warning| redact::scrub(&warning.to_string())));
        result
    }
}
