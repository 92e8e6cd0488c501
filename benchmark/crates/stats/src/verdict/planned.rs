//! The verdicts of a run's own comparisons, from its plans and results alone.

use anyhow::Result;
use brixbench_model::{CaseResult, JudgedHistory, Metadata, Plan, RunKey, Summary, Verdict};

use super::against_history::Question;
use super::{Arm, Comparison, Gate};

/// Gives the verdicts that `comparison.json` holds.
pub fn of_run(metadata: &Metadata, summary: &Summary, histories: &[JudgedHistory]) -> Result<Vec<Verdict>> {
    let mut verdicts = Vec::new();
    for plan in metadata.comparisons.iter().filter(|plan| metadata.judged.contains(&plan.name)) {
        verdicts.extend(of_plan(plan, &summary.results)?);
    }
    for JudgedHistory { plan, history, .. } in histories {
        verdicts.push(Question::of_plan(plan, summary)?.judge(history));
    }
    Ok(verdicts)
}

/// There is one verdict for each candidate.
pub fn of_plan(plan: &Plan, results: &[CaseResult]) -> Result<Vec<Verdict>> {
    plan.candidates.iter().map(|candidate| Ok(last_look(plan, candidate, results)?.judge())).collect()
}

/// Gives the runs of `case` whose repeat is `wanted`, in the order of their repeats and loads.
pub(crate) fn runs_of(results: &[CaseResult], case: &str, wanted: impl Fn(u32) -> bool) -> Vec<CaseResult> {
    let is_wanted = |key: &RunKey| key.case == case && !key.is_step() && wanted(key.number());
    let mut runs: Vec<_> = results.iter().filter(|result| is_wanted(&result.testcase)).cloned().collect();
    runs.sort_by_key(|run| (run.testcase.number(), run.testcase.load()));
    runs
}

/// Adds pairs as the plan did. An arm may have further runs, for another candidate, and those do not count.
pub(super) fn last_look(plan: &Plan, candidate: &str, results: &[CaseResult]) -> Result<Comparison> {
    let nth = |case: &str, number: u32| runs_of(results, case, |repeat| repeat == number);
    let first = |case: &str| Arm { name: case.into(), runs: nth(case, 1) };
    let gates = Gate::of_thresholds(&plan.thresholds)?;
    let mut comparison = Comparison {
        announced: plan.differ.clone(),
        family: plan.family,
        looks: plan.repeat as usize..=plan.max_repeat as usize,
        noise: plan.noise.clone(),
        stated_noise_pct: plan.stated_noise_pct,
        is_interleaved: plan.is_interleaved,
        ..Comparison::new(&plan.name, first(&plan.baseline), first(candidate), gates)
    };
    for number in 2..=plan.max_repeat {
        let [old, new] = [&plan.baseline, candidate].map(|case| nth(case, number));
        // Half a pair says nothing, unless it failed.
        let counts = (!old.is_empty() && !new.is_empty()) || old.iter().chain(&new).any(CaseResult::has_failed);
        if !counts || !comparison.judge().needs_another_pair {
            break;
        }
        comparison.baseline.runs.extend(old);
        comparison.candidate.runs.extend(new);
    }
    Ok(comparison)
}
