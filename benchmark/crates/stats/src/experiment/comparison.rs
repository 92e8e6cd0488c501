//! A comparison adds pairs of runs while the judge asks for more, and loads to each pair while they are worth their time.

use anyhow::Result;
use brixbench_model::{Arms, CaseResult, Outcome, Plan, RunKey};

use super::{CaseTrial, Experiment, Next};
use crate::verdict::bounds::Risks;
use crate::verdict::defaults::Fitted;
use crate::verdict::gate::Role;
use crate::verdict::paired::Samples;
use crate::verdict::planning::{Design, Outlook, seconds_of};
use crate::verdict::{Gate, planned};

/// This many loads show their own noise.
const PILOT_LOADS: u32 = 4;
/// Where no start sets a price, an arm may spend this long on learning that noise.
const PILOT_S: f64 = 120.0;
/// Runs that are quicker than this are simply repeated.
const QUICK_RUN_S: f64 = 5.0;

/// The verdict is made from the stored plan and results, so the experiment only has to end.
impl Experiment for Plan {
    type Trial = CaseTrial;
    type Outcome = CaseResult;
    type Answer = ();

    fn next(&self, results: &[CaseResult]) -> Result<Next<CaseTrial, ()>> {
        let mut wanted = Vec::new();
        for verdict in planned::of_plan(self, results)? {
            let pairs = verdict.pairs as u32;
            let mut want = |repeat: u32, load: u32| {
                wanted.extend([&self.baseline, &verdict.candidate].map(|case| RunKey::of_load(case, repeat, load)));
            };
            let is_sound = !verdict.metrics.is_empty() && verdict.outcome != Outcome::Invalid;
            if self.is_interleaved && pairs > 0 && (is_sound || verdict.needs_another_pair) {
                (2..=loads_wanted(self, results, pairs)?).for_each(|load| want(pairs, load));
            }
            if verdict.needs_another_pair {
                want(pairs + 1, 1);
            }
        }
        wanted.retain(|key| results.iter().all(|result| result.testcase != *key));
        let Some((repeat, load)) = wanted.iter().map(|key| (key.number(), key.load())).min() else {
            return Ok(Next::Answer(()));
        };
        let mut round: Vec<_> = self.arms().map(|case| RunKey::of_load(case, repeat, load)).collect();
        round.retain(|key| wanted.contains(key));
        // The order alternates, so that a drift over time favours no arm.
        if (repeat + load) % 2 == 1 {
            round.reverse();
        }
        let followed_by = round.get(1).map(|key| key.case.clone());
        Ok(Next::Measure(CaseTrial { followed_by, ..CaseTrial::of(round.swap_remove(0)) }))
    }
}

/// Gives the load that should follow `latest` on the engines that it has started, before they are torn down.
pub fn further_load(plan: &Plan, results: &[CaseResult], latest: &RunKey) -> Result<Option<RunKey>> {
    let is_arm = !plan.is_interleaved && plan.arms().any(|arm| arm == latest.case);
    let is_wanted = is_arm && latest.load() < loads_wanted(plan, results, latest.number())?;
    Ok(is_wanted.then(|| RunKey::of_load(&latest.case, latest.number(), latest.load() + 1)))
}

/// Says how many loads each arm gets in one repeat. All arms get as many as the first one did.
fn loads_wanted(plan: &Plan, results: &[CaseResult], repeat: u32) -> Result<u32> {
    if let Some(loads) = plan.loads {
        return Ok(loads);
    }
    let keys = || results.iter().map(|result| &result.testcase).filter(|key| plan.arms().any(|arm| arm == key.case));
    let of_repeat = || keys().filter(|key| key.number() == repeat);
    let is_open = match plan.is_interleaved {
        true => keys().all(|key| key.number() <= repeat),
        false => of_repeat().filter(|key| key.load() == 1).count() == 1,
    };
    let most = of_repeat().map(RunKey::load).max().unwrap_or(1);
    Ok(if is_open { most.max(choose_loads(plan, results)?) } else { most })
}

fn choose_loads(plan: &Plan, results: &[CaseResult]) -> Result<u32> {
    let arms: Vec<_> = plan.arms().map(|arm| planned::runs_of(results, arm, |_| true)).collect();
    let runs: Vec<_> = arms.iter().flatten().collect();
    let seconds = seconds_of(runs.iter().copied(), plan.is_interleaved);
    // The simulator's starts cost no GPU time.
    let is_free = runs.iter().any(|run| run.simulation.is_some_and(|it| it.speedup > 1.0) || run.has_failed());
    let Some(seconds) = seconds.filter(|seconds| seconds.start + seconds.load >= QUICK_RUN_S && !is_free) else {
        return Ok(1);
    };
    let budget_s = if plan.is_interleaved { PILOT_S } else { seconds.start };
    let pilot = (1 + (budget_s / seconds.load) as u32).min(PILOT_LOADS).min(Design::most_loads(seconds));
    if runs.iter().all(|run| run.testcase.load() < pilot && run.testcase.number() == 1) {
        return Ok(pilot);
    }

    let mut gates = Fitted::to(&runs, &Gate::of_thresholds(&plan.thresholds)?, |_| true).gates;
    gates.retain(|gate| gate.role != Role::Watched);
    let risks = Risks::of(plan.family).at_one_of(plan.max_repeat.saturating_sub(plan.repeat) as usize, false);
    let for_candidate = |candidate: &Vec<CaseResult>| {
        let samples = gates.iter().filter_map(|gate| Samples::of(gate, Arms { baseline: &arms[0], candidate }).ok());
        let outlooks: Vec<_> = samples.filter(|it| it.scale.is_plain()).map(|it| Outlook::before(&it)).collect();
        Design::cheapest(&outlooks, seconds, risks, plan.max_repeat as usize).map_or(1, |design| design.loads)
    };
    Ok(arms[1..].iter().map(for_candidate).max().unwrap_or(1))
}
