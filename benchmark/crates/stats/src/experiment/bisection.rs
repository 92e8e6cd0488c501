//! The search for the first commit or value at which a case is slower.

mod search;

use anyhow::{Result, anyhow};
use brixbench_model::CaseResult;

pub use self::search::{Advice, Ending, Search, Suspects};
use super::Experiment;
use crate::verdict::Gate;
use crate::verdict::defaults::choose_gates;

#[derive(Clone)]
pub struct Bisection {
    /// The first candidate is good and the last is bad.
    pub candidates: usize,
    /// The user asked for these candidates not to be measured.
    pub skipped: Vec<usize>,
    /// Without a metric, the default gates are followed.
    pub metric: Option<String>,
    pub threshold_pct: f64,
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
        Ok(self.search(measurements)?.advice())
    }
}

impl Bisection {
    pub fn search(&self, measurements: &[Measurement]) -> Result<Search> {
        let gates = self.gates(measurements.iter().find_map(|measurement| measurement.result.as_ref()))?;
        let mut search = Search::new(self.candidates, gates.clone());
        for Measurement { candidate, result } in measurements {
            match result {
                Some(result) => search.add(*candidate, &values(&gates, result)?),
                None => search.add_failure(*candidate),
            }
        }
        self.skipped.iter().for_each(|position| search.skip(*position));
        Ok(search)
    }

    /// The default gates are those that the first result has values for.
    pub fn gates(&self, first: Option<&CaseResult>) -> Result<Vec<Gate>> {
        if let Some(metric) = &self.metric {
            return Ok(vec![Gate::new(metric, self.threshold_pct, None)?]);
        }
        let (gates, _) = choose_gates(&[], first.map_or(&[], std::slice::from_ref), self.threshold_pct)?;
        Ok(gates)
    }
}

pub fn values(gates: &[Gate], result: &CaseResult) -> Result<Vec<f64>> {
    let value = |gate: &Gate| result.metrics.named(&gate.metric).filter(|value| *value > 0.0);
    gates.iter().map(|gate| value(gate).ok_or_else(|| anyhow!("it has no {} above 0", gate.metric))).collect()
}
