//! The search for the highest rate or concurrency that meets a case's SLO, by bisecting its logarithm.

use anyhow::Result;
use brixbench_model::{Bound, Capacity, CaseResult, Fault, Metric, RunKey, RunKind, Searched, Warning};

use super::{CaseTrial, Experiment, Next};
use crate::assess::expectations::broken_bounds;

pub struct CapacitySearch<'a> {
    pub case: &'a str,
    pub capacity: Capacity,
    pub bounds: &'a [Bound],
}

/// The steps of a search, each with its load.
struct Bracket<'a> {
    steps: usize,
    /// The highest step that met the SLO, below any that missed it.
    passed: Option<(f64, &'a CaseResult)>,
    /// The lowest step that missed the SLO.
    missed: Option<(f64, &'a CaseResult)>,
    /// A step that could not be measured ends the search.
    failed: Option<&'a CaseResult>,
    /// The concurrency cap, if a step that missed has reached it.
    reached_cap: Option<f64>,
}

/// The answer is made by [`CapacitySearch::conclude`], which `analyze` also calls.
impl Experiment for CapacitySearch<'_> {
    type Trial = CaseTrial;
    type Outcome = CaseResult;
    type Answer = ();

    fn next(&self, results: &[CaseResult]) -> Result<Next<CaseTrial, ()>> {
        let bracket = self.bracket(results);
        let step = |level: f64| CaseTrial {
            key: RunKey { case: self.case.into(), kind: RunKind::Step(bracket.steps as u32 + 1) },
            load: Some((self.capacity.over, level)),
            followed_by: None,
        };
        Ok(self.next_level(&bracket).map_or(Next::Answer(()), |level| Next::Measure(step(level))))
    }
}

impl CapacitySearch<'_> {
    /// Makes `search` a copy of the best step, with that step's load as its capacity, or else says why there is none.
    pub fn conclude(&self, results: &[CaseResult], search: &mut CaseResult) {
        let (bracket, over) = (self.bracket(results), self.capacity.over);
        let CaseResult { testcase, sweep, started_at, finished_at, gpu_seconds, mut faults, .. } = search.clone();
        faults.retain(|fault| matches!(fault, Fault::Teardown(_)));
        let best = match bracket.passed {
            Some((_, step)) => step.clone(),
            None => CaseResult { metrics: Default::default(), result_path: None, ..search.clone() },
        };
        let finished = bracket.failed.is_none();
        *search = CaseResult { testcase, sweep, started_at, finished_at, gpu_seconds, faults, finished, ..best };

        match (bracket.failed, bracket.passed, bracket.missed) {
            (Some(step), ..) => {
                let error = step.error.clone().unwrap_or_default();
                search.faults.insert(0, Fault::StepFailed { step: step.testcase.clone(), error });
            }
            (None, Some((level, _)), missed) => {
                let metrics = &mut search.metrics;
                metrics.set(over.metric(), level);
                let unmet = broken_bounds(self.bounds.iter().filter(|bound| bound.is_on_capacity()), metrics);
                let findings = metrics.findings.get_or_insert_default();
                findings.unmet = unmet;
                findings.warnings.extend(bracket.reached_cap.map(|cap| Warning::SearchMetCap { cap }));
                if self.next_level(&bracket).is_some() {
                    findings.warnings.push(Warning::SearchUnfinished);
                } else if missed.is_none() {
                    findings.warnings.push(Warning::SearchMetTop { key: over.keys()[1].into() });
                }
            }
            (None, None, Some((level, step))) => {
                search.faults.insert(0, Fault::NoCapacity { load: over.show(level), misses: step.metrics.misses() });
            }
            (None, None, None) => (search.faults, search.finished) = (vec![Fault::Unfinished], false),
        }
        search.conclude();
    }

    fn bracket<'r>(&self, results: &'r [CaseResult]) -> Bracket<'r> {
        let steps = || results.iter().filter(|result| result.testcase.is_step() && result.testcase.case == self.case);
        let load = |step: &CaseResult| step.sweep.as_ref()?.values.get(self.capacity.over.flag())?.parse::<f64>().ok();
        let those = |meets_slo: bool| {
            let fitting = steps().filter(move |step| step.metrics.meets_slo == Some(meets_slo));
            fitting.filter_map(move |step| Some((load(step)?, step)))
        };
        let missed = those(false).min_by(|a, b| a.0.total_cmp(&b.0));
        let below = those(true).filter(|(level, _)| missed.is_none_or(|(lowest, _)| *level < lowest));
        let cap_if_reached = |(_, step): (f64, &CaseResult)| {
            let cap = step.metrics.named("max_concurrency").filter(|_| self.capacity.over == Searched::Rate)?;
            (step.metric(Metric::MaxConcurrentRequests)? >= cap).then_some(cap)
        };
        Bracket {
            steps: steps().count(),
            passed: below.max_by(|a, b| a.0.total_cmp(&b.0)),
            missed,
            failed: steps().find(|step| step.has_failed() || step.metrics.meets_slo.is_none()),
            reached_cap: those(false).find_map(cap_if_reached),
        }
    }

    fn next_level(&self, bracket: &Bracket) -> Option<f64> {
        let Capacity { over, min, max, precision_pct, .. } = self.capacity;
        match (bracket.passed, bracket.missed) {
            _ if bracket.failed.is_some() => None,
            (None, None) => Some(min),
            (None, Some(_)) => None,
            (Some((passed, _)), None) => (passed < max).then_some(max),
            (Some((passed, _)), Some((missed, _))) => {
                let middle = match over {
                    Searched::Rate => format!("{:.3e}", (passed * missed).sqrt()).parse().ok()?,
                    Searched::Concurrency => (passed * missed).sqrt().round(),
                };
                (missed / passed > 1.0 + precision_pct / 100.0 && middle > passed).then_some(middle)
            }
        }
    }
}
