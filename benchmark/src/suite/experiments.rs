//! A scenario's experiments: comparisons and capacity searches. Their trials are results of the scenario's run.

use std::time::Duration;

use anyhow::Result;
use brixbench_model::{Capacity, CaseResult, Grade, Outcome, Plan, RunKey, Searched};
use brixbench_scenario::Case;
use brixbench_stats::experiment::capacity::CapacitySearch;
use brixbench_stats::experiment::{CaseTrial, Experiment};
use brixbench_store::files;

use super::{Runner, Shared};
use crate::driver::{Bench, Driver, End};
use crate::log::Log;

impl Bench<CaseTrial, CaseResult> for Runner<'_> {
    fn outcomes(&self) -> Vec<CaseResult> {
        self.store.lock().all_settled().cloned().collect()
    }

    fn label(&self, trial: &CaseTrial) -> String {
        trial.to_string()
    }

    fn measure(&mut self, trial: CaseTrial) -> Result<()> {
        let Shared { runtime, stop, .. } = self.shared;
        let limit = trial.study.and_then(|study| Duration::try_from_secs_f64(study.seconds_left?).ok());
        self.stop = limit.map_or(stop.clone(), |limit| stop.with_budget(runtime, limit));
        runtime.block_on(self.run_trial(trial)).map(drop)
    }
}

impl Runner<'_> {
    pub fn drive<E: Experiment<Trial = CaseTrial, Outcome = CaseResult>>(
        &mut self,
        experiment: &E,
    ) -> Result<End<E::Answer>> {
        Driver { console: self.console, stop: &self.shared.stop, budget: None }.run(experiment, self)
    }

    /// A case is one trial, unless it asks for an experiment.
    pub fn run_case(&mut self, case: &Case, followed_by: Option<&Case>) -> Result<CaseResult> {
        let key = RunKey::nth(&case.name, 1);
        if let Some(result) = self.store.lock().settled(&key) {
            self.console.heading(&format!("  {key} has finished before"));
            return Ok(result.clone());
        }
        if let Some(capacity) = case.capacity {
            return self.search_capacity(case, capacity);
        }
        let trial = CaseTrial { followed_by: followed_by.map(|next| next.name.clone()), ..CaseTrial::of(key) };
        self.shared.runtime.block_on(self.run_trial(trial))
    }

    /// Each step is a result of its own, and all use one deployment.
    fn search_capacity(&mut self, case: &Case, capacity: Capacity) -> Result<CaseResult> {
        let (mut outcome, _) = self.begin(RunKey::nth(&case.name, 1), case, &case.workload);
        self.store.lock().put(outcome.result())?;
        let search = CapacitySearch { case: &case.name, capacity, bounds: &case.expect.bounds };
        if let End::Answered(()) = self.drive(&search)? {
            search.conclude(&self.outcomes(), &mut outcome.facts);
        }
        // The steps have counted all GPU time but that of the teardown.
        outcome.hold_gpus(case, None, true);

        let result = &outcome.facts;
        if let Some(level) = result.metric(capacity.over.metric()) {
            let label = if result.simulated { " (simulated)" } else { "" };
            let answer = if capacity.over == Searched::Replicas { "fewest" } else { "capacity" };
            let missed =
                result.metric(capacity.over.missed_metric()).map(|missed| format!("; the SLO is missed with {missed}"));
            let found = capacity.over.show(level) + &missed.unwrap_or_default();
            self.console.heading(&format!("  {answer}: {found}{label}"));
            outcome.show_findings();
            files::write_json(
                &self.store.lock().case_dir(&result.testcase).join(files::BENCH_RESULTS),
                &result.metrics,
            )?;
        }
        self.shared.runtime.block_on(self.conclude(&mut outcome, false))
    }

    /// The arms' own tests were the first pair.
    pub fn compare(&mut self, plan: &Plan) -> Result<(Grade, String)> {
        let noise = self.learn_noise(plan)?;
        let plan = &self.store.lock().with_noise(plan, noise);
        self.drive(plan)?;
        // Shared engines may serve the next comparison, and go when something else is wanted.
        if !self.scenario.case(&plan.baseline).is_some_and(|case| case.shares_engines) {
            self.release()?;
        }
        self.store.lock().judge(plan)?;
        Ok(self.announce(&plan.name))
    }

    pub fn release(&mut self) -> Result<()> {
        let log = Log::new(self.console);
        let released = self.shared.runtime.block_on(self.pool.release(log.clone()));
        log.end_phase();
        released
    }

    /// Shows a test's verdicts. Gives the gravest grade, and the reasons of what did not pass.
    pub fn announce(&self, test: &str) -> (Grade, String) {
        let (mut worst, mut reasons) = (Grade::Passed, Vec::new());
        let store = self.store.lock();
        for (verdict, grade) in store.verdicts_of(test) {
            let baseline = if verdict.history.is_some() { "its history" } else { &verdict.baseline };
            let line = format!("{} against {baseline}: {}: {}", verdict.candidate, verdict.outcome, verdict.account());
            self.console.heading(&format!("  {line}"));
            for sentence in verdict.explanation.iter().filter(|it| it.cause.is_some()).flat_map(|it| &it.sentences) {
                self.console.heading(&format!("  {sentence}"));
            }
            worst = worst.max(grade);
            if verdict.outcome != Outcome::Pass {
                reasons.push(line);
            }
            if grade == Grade::Inconclusive && store.allows_doubt(test) && !verdict.is_tolerable_doubt() {
                reasons.push(
                    "`allowInconclusive` covers neither a lost history nor a change of over twice the threshold".into(),
                );
            }
        }
        (worst, reasons.join("\n"))
    }
}
