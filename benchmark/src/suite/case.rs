//! The life of a case: deploy, measure, collect, judge, store, tear down. The last three happen whatever came before.

use std::path::Path;

use anyhow::{Context, Result};
use brixbench_deploy::metrics::Sampler;
use brixbench_deploy::{Deployment, Reporter, local};
use brixbench_model::run::{CaseResult, Provenance, Status};
use brixbench_model::{files, redact};
use brixbench_scenario::{Case, ClientKind, Provider, Scenario, Serving, Source, Workload};
use jiff::Timestamp;

use super::client::Client;
use super::job::{self, Load};
use super::measure::{Measured, Measurement};
use super::store::Store;
use super::{Runner, expect, inputs};

/// What the summary says from a case's start, so that it is true after a kill.
const UNFINISHED: &str = "the run ended before this case finished";

pub struct Live {
    key: String,
    deployment: Deployment,
}

/// One run of a case: the first, a repeat, or a step of a capacity search.
pub struct Attempt<'a> {
    pub scenario: &'a Scenario,
    pub case: &'a Case,
    pub name: String,
    pub workload: &'a Workload,
}

pub fn run_name(case: &str, number: u32) -> String {
    if number == 1 { case.into() } else { format!("{case}{}{number}", files::REPEAT) }
}

/// On a warm deployment vLLM's client needs another seed. That moves its arrivals too, which the arms of a comparison
/// cannot afford, and does not help where the prompts come from a file.
fn may_change_seed(scenario: &Scenario, case: &Case) -> bool {
    let is_arm = |name: &str| scenario.case(name).is_some_and(|arm| arm.deployment_key == case.deployment_key);
    !case.workload.options.dataset_name.is_file() && !scenario.comparisons.iter().any(|plan| plan.arms().any(is_arm))
}

pub fn fail(result: &mut CaseResult, cause: &str) {
    result.status = Status::Failed;
    result.error = Some(result.error.take().map_or(cause.into(), |earlier| format!("{earlier}\n{cause}")));
}

impl Runner {
    /// Runs a case for the `number`th time, unless that has been done. `next` is the case that will run after it.
    pub async fn run_case(
        &mut self,
        scenario: &Scenario,
        store: &mut Store,
        case: &Case,
        number: u32,
        next: Option<&Case>,
    ) -> Result<CaseResult> {
        let name = run_name(&case.name, number);
        if let Some(result) = store.result(&name).filter(|result| result.finished) {
            self.console.heading(&format!("  {name} has finished before"));
            return Ok(result.clone());
        }
        if number > 1 {
            self.console.heading(&format!("  {name}"));
        }
        let attempt = Attempt { scenario, case, name, workload: &case.workload };
        let mut result = self.describe(&attempt);
        result.repeat_of = (number > 1).then(|| case.name.clone());
        self.measure(&attempt, store, &mut result).await;
        if result.finished {
            expect::broken_bounds(&case.expect.bounds, &result).iter().for_each(|bound| fail(&mut result, bound));
        }
        // A second run of one case must not share the first one's deployment, or they would not be two samples.
        let keep = next.is_some_and(|next| next.deployment_key == case.deployment_key && next.name != case.name);
        let keep = keep
            && (result.benchmark_kind.as_deref() != Some(ClientKind::VllmBench.name())
                || may_change_seed(scenario, case));
        self.conclude(store, result, keep).await
    }

    /// A result with all that is known beforehand.
    pub fn describe(&self, attempt: &Attempt) -> CaseResult {
        let Attempt { scenario, case, name, workload } = attempt;
        let (load, stack) = (Load::of(scenario, case, workload, &self.settings), case.serving.stack());
        let options = &load.job.options;
        let (shape, workload_hash) = workload.shape(options);
        let mut topology = stack.map(|stack| stack.topology.clone());
        let mut commit = None;
        if let (Some(Provider::Aibrix(aibrix)), Some(topology)) = (stack.map(|stack| &stack.provider), &mut topology) {
            topology.routing = workload.routing_strategy().or(topology.routing.take());
            if let Source::Commit(revision) = &aibrix.source {
                commit = Some(revision.clone());
            }
        }
        CaseResult {
            testcase: name.clone(),
            benchmark_kind: Some(load.client.name().into()),
            version: stack.and_then(|stack| stack.provider.version()).map(Into::into),
            commit,
            error: Some(UNFINISHED.into()),
            provider: case.serving.provider_name().into(),
            simulated: load.job.simulation.is_some(),
            simulation: load.job.simulation,
            started_at: Some(Timestamp::now()),
            sweep: case.sweep.clone(),
            slo_ms: options.goodput.iter().map(|limit| (limit.metric.to_string(), limit.ms)).collect(),
            provenance: Provenance {
                workload_hash,
                workload: shape,
                case_hash: case.fingerprint(),
                engine_type: case.engine_type.clone(),
                namespace: stack.filter(|_| load.in_pod).map(|stack| stack.namespace.clone()),
                topology,
                ..Default::default()
            },
            ..Default::default()
        }
    }

    /// Fills in the result, and leaves the deployment in `self.live`.
    pub async fn measure(&mut self, attempt: &Attempt<'_>, store: &mut Store, result: &mut CaseResult) {
        let outcome = self.try_measure(attempt, store, result).await;
        result.finished = outcome.is_ok();
        result.error = None;
        result.status = Status::Passed;
        let faults = outcome.unwrap_or_else(|error| vec![format!("{error:#}")]);
        faults.iter().for_each(|fault| fail(result, &self.redactor.scrub(fault)));
    }

    /// Gives the reasons why a whole measurement is not valid.
    async fn try_measure(
        &mut self,
        attempt: &Attempt<'_>,
        store: &mut Store,
        result: &mut CaseResult,
    ) -> Result<Vec<String>> {
        let Attempt { scenario, case, name, workload } = attempt;
        let key = format!("{}\n{}", scenario.name, case.deployment_key);
        if let Some(live) = &self.live
            && (live.key != key || !live.deployment.is_intact().await)
        {
            self.release().await?;
        }
        let folder = store.fresh_case_dir(name)?;
        store.put(result)?;
        let mut load = Load::of(scenario, case, workload, &self.settings);
        load.job.api_key.iter().for_each(|key| self.redactor.remember(key));
        inputs::store_case(case, &folder, &mut self.redactor)?;
        self.console.hide(&self.redactor);
        case.warnings.iter().for_each(|warning| self.warn(warning));
        self.announce(&load, workload);
        self.stop.unless_stopped(load.fetch_tokenizer()).await?;
        if let Some(locks) = &self.locks {
            self.stop.unless_stopped(locks.verify()).await?;
        }

        let (is_reused, ui) = (self.live.is_some(), self.ui());
        // A case in another namespace would otherwise wait for the GPUs of a kept one.
        while let Some(kept) = self.kept.pop_if(|_| self.settings.reset) {
            ui.phase("reset");
            kept.remains().iter().for_each(|what| ui.note(&format!("removing {what}")));
            self.stop.unless_stopped(kept.teardown()).await?;
        }
        let live = match self.live.take() {
            Some(live) => live,
            None => Live { key, deployment: self.deployment(case, &load)? },
        };
        let deployment = &self.live.insert(live).deployment;
        self.stop.set_deployed(deployment.remains());
        let (mut client, mut measured) = (Client::new(deployment, load.client, workload, name), Measured::default());
        let measurement = Measurement {
            deployment,
            is_reused,
            proves_by_log: !case.expect.logs.is_empty(),
            metrics_urls: if job::is_simulated(case, &self.settings) { &[] } else { &case.metrics_urls },
            folder: &folder,
            stop: &self.stop,
            ui: ui.clone(),
        };
        let outcome = measurement.run(&mut client, &mut load.job, &mut measured).await;

        ui.phase("collect");
        if let Err(error) = client.finish(&folder, &mut self.redactor).await {
            ui.warn(&format!("the client's evidence is missing: {error:#}"));
        }
        let observed = deployment.collect(&folder, &mut self.redactor).await;
        result.gateway_url = deployment.url().map(redact::text);
        if let Some(commit) = observed.resolved_commit {
            result.resolved_commit =
                Some(commit.chars().take(if self.settings.gateway_commit.is_some() { 40 } else { 7 }).collect());
            result.commit = Some(commit);
        }
        (result.provenance.pods, result.provenance.stack) = (observed.pods, observed.stack);
        result.provenance.stack.values_mut().for_each(|value| *value = self.redactor.scrub(value));
        if load.job.options.seed != workload.options.seed {
            result.provenance.stack.insert("client.seed".into(), load.job.options.seed.to_string());
        }
        let recorded = record(&measured, case, &folder, result);
        outcome.and(recorded)?;
        let missing = expect::missing_proofs(&case.expect, &measured, result, &folder);
        Ok(measured.invalid.into_iter().chain(missing).map(|reason| format!("invalid: {reason}")).collect())
    }

    /// Stores the result, tears down unless the next case shares the deployment, and stores it again.
    pub async fn conclude(&mut self, store: &mut Store, mut result: CaseResult, keep: bool) -> Result<CaseResult> {
        // A failure here shows again below, and must not keep the teardown from running.
        let _ = store.put(&result);
        if keep && result.finished && self.stop.reason().is_none() {
            self.console.note("the deployment stays for the next case");
        } else if let Err(error) = self.release().await {
            fail(&mut result, &self.redactor.scrub(&format!("teardown failed: {error:#}")));
        }
        result.finished_at = Some(Timestamp::now());
        if self.stop.reason().is_none() {
            self.exports.push(store.scenario(), &result, &self.console).await;
        }
        let (times, warnings) = self.console.take();
        store.set_times(&result.testcase, times);
        result.warnings.extend(warnings);
        store
            .put(&result)
            .with_context(|| result.error.clone().unwrap_or("the case passed, but its result is not stored".into()))?;
        Ok(result)
    }

    /// Tears down the live deployment, or lets it stay where cleanup is off.
    pub async fn release(&mut self) -> Result<()> {
        let Some(Live { deployment, .. }) = self.live.take() else { return Ok(()) };
        if !self.settings.cleanup {
            deployment.remains().iter().for_each(|what| self.console.note(&format!("keeping {what}")));
            self.kept.push(deployment);
            return Ok(());
        }
        self.console.phase("teardown");
        if let Some(locks) = &self.locks {
            locks.verify().await?;
        }
        deployment.teardown().await?;
        self.stop.set_deployed(None);
        Ok(())
    }

    fn deployment(&self, case: &Case, load: &Load) -> Result<Deployment> {
        let (settings, ui) = (&self.settings, &self.ui());
        Ok(match (&case.serving, load.job.simulation) {
            (Serving::Kubernetes(stack), Some(simulation)) if !load.in_pod => {
                let topology = job::simulated_topology(stack, &case.workload);
                Deployment::local(local::simulator(&topology, simulation.speedup)?, settings, ui)
            }
            (Serving::Kubernetes(stack), _) => {
                Deployment::on_cluster(self.cluster.as_ref().context("no cluster")?, stack)
            }
            (Serving::Process(processes), _) => Deployment::local(processes.clone(), settings, ui),
            (Serving::Endpoint(url), _) => Deployment::endpoint(url.as_str(), settings, ui),
        })
    }

    fn announce(&self, load: &Load, workload: &Workload) {
        if let Some(simulation) = load.job.simulation.filter(|simulation| simulation.speedup > 1.0) {
            let (speedup, requests, all) = (simulation.speedup, simulation.requests, simulation.original_requests);
            let count = if load.job.options.duration.is_some() {
                "a shorter time".into()
            } else {
                format!("{requests} of {all} requests")
            };
            self.console.note(&format!("simulated at {speedup} times the speed, with {count}"));
        }
        if !load.in_pod && workload.clients > 1 {
            self.console.note(&format!("off a cluster, one client sends the load of all {}", workload.clients));
        }
    }
}

/// Puts what was measured into the result.
fn record(measured: &Measured, case: &Case, folder: &Path, result: &mut CaseResult) -> Result<()> {
    result.metrics = measured.metrics.clone();
    let provenance = &mut result.provenance;
    let routed = measured.headers.as_ref().and_then(|headers| headers.get("target-pod").cloned());
    provenance.requests_per_pod =
        routed.or_else(|| measured.sampler.as_ref().map(Sampler::requests_per_pod)).unwrap_or_default();
    let rise = |counter: &String| Some((counter.clone(), measured.sampler.as_ref()?.rise(counter)?));
    provenance.counter_rises = case.expect.counters.iter().filter_map(rise).collect();
    let path = folder.join(files::BENCH_RESULTS);
    if path.exists() {
        if let Some(name) = &case.workload.result_filename {
            std::fs::copy(&path, folder.join(name)).with_context(|| format!("cannot write {name}"))?;
        }
        result.result_path = Some(std::path::absolute(path)?);
    }
    Ok(())
}
