//! A comparison adds pairs of runs while the judge asks for more.

use anyhow::Result;
use brixbench_model::{CaseResult, Plan, RunKey};

use super::{CaseTrial, Experiment, Next};
use crate::verdict::planned;

/// The verdict is made from the stored plan and results, so the experiment only has to end.
impl Experiment for Plan {
    type Trial = CaseTrial;
    type Outcome = CaseResult;
    type Answer = ();

    fn next(&self, results: &[CaseResult]) -> Result<Next<CaseTrial, ()>> {
        let mut open = planned::of_plan(self, results)?;
        open.retain(|verdict| verdict.needs_another_pair);
        let Some(pairs) = open.iter().map(|verdict| verdict.pairs).min() else { return Ok(Next::Answer(())) };

        let candidates = open.iter().filter(|verdict| verdict.pairs == pairs).map(|verdict| &verdict.candidate);
        let arms = [&self.baseline].into_iter().chain(candidates);
        let mut round: Vec<_> = arms.map(|case| RunKey::nth(case, pairs as u32 + 1)).collect();
        // The order alternates, so that a drift over time favours no arm.
        if pairs % 2 == 1 {
            round.reverse();
        }
        let mut left = round.into_iter().filter(|key| results.iter().all(|result| result.testcase != *key));
        Ok(match left.next() {
            Some(key) => Next::Measure(CaseTrial { key, load: None, followed_by: left.next().map(|key| key.case) }),
            None => Next::Answer(()),
        })
    }
}
