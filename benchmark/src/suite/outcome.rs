//! How one run of a case went, and the result that is stored of it.

use std::sync::Arc;

use brixbench_deploy::{Observed, Reporter};
use brixbench_model::{
    CaseResult, Fault, GpuTime, Metric, PodFacts, Provenance, RunKey, RunSeconds, Telemetry, Topology, joined,
};
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Case, Provider, Source, Workload, hash_of_shape};
use brixbench_stats::assess::ClientResults;
use brixbench_store::redact;
use jiff::Timestamp;

use super::job::ClientSetup;
use crate::inputs;
use crate::log::Log;

pub struct CaseOutcome {
    /// [`Self::result`] adds the log's warnings, and derives the status.
    pub facts: CaseResult,
    pub log: Arc<Log>,
    /// The GPUs that the engines held, and whether they held them before this run.
    gpus: u32,
    were_running: bool,
    /// In an elastic case each pod's GPU time during the load is known.
    pub has_followed_pods: bool,
}

impl CaseOutcome {
    /// Starts with all that is known before the case runs.
    pub fn begin(key: RunKey, case: &Case, workload: &Workload, load: &ClientSetup, log: Arc<Log>) -> Self {
        let (stack, options) = (case.serving.stack(), &load.job.options);
        let mut shape = workload.shape(options);
        if !case.events.is_empty() {
            shape.insert("events".into(), joined(&case.events, "; ").into());
        }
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
            faults: vec![Fault::Unfinished],
            sweep: case.sweep.clone(),
            slo_ms: workload.options.goodput.iter().map(|limit| (limit.metric.to_string(), limit.ms)).collect(),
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
        Self { facts, log, gpus: 0, were_running: false, has_followed_pods: false }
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

    /// Counts the GPUs of the observed pods, or else those that were seen in use, unless the scenario states them.
    pub fn hold_gpus(&mut self, case: &Case, seen: Option<&Telemetry>, were_running: bool) {
        let of_pods = self.scheduled_pods().map(|pod| pod.gpus).reduce(|a, b| a + b);
        let seen = seen.filter(|seen| !seen.simulated).map(|seen| seen.gpus.len() as u32);
        self.gpus = case.gpus.or(of_pods).or(seen).unwrap_or(0);
        self.were_running = were_running;
    }

    /// Gives their number, and the type and number of each pod's. The simulator holds none, and models some.
    pub fn gpus_that_served(&self, is_simulator: bool) -> (u32, Vec<(Option<String>, u32)>) {
        let modelled = self.facts.provenance.topology.as_ref().filter(|_| is_simulator).map(Topology::gpus);
        let by_pod = self.scheduled_pods().filter(|pod| pod.gpus > 0).map(|pod| (pod.gpu_type.clone(), pod.gpus));
        (modelled.unwrap_or(self.gpus), by_pod.collect())
    }

    fn scheduled_pods(&self) -> impl Iterator<Item = &PodFacts> {
        self.facts.provenance.pods.iter().filter(|pod| pod.node.is_some())
    }

    /// Counts the phases that have ended so far.
    pub fn count_time(&mut self) {
        self.facts.seconds = Some(RunSeconds::of(&self.log.times()));
        let mut time = GpuTime::of(self.gpus, &self.log.times(), self.were_running);
        if self.has_followed_pods {
            time.measuring = self.facts.metric(Metric::GpuSeconds).unwrap_or(time.measuring);
        }
        self.facts.gpu_seconds = (self.gpus > 0).then_some(time);
    }

    /// Notes what counted the prompts, and the seed where it is not the workload's.
    pub fn add_client(&mut self, results: Option<&ClientResults>, other_seed: Option<u64>) {
        let provenance = &mut self.facts.provenance;
        let tokenizer = results.and_then(|results| results.analysis()?.header.tokenizer.as_deref());
        // The simulated target always takes the built-in tokenizer.
        if let Some(tokenizer) = tokenizer.filter(|_| !self.facts.simulated) {
            provenance.workload.insert("tokenizer".into(), tokenizer.into());
            provenance.workload_hash = hash_of_shape(&provenance.workload);
        }
        provenance.stack.extend(other_seed.map(|seed| ("client.seed".into(), seed.to_string())));
    }

    /// A search expects some steps to miss the SLO, so that is a plain note.
    pub fn show_findings(&self) {
        let metrics = &self.facts.metrics;
        metrics.events.iter().flatten().for_each(|event| self.log.note(&event.to_string()));
        let warnings = metrics.findings().warnings.iter().map(|warning| format!("warning: {warning}"));
        for line in warnings.chain(metrics.misses().iter().map(|miss| format!("misses the SLO: {miss}"))) {
            self.log.note(&line);
        }
    }

    /// The result as it is stored.
    pub fn result(&self) -> CaseResult {
        let mut result = self.facts.clone();
        result.remarks.extend(self.log.warnings().iter().map(|warning| redact::scrub(&warning.to_string())));
        result.conclude();
        // A server's message may repeat a secret that the client in its pod did not know of.
        result.error = result.error.as_deref().map(redact::scrub);
        result
    }
}
