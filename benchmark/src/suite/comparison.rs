//! A scenario's comparison: the further runs of its arms, and the verdict.

use anyhow::{Context, Result};
use brixbench_model::run::Status;
use brixbench_scenario::{Comparison, Scenario};
use brixbench_stats::verdict::{self, Arm, Gate, Outcome, Verdict, Verdicts};

use super::Runner;
use super::case::run_name;
use super::store::Store;

impl Runner {
    /// The arms' own tests were the first pair. Gives the gravest outcome, and the reasons of those that did not pass.
    pub async fn compare(
        &mut self,
        scenario: &Scenario,
        store: &mut Store,
        plan: &Comparison,
    ) -> Result<(Outcome, String)> {
        let (mut open, mut verdicts, mut pairs) = (plan.candidates.clone(), Vec::new(), 1);
        loop {
            for candidate in std::mem::take(&mut open) {
                let comparison = comparison(scenario, store, plan, &candidate, pairs)?;
                let all_passed = [&comparison.baseline, &comparison.candidate].iter().all(|arm| {
                    arm.runs.len() == pairs as usize && arm.runs.iter().all(|run| run.status == Status::Passed)
                });
                // Arms that cannot be compared at all would not become comparable by more runs.
                let verdict = comparison.judge();
                let is_comparable = all_passed && !verdict.differences.iter().any(|difference| difference.invalidates);
                let goes_on = (pairs < plan.repeat && is_comparable) || verdict.needs_another_pair;
                if goes_on && self.stop.reason().is_none() { open.push(candidate) } else { verdicts.push(verdict) }
            }
            if open.is_empty() {
                break;
            }
            pairs += 1;
            let arms =
                std::iter::once(&plan.baseline).chain(&open).map(|arm| scenario.case(arm).context("an arm is no case"));
            let mut arms = arms.collect::<Result<Vec<_>>>()?;
            // So that a drift over time favours no arm.
            if pairs % 2 == 0 {
                arms.reverse();
            }
            for (index, case) in arms.iter().enumerate() {
                if self.stop.reason().is_none() {
                    self.run_case(scenario, store, case, pairs, arms.get(index + 1).copied()).await?;
                }
            }
        }
        self.release().await?;
        verdicts.sort_by_key(|verdict| plan.candidates.iter().position(|name| *name == verdict.candidate));
        store.add_verdicts(&verdicts)?;
        let line = |verdict: &Verdict| {
            format!("{} against {}: {}: {}", verdict.candidate, verdict.baseline, verdict.outcome, verdict.reason)
        };
        verdicts.iter().for_each(|verdict| self.console.heading(&format!("  {}", line(verdict))));
        let reasons: Vec<_> = verdicts.iter().filter(|verdict| verdict.outcome != Outcome::Pass).map(line).collect();
        Ok((Verdicts::new(verdicts).outcome(), reasons.join("\n")))
    }
}

fn comparison(
    scenario: &Scenario,
    store: &Store,
    plan: &Comparison,
    candidate: &str,
    pairs: u32,
) -> Result<verdict::Comparison> {
    let arm = |name: &str| Arm {
        name: name.into(),
        runs: (1..=pairs).filter_map(|number| store.result(&run_name(name, number)).cloned()).collect(),
    };
    let aspect = |name: &String| match name.as_str() {
        "workload" | "hardware" | "lengths" => name.clone(),
        flag => format!("workload.{flag}"),
    };
    Ok(verdict::Comparison {
        name: plan.name.clone(),
        baseline: arm(&plan.baseline),
        candidate: arm(candidate),
        gates: plan
            .thresholds
            .iter()
            .map(|(metric, percent)| Gate::new(metric, *percent, None))
            .collect::<Result<_>>()?,
        announced: plan.differ.iter().map(aspect).collect(),
        // The whole scenario's, whatever is selected, so that a filter cannot change a verdict.
        family: scenario.comparisons.iter().map(|other| other.thresholds.len() * other.candidates.len()).sum(),
        looks: plan.repeat as usize..=plan.max_repeat as usize,
    })
}
