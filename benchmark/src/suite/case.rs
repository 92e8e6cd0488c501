//! The life of a case: deploy, measure, collect, judge, store, tear down. The last three happen whatever came before.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use brixbench_deploy::{Reporter, Ui};
use brixbench_model::{CaseResult, Fault, Invalid, Phase, RunKey, Warning};
use brixbench_scenario::{Case, ClientKind, Scenario, Serving, Workload};
use brixbench_store::{files, redact};
use jiff::Timestamp;

use super::client::Client;
use super::job::{self, Load};
use super::measure::Measurement;
use super::outcome::CaseOutcome;
use super::pool::DeploymentKey;
use super::{Runner, Shared, expect, inputs};
use crate::log::Log;

impl Runner<'_> {
    /// Runs a case for the `number`th time, unless that has been done. `next` is the case that will run after it.
    pub async fn run_case(&mut self, case: &Case, number: u32, next: Option<&Case>) -> Result<CaseResult> {
        let key = RunKey::nth(&case.name, number);
        if let Some(result) = self.store.settled(&key) {
            self.shared.console.heading(&format!("  {key} has finished before"));
            return Ok(result.clone());
        }
        if key.is_repeat() {
            self.shared.console.heading(&format!("  {key}"));
        }
        let (mut outcome, mut load) = self.begin(key, case, &case.workload);
        // Each pair draws its own arrivals and lengths, so that the bounds cover the workload's luck too.
        load.job.options.seed = load.job.options.seed.wrapping_add(u64::from(number - 1));
        let fits_next = next.is_some_and(|next| next.can_follow(case));
        let keep = case.shares_engines
            || (fits_next && (load.client == ClientKind::Native || may_change_seed(self.scenario, case)));
        self.attempt(&mut outcome, case, &case.workload, load).await;
        if outcome.facts.finished {
            outcome.faults.extend(expect::broken_bounds(&case.expect.bounds, &outcome.facts));
        }
        self.conclude(&mut outcome, keep).await
    }

    pub fn begin(&self, key: RunKey, case: &Case, workload: &Workload) -> (CaseOutcome, Load) {
        let load = Load::of(self.scenario, case, workload, &self.shared.settings);
        (CaseOutcome::begin(key, case, workload, &load, Log::new(&self.shared.console)), load)
    }

    /// Deploys, measures and collects. The deployment stays in the pool.
    pub async fn attempt(&mut self, outcome: &mut CaseOutcome, case: &Case, workload: &Workload, load: Load) {
        let ended = self.try_attempt(outcome, case, workload, load).await;
        outcome.facts.finished = ended.is_ok();
        outcome.faults = match ended {
            Ok(invalid) => invalid.into_iter().map(Fault::Invalid).collect(),
            Err(error) => vec![Fault::Aborted(error)],
        };
    }

    /// Gives the reasons why a whole measurement is not valid.
    async fn try_attempt(
        &mut self,
        outcome: &mut CaseOutcome,
        case: &Case,
        workload: &Workload,
        mut load: Load,
    ) -> Result<Vec<Invalid>> {
        let Shared { settings, stop, .. } = self.shared;
        let (ui, wanted): (Ui, _) = (outcome.log.clone(), DeploymentKey::of(self.scenario, case));
        self.pool.release_other_than(&wanted, ui.clone()).await?;
        let folder = self.store.fresh_case_dir(&outcome.facts.testcase)?;
        self.store.put(outcome.result())?;

        inputs::store_case(case, &folder)?;

        announce(case, workload, &load, &ui);
        stop.unless_stopped(load.fetch_tokenizer()).await?;

        let (deployment, is_reused) = self.pool.provide(wanted, case, &load, ui.clone()).await?;
        let mut client = Client::new(deployment, load.client, workload, &outcome.facts.testcase.to_string());
        let measurement = Measurement {
            deployment,
            is_reused,
            workload,
            proof: load.proof,
            log_patterns: &case.expect.logs,
            metrics_urls: if job::is_simulated(case, settings) { &[] } else { &case.metrics_urls },
            folder: &folder,
            stop,
            ui: &ui,
        };
        let mut measured = measurement.run(&mut client, load.job).await;

        ui.phase(Phase::Collect);
        if let Err(error) = client.finish(&folder).await {
            ui.warn(Warning::Client(format!("the client's evidence is missing: {error:#}")));
        }
        let observed = deployment.collect(&folder).await;
        outcome.facts.gateway_url = deployment.url().map(redact::text);
        outcome.add_observed(observed, settings);
        outcome.note_engines(deployment, case, is_reused);
        outcome.facts.provenance.engines_id = deployment.engines_id().filter(|_| case.shares_engines || settings.keep);
        outcome.add_measured(&measured, case);
        let cost = outcome.add_cost(case, job::is_simulated(case, settings));
        let stored = measured.figures.store_with(cost, &folder);
        let result_path =
            stored.and_then(|()| copy_result_file(case, &folder)).map(|path| outcome.facts.result_path = path);
        if let Some(error) = measured.error.take() {
            let never_answered =
                matches!(case.serving, Serving::Endpoint(_)) && measured.sampler.is_none() && stop.reason().is_none();
            return Err(if never_answered { anyhow!("{error:#}{}", brixbench_load::ignored_proxy()) } else { error });
        }
        result_path?;
        let missing = expect::missing_proofs(&case.expect, &measured, &outcome.facts, &folder);
        Ok([measured.figures.invalid, missing].concat())
    }

    /// Stores the result, tears down unless the next case shares the deployment, and stores it again.
    pub async fn conclude(&mut self, outcome: &mut CaseOutcome, keep: bool) -> Result<CaseResult> {
        let Shared { stop, exports, .. } = self.shared;
        // A failure here shows again below, and must not keep the teardown from running.
        let _ = self.store.put(outcome.result());
        if keep && outcome.facts.finished && stop.reason().is_none() {
            outcome.log.note("the deployment stays for the next case");
        } else if let Err(error) = self.pool.release(outcome.log.clone()).await {
            outcome.faults.push(Fault::Teardown(error));
        }
        outcome.facts.finished_at = Some(Timestamp::now());
        if stop.reason().is_none() {
            exports.push(&self.scenario.name, &outcome.result(), &outcome.log).await;
        }
        outcome.log.end_phase();
        outcome.count_gpu_time();
        let result = outcome.result();
        self.store.set_times(&result.testcase, outcome.log.times());
        let cause = || result.error.clone().unwrap_or("the case passed, but its result is not stored".into());
        self.store.put(result.clone()).with_context(cause)?;
        Ok(result)
    }
}

/// On a warm deployment vLLM's client needs another seed. That moves its arrivals too, which the arms of a comparison
/// cannot afford, and does not help where the prompts come from a file.
fn may_change_seed(scenario: &Scenario, case: &Case) -> bool {
    let is_arm = |name: &str| scenario.case(name).is_some_and(|arm| arm.deployment_key == case.deployment_key);
    !case.workload.options.dataset_name.is_file() && !scenario.comparisons.iter().any(|plan| plan.arms().any(is_arm))
}

fn announce(case: &Case, workload: &Workload, load: &Load, ui: &Ui) {
    for warning in &case.warnings {
        ui.warn(Warning::Scenario(warning.clone()));
    }
    if let Some(simulation) = load.job.simulation.filter(|simulation| simulation.speedup > 1.0) {
        let loads = load.job.options.loads();
        let noun = if loads.iter().all(|(_, load)| load.counts_sessions()) { "sessions" } else { "requests" };
        let amount = match loads.iter().find_map(|(_, load)| load.duration_s()) {
            Some(_) => "a shorter time".into(),
            None => format!("{} of {} {noun}", simulation.requests, simulation.original_requests),
        };
        ui.note(&format!("simulated at {} times the speed, with {amount}", simulation.speedup));
    }
    if !load.in_pod && workload.clients > 1 {
        ui.note(&format!("off a cluster, one client sends the load of all {}", workload.clients));
    }
}

/// Gives the result file's path, if there is one, and copies it to the name that the workload asks for.
fn copy_result_file(case: &Case, folder: &Path) -> Result<Option<PathBuf>> {
    let path = folder.join(files::BENCH_RESULTS);
    if !path.exists() {
        return Ok(None);
    }
    if let Some(name) = &case.workload.result_filename {
        std::fs::copy(&path, folder.join(name)).with_context(|| format!("cannot write {name}"))?;
    }
    Ok(Some(std::path::absolute(path)?))
}
