//! A scenario's comparison: the further runs of its arms, and the verdict.

use anyhow::{Context, Result};
use brixbench_model::{Grade, Outcome, Plan};
use brixbench_stats::verdict::planned;

use super::Runner;
use crate::log::Log;

impl Runner<'_> {
    /// The arms' own tests were the first pair.
    pub async fn compare(&mut self, plan: &Plan) -> Result<(Grade, String)> {
        let plan = &self.store.with_noise(plan, self.learn_noise(plan)?);
        for pairs in 1..plan.max_repeat {
            let verdicts = planned::of_plan(plan, self.store.summary(), pairs)?;
            let open = verdicts.iter().filter(|verdict| verdict.needs_another_pair && verdict.pairs == pairs as usize);
            let candidates: Vec<_> = open.map(|verdict| verdict.candidate.as_str()).collect();
            if candidates.is_empty() {
                break;
            }
            self.run_round(&plan.baseline, &candidates, pairs + 1).await?;
        }
        // Shared engines may serve the next comparison, and go when something else is wanted.
        if !self.scenario.case(&plan.baseline).is_some_and(|case| case.shares_engines) {
            let log = Log::new(&self.shared.console);
            let released = self.pool.release(log.clone()).await;
            log.end_phase();
            released?;
        }

        self.store.judge(plan)?;
        Ok(self.announce(&plan.name))
    }

    /// Shows a test's verdicts. Gives the gravest grade, and the reasons of what did not pass.
    pub fn announce(&self, test: &str) -> (Grade, String) {
        let (mut worst, mut reasons) = (Grade::Passed, Vec::new());
        for (verdict, grade) in self.store.verdicts_of(test) {
            let baseline = if verdict.history.is_some() { "its history" } else { &verdict.baseline };
            let line = format!("{} against {baseline}: {}: {}", verdict.candidate, verdict.outcome, verdict.reason);
            self.shared.console.heading(&format!("  {line}"));
            for sentence in verdict.explanation.iter().filter(|it| it.cause.is_some()).flat_map(|it| &it.sentences) {
                self.shared.console.heading(&format!("  {sentence}"));
            }
            worst = worst.max(grade);
            if verdict.outcome != Outcome::Pass {
                reasons.push(line);
            }
        }
        (worst, reasons.join("\n"))
    }

    /// Runs each arm for the `number`th time.
    async fn run_round(&mut self, baseline: &str, candidates: &[&str], number: u32) -> Result<()> {
        let arms = std::iter::once(&baseline).chain(candidates).map(|arm| self.scenario.case(arm));
        let mut arms = arms.collect::<Option<Vec<_>>>().context("an arm is no case")?;
        // So that a drift over time favours no arm.
        if number.is_multiple_of(2) {
            arms.reverse();
        }
        for (index, case) in arms.iter().enumerate() {
            if self.shared.stop.reason().is_none() {
                self.run_case(case, number, arms.get(index + 1).copied()).await?;
            }
        }
        Ok(())
    }
}
