//! The life of a case: deploy, measure, collect, assess, store, tear down. The last three happen whatever came before.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use brixbench_deploy::{Reporter, Ui};
use brixbench_model::{
    Arrivals, Capacity, CaseResult, Class, Criteria, Fault, Load, Phase, RunKey, Searched, SweepPoint, Warning,
};
use brixbench_scenario::{Case, ClientKind, Scenario, Serving, Workload};
use brixbench_stats::assess::assess;
use brixbench_stats::experiment::{CaseTrial, comparison};
use brixbench_store::{files, logs, redact, write_evidence};
use jiff::Timestamp;
use regex::Regex;

use super::client::Client;
use super::errors::stored_text;
use super::job::{self, ClientSetup};
use super::measure::{Measured, Measurement};
use super::outcome::CaseOutcome;
use super::pool::DeploymentKey;
use super::{Runner, Shared, step};
use crate::inputs;
use crate::log::Log;

impl Runner<'_> {
    /// Gives the result of the trial's first load. A comparison may want further ones while the engines are there.
    pub async fn run_trial(&mut self, trial: CaseTrial) -> Result<CaseResult> {
        let (first, mut further) = self.run_load(trial.clone()).await?;
        while let Some(key) = further.filter(|_| self.shared.stop.reason().is_none()) {
            self.console.heading(&format!("  {key}"));
            (_, further) = self.run_load(CaseTrial { key, ..trial.clone() }).await?;
        }
        Ok(first)
    }

    /// Also gives the load that is to follow on the same engines.
    async fn run_load(&mut self, trial: CaseTrial) -> Result<(CaseResult, Option<RunKey>)> {
        let CaseTrial { key, load: level, length, followed_by, study } = trial;
        let case = self.scenario.case(&key.case).with_context(|| format!("there is no case {}", key.case))?;
        let at_level = level.map(|(over, level)| case.at(over, level)).transpose()?;
        let (case, is_step) = (at_level.as_ref().unwrap_or(case), level.is_some());
        let workload = &case.workload;
        let (mut outcome, mut load) = self.begin(key.clone(), case, workload);
        if let Some((over, level)) = level {
            let values = [(over.flag().into(), level.to_string())].into();
            outcome.facts.sweep = Some(SweepPoint { case: case.name.clone(), values });
        }
        if let Some(share) = study.and_then(|study| study.share) {
            step::shorten(&mut load.job, share);
            outcome.facts.load_share = Some(share);
        }
        if slo(case).is_some() {
            step::prepare(&mut load.job, case, slo(case), length);
        }
        outcome.facts.simulation = load.job.simulation;
        if study.is_some_and(|study| study.starts_afresh) {
            self.pool.release(outcome.log.clone()).await?;
        }
        load.job.options.seed = load.job.options.seed.wrapping_add(key.seed_offset());
        let fits_next =
            followed_by.and_then(|next| self.scenario.case(&next)).is_some_and(|next| next.can_follow(case));
        let keep = is_step
            || (study.is_some() && case.events.is_empty())
            || case.shares_engines
            || (fits_next && (load.client == ClientKind::Native || may_change_seed(self.scenario, case)));
        let may_load_again = !workload.repeats_its_prompts(load.client) && case.events.is_empty();

        let attempt = self.attempt(&mut outcome, case, workload, load).await;
        let result = &mut outcome.facts;
        result.finished = attempt.is_ok() && result.metrics.findings().interruption().is_none();
        result.faults = attempt.err().map(|error| Fault::Aborted(stored_text(&error))).into_iter().collect();
        // A point that crashes is a finding of its study, and is not tried again.
        let has_failed = !result.finished;
        result.finished |= study.is_some() && self.stop.reason().is_none();
        outcome.count_time();
        let further = if may_load_again { self.further_load(outcome.result()) } else { Ok(None) };
        let keep = !has_failed && (keep || matches!(further, Ok(Some(_))));
        Ok((self.conclude(&mut outcome, keep).await?, further?))
    }

    fn further_load(&self, latest: CaseResult) -> Result<Option<RunKey>> {
        let key = latest.testcase.clone();
        let store = self.store.lock();
        let mut plans = store.plans().iter().filter(|plan| plan.arms().any(|arm| arm == key.case)).peekable();
        if latest.has_failed() || plans.peek().is_none() {
            return Ok(None);
        }
        let earlier = store.all_settled().filter(|result| result.testcase != key).cloned();
        let results: Vec<_> = earlier.chain([latest]).collect();
        plans.find_map(|plan| comparison::further_load(plan, &results, &key).transpose()).transpose()
    }

    pub fn begin(&self, key: RunKey, case: &Case, workload: &Workload) -> (CaseOutcome, ClientSetup) {
        let load = ClientSetup::of(self.scenario, case, workload, &self.shared.settings);
        (CaseOutcome::begin(key, case, workload, &load, Log::new(self.console)), load)
    }

    /// Deploys, gathers the evidence, and stores it with its assessment. The deployment stays in the pool.
    async fn attempt(
        &mut self,
        outcome: &mut CaseOutcome,
        case: &Case,
        workload: &Workload,
        mut load: ClientSetup,
    ) -> Result<()> {
        let (settings, stop) = (&self.shared.settings, &self.stop);
        let (ui, wanted): (Ui, _) = (outcome.log.clone(), DeploymentKey::of(self.scenario, case));
        self.pool.release_other_than(&wanted, ui.clone()).await?;
        let (folder, earlier_attempts) = self.store.lock().fresh_case_dir(&outcome.facts.testcase)?;
        earlier_attempts.into_iter().for_each(|attempt| ui.warn(Warning::Scenario(attempt)));
        self.store.lock().put(outcome.result())?;

        inputs::store_case(case, &folder)?;

        announce(case, workload, &load, &ui);
        stop.unless_stopped(load.fetch_tokenizer()).await?;

        let processes = if let Serving::Process(processes) = &case.serving { Some(processes) } else { None };
        let files = processes.map(|processes| processes.file_hashes(&settings.root));
        let (deployment, is_reused) = self.pool.provide(wanted, case, &load, ui.clone()).await?;
        let mut client = Client::new(deployment, load.client, workload, &outcome.facts.testcase.to_string());
        let measurement = Measurement {
            deployment,
            is_reused,
            has_new_seed: outcome.facts.testcase.load() > 1,
            workload,
            proof: load.proof,
            case,
            event_time_scale: load.event_time_scale,
            metrics_urls: if job::is_simulated(case, settings) { &[] } else { &case.metrics_urls },
            is_simulated: job::is_simulated(case, settings),

            folder: &folder,
            stop,
            ui: &ui,
        };
        let measured = measurement.run(&mut client, load.job).await;

        ui.phase(Phase::Collect);
        if let Err(error) = client.finish(&folder).await {
            ui.warn(Warning::Client(format!("the client's evidence is missing: {error:#}")));
        }
        let observed = deployment.collect(&folder).await;
        outcome.facts.gateway_url = deployment.url().map(redact::text);
        outcome.add_observed(observed, settings);
        if let Some((processes, files)) = processes.zip(files) {
            outcome.facts.provenance.files = redact::copy(&processes.unchanged_files(&settings.root, files));
        }
        let seen = measured.as_ref().ok().and_then(|measured| measured.evidence.hardware.as_ref());
        outcome.hold_gpus(case, seen, is_reused || deployment.was_running() || !case.serving.starts_engines());
        outcome.facts.provenance.engines_id = deployment.engines_id().filter(|_| case.shares_engines || settings.keep);

        let Measured { results, mut evidence, samples, unmatched, seed } = measured.map_err(|error| {
            let never_answered = matches!(case.serving, Serving::Endpoint(_)) && stop.reason().is_none();
            if never_answered { anyhow!("{error:#}{}", brixbench_load::ignored_proxy()) } else { error }
        })?;
        outcome.add_client(results.as_ref(), Some(seed).filter(|seed| *seed != case.workload.options.seed));
        let Some(results) = results else { bail!(evidence.interruption.unwrap_or_default()) };
        evidence.criteria = criteria(case, workload);
        evidence.unmatched_logs = unmatched_in_logs(unmatched, &folder);
        (evidence.gpus, evidence.gpus_by_pod) = outcome.gpus_that_served(job::is_simulated(case, settings));

        // The result has its metrics before any file is written, so that a full disk does not lose them.
        let assessment = assess(&results, &evidence);
        assessment.apply_to(&mut outcome.facts);
        outcome.has_followed_pods = evidence.replicas.is_some();
        outcome.show_findings();
        write_evidence(&evidence, &folder)?;
        samples.iter().try_for_each(|samples| files::write_json(&folder.join(files::ENGINE_METRICS), samples))?;
        results.write(&assessment, &folder)?;
        outcome.facts.result_path = Some(copy_result_file(case, &folder)?);
        Ok(())
    }

    /// Stores the result, tears down unless the next case shares the deployment, and stores it again.
    pub async fn conclude(&mut self, outcome: &mut CaseOutcome, keep: bool) -> Result<CaseResult> {
        let Shared { stop, exports, .. } = self.shared;
        // A failure here shows again below, and must not keep the teardown from running.
        let _ = self.store.lock().put(outcome.result());
        if keep && outcome.facts.finished && stop.reason().is_none() {
            outcome.log.note("the deployment stays for the next case");
        } else if let Err(error) = self.pool.release(outcome.log.clone()).await {
            outcome.facts.faults.push(Fault::Teardown(stored_text(&error)));
        }
        outcome.facts.finished_at = Some(Timestamp::now());
        if stop.reason().is_none() {
            exports.push(&self.scenario.name, &outcome.result(), &outcome.log).await;
        }
        outcome.log.end_phase();
        outcome.count_time();
        let result = outcome.result();
        self.store.lock().set_times(&result.testcase, outcome.log.times());
        let cause = || result.error.clone().unwrap_or("the case passed, but its result is not stored".into());
        self.store.lock().put(result.clone()).with_context(cause)?;
        Ok(result)
    }
}

fn criteria(case: &Case, workload: &Workload) -> Criteria {
    let header = |(name, pattern): &(String, Regex)| (name.clone(), redact::scrub(pattern.as_str()));
    Criteria {
        bounds: case.expect.bounds.clone(),
        counters: case.expect.counters.clone(),
        headers: case.expect.headers.iter().map(header).collect(),
        has_goodput_limits: !workload.options.goodput.is_empty(),
        max_error_rate: workload.options.max_error_rate,
        price: case.price.clone(),
        search: slo(case),
    }
}

/// Gives the terms under which a miss of the SLO is a result, and not a failure. A study's fixed load has them too.
fn slo(case: &Case) -> Option<Capacity> {
    let is_paced = case.workload.load().classes.iter().all(|class| class.arrivals != Arrivals::Unpaced);
    let over = if is_paced { Searched::Rate } else { Searched::Concurrency };
    case.capacity.or((case.is_studied && case.has_slo()).then(|| Capacity::of_one_load(over)))
}

/// The patterns that the collected logs do not match either.
fn unmatched_in_logs(mut patterns: Vec<Regex>, folder: &Path) -> Vec<String> {
    for entry in folder.join(files::ENGINE_LOGS).read_dir().into_iter().flatten().flatten() {
        if !patterns.is_empty() {
            // A log that cannot be read proves nothing.
            let _ = File::open(entry.path()).and_then(|log| logs::strike_matching(log, &mut patterns));
        }
    }
    patterns.iter().map(|pattern| redact::scrub(pattern.as_str())).collect()
}

/// On a warm deployment vLLM's client needs another seed. That moves its arrivals too, which the arms of a comparison
/// cannot afford, and does not help where the prompts come from a file.
fn may_change_seed(scenario: &Scenario, case: &Case) -> bool {
    let is_arm = |name: &str| scenario.case(name).is_some_and(|arm| arm.deployment_key == case.deployment_key);
    !case.workload.options.dataset_name.is_file() && !scenario.comparisons.iter().any(|plan| plan.arms().any(is_arm))
}

fn announce(case: &Case, workload: &Workload, load: &ClientSetup, ui: &Ui) {
    for warning in &case.warnings {
        ui.warn(Warning::Scenario(warning.clone()));
    }
    if let Some(simulation) = load.job.simulation.filter(|simulation| simulation.speedup > 1.0) {
        let sent = Load::of(&load.job.options);
        let noun = if sent.classes.iter().all(Class::counts_sessions) { "sessions" } else { "requests" };
        let amount = match sent.duration_s() {
            Some(seconds) => format!("a load of {:.0} s in the model's time", seconds * simulation.speedup),
            None => format!("{} of {} {noun}", simulation.requests, simulation.original_requests),
        };
        ui.note(&format!("simulated at {} times the speed, with {amount}", simulation.speedup));
    }
    if !load.in_pod && workload.clients > 1 {
        ui.note(&format!("off a cluster, one client sends the load of all {}", workload.clients));
    }
}

/// Gives the result file's path, and copies it to the name that the workload asks for.
fn copy_result_file(case: &Case, folder: &Path) -> Result<PathBuf> {
    let path = folder.join(files::BENCH_RESULTS);
    if let Some(name) = &case.workload.result_filename {
        std::fs::copy(&path, folder.join(name)).with_context(|| format!("cannot write {name}"))?;
    }
    Ok(std::path::absolute(path)?)
}
