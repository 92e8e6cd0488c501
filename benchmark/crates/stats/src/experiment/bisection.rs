//! The search for the first commit or value at which a case is slower.

mod confirmation;
mod search;

use anyhow::{Result, anyhow};
use brixbench_model::CaseResult;

use self::confirmation::Confirmation;
pub use self::search::{Advice, Ending, Search, Suspects};
use super::{Experiment, Next};
use crate::verdict::Gate;
use crate::verdict::defaults::{Fitted, default_gates};
use crate::verdict::gate::Role;

#[derive(Clone)]
pub struct Bisection {
    /// The first candidate is good and the last is bad.
    pub candidates: usize,
    /// The user asked for these candidates not to be measured.
    pub skipped: Vec<usize>,
    /// Without a metric, the default gates are followed.
    pub metric: Option<String>,
    pub threshold_pct: f64,
    /// A search that named its culprit before suspects were confirmed keeps that answer.
    pub confirms: bool,
}

#[derive(Clone)]
pub struct Measurement {
    pub candidate: usize,
    /// A measurement that does not count has no result.
    pub result: Option<CaseResult>,
}

impl Experiment for Bisection {
    type Trial = usize;
    type Outcome = Measurement;
    type Answer = Ending;

    fn next(&self, measurements: &[Measurement]) -> Result<Advice> {
        Ok(self.course(measurements)?.advice)
    }
}

/// This is how a bisection stands after some measurements.
pub struct Course {
    /// It holds the measurements since the last suspect that was not confirmed.
    pub search: Search,
    pub advice: Advice,
    /// The measurements from this position on confirm the search's suspect.
    pub confirming_from: Option<usize>,
    /// This many suspects were not confirmed.
    pub restarts: usize,
}

impl Course {
    /// Gives the first bad candidate, once exactly one has been found and confirmed.
    pub fn culprit(&self) -> Option<usize> {
        self.search.culprit().filter(|_| self.advice == Next::Answer(Ending::Found))
    }
}

impl Bisection {
    /// A host that slows in mid-search looks like a step, so a suspect must also be slower than its predecessor in
    /// fresh runs that take turns. If it is not, the earlier runs cannot be trusted, and the search begins again.
    pub fn course(&self, measurements: &[Measurement]) -> Result<Course> {
        let gates = self.gates(measurements.iter().find_map(|measurement| measurement.result.as_ref()))?;
        let new_search = || {
            let mut search = Search::new(self.candidates, gates.clone());
            self.skipped.iter().for_each(|position| search.skip(*position));
            search
        };
        let (mut search, mut confirming, mut restarts) = (new_search(), None::<(usize, Confirmation)>, 0);
        for (position, Measurement { candidate, result }) in measurements.iter().enumerate() {
            let values = result.as_ref().map(|result| values(&gates, result)).transpose()?;
            match (&mut confirming, values) {
                (Some((_, confirmation)), Some(values)) => confirmation.add(*candidate, &values),
                (None, Some(values)) => search.add(*candidate, &values),
                (_, None) => {
                    search.add_failure(*candidate);
                    confirming = None;
                }
            }
            if confirming.as_ref().is_some_and(|(_, confirmation)| confirmation.next() == Next::Answer(false)) {
                (search, confirming, restarts) = (new_search(), None, restarts + 1);
            }
            confirming = confirming.or_else(|| self.confirms.then(|| Some((position + 1, search.confirmation()?)))?);
        }
        let advice = match confirming.as_ref().map(|(_, confirmation)| confirmation.next()) {
            Some(Next::Measure(candidate)) => Next::Measure(candidate),
            _ => search.advice(),
        };
        Ok(Course { search, advice, confirming_from: confirming.map(|(position, _)| position), restarts })
    }

    /// The default gates are those that the first result has values for.
    pub fn gates(&self, first: Option<&CaseResult>) -> Result<Vec<Gate>> {
        if let Some(metric) = &self.metric {
            return Ok(vec![Gate::new(metric, self.threshold_pct, None)?]);
        }
        let runs = Vec::from_iter(first);
        let mut gates = Fitted::to(&runs, &default_gates(&runs, self.threshold_pct)?, |_| true).gates;
        // A share may be 0, which has no logarithm.
        gates.retain(|gate| gate.role != Role::Watched && !gate.is_default_share());
        Ok(gates)
    }
}

pub fn values(gates: &[Gate], result: &CaseResult) -> Result<Vec<f64>> {
    let value = |gate: &Gate| result.metrics.named(&gate.metric).filter(|value| *value > 0.0);
    gates.iter().map(|gate| value(gate).ok_or_else(|| anyhow!("it has no {} above 0", gate.metric))).collect()
}
