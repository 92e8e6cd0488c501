//! The search for the highest rate that meets a case's SLO: a bisection of the rate's logarithm, on one deployment.

use anyhow::Result;
use brixbench_deploy::Reporter;
use brixbench_model::files;
use brixbench_model::run::{CaseResult, Status, SweepPoint};
use brixbench_scenario::{Capacity, Case, Scenario};

use super::case::{Attempt, fail};
use super::store::Store;
use super::{Runner, expect};

/// A concurrency cap can keep latencies low by not sending, so a step must also keep up with its rate.
const MIN_ACHIEVED_SHARE: f64 = 0.9;

/// The highest rate that passed and the lowest that missed.
#[derive(Default)]
struct Bracket {
    passed: Option<f64>,
    missed: Option<f64>,
}

impl Bracket {
    fn next(&self, capacity: Capacity) -> Option<f64> {
        match (self.passed, self.missed) {
            (None, None) => Some(capacity.min_rate),
            (None, Some(_)) => None,
            (Some(passed), None) => (passed < capacity.max_rate).then_some(capacity.max_rate),
            (Some(passed), Some(missed)) => {
                let middle = format!("{:.3e}", (passed * missed).sqrt()).parse().ok()?;
                (missed / passed > 1.0 + capacity.precision_pct / 100.0).then_some(middle)
            }
        }
    }
}

impl Runner {
    /// Each step is a result of its own. The case's is that of the best step, with `capacity_request_rate` added.
    pub async fn search_capacity(
        &mut self,
        scenario: &Scenario,
        store: &mut Store,
        case: &Case,
        capacity: Capacity,
    ) -> Result<CaseResult> {
        if let Some(result) = store.result(&case.name).filter(|result| result.finished) {
            return Ok(result.clone());
        }
        let mut found = self.describe(&Attempt { scenario, case, name: case.name.clone(), workload: &case.workload });
        store.put(&found)?;
        let (mut bracket, mut number, mut problem) = (Bracket::default(), 0, None);
        let mut met_cap = false;
        while let Some(rate) = bracket.next(capacity) {
            number += 1;
            let (name, workload) = (format!("{}{}{number}", case.name, files::STEP), case.workload.at_rate(rate));
            self.console.heading(&format!("  {name}: {rate} requests/s"));
            let attempt = Attempt { scenario, case, name, workload: &workload };
            let mut step = self.describe(&attempt);
            step.sweep = Some(SweepPoint {
                case: case.name.clone(),
                values: [("request-rate".into(), rate.to_string())].into(),
            });
            self.measure(&attempt, store, &mut step).await;
            let misses = misses(case, capacity, &mut step);
            if step.status == Status::Passed {
                *(if misses.is_empty() { &mut bracket.passed } else { &mut bracket.missed }) = Some(rate);
                let at_once = step.metric("max_concurrent_requests").zip(workload.options.max_concurrency);
                met_cap |= !misses.is_empty() && at_once.is_some_and(|(peak, cap)| peak >= cap.into());
                step.warnings.extend(misses.iter().map(|miss| format!("misses the SLO: {miss}")));
                step.metrics.insert("meets_slo".into(), misses.is_empty().into());
                misses.iter().for_each(|miss| self.console.note(&format!("misses the SLO: {miss}")));
            }
            let keep = step.status == Status::Passed && bracket.next(capacity).is_some();
            let step = self.conclude(store, step, keep).await?;
            if step.status == Status::Failed {
                problem = Some(format!("{}: {}", step.testcase, step.error.unwrap_or_default()));
                break;
            } else if misses.is_empty() {
                found =
                    CaseResult { testcase: found.testcase, sweep: found.sweep, started_at: found.started_at, ..step };
            } else if bracket.passed.is_none() {
                problem = Some(format!("even {rate} requests/s misses the SLO: {}", misses.join("; ")));
            }
        }

        (found.error, found.finished) = (None, bracket.next(capacity).is_none());
        match (problem, bracket.passed) {
            (None, Some(rate)) => {
                // In the same time as the other figures of a simulation.
                let speedup = found.simulation.map_or(1.0, |simulation| simulation.speedup);
                found.metrics.insert("capacity_request_rate".into(), (rate * speedup).into());
                self.console.heading(&format!(
                    "  capacity: {rate} requests/s{}",
                    if found.simulated { " (simulated)" } else { "" }
                ));
                if let Some(cap) = case.workload.options.max_concurrency.filter(|_| met_cap) {
                    self.warn(&format!(
                        "a rate that missed the SLO reached the concurrency cap of {cap}, so the cap may be the limit"
                    ));
                }
                if bracket.missed.is_none() {
                    self.warn("`maxRate` meets the SLO, so the capacity may be higher");
                }
                files::write_json(&store.case_dir(&case.name).join(files::BENCH_RESULTS), &found.metrics)?;
            }
            (problem, _) => fail(&mut found, &problem.unwrap_or_default()),
        }
        self.conclude(store, found, false).await
    }
}

/// Why a step misses the SLO. Failed requests are a sign of overload here, so they make a miss and not a failed step.
fn misses(case: &Case, capacity: Capacity, step: &mut CaseResult) -> Vec<String> {
    let mut misses = expect::broken_bounds(&case.expect.bounds, step);
    let has_one_fault = step.error.as_ref().is_some_and(|error| error.matches("invalid: ").count() == 1);
    if step.finished
        && has_one_fault
        && step.metric("error_rate").is_some_and(|rate| rate > case.workload.options.max_error_rate)
    {
        misses.extend(step.error.take());
        step.status = Status::Passed;
    }
    if let Some(share) = step.metric("slo_attainment").filter(|share| share * 100.0 < capacity.attainment_pct) {
        misses.push(format!(
            "{:.1}% of the requests met the goodput limits, not {}%",
            share * 100.0,
            capacity.attainment_pct
        ));
    }
    if step.status == Status::Passed && !step.slo_ms.is_empty() && step.metric("slo_attainment").is_none() {
        fail(step, "this client does not say which requests met the goodput limits");
    }
    // Older releases of vLLM's client give no queue times, so there the rate comes from the length of the run.
    let by_duration = || {
        let rate = step.metric("completed")? / (step.metric("duration")? - step.metric("p99_e2el_ms")? / 1e3).max(1e-3);
        Some((rate, step.metric("request_rate")?))
    };
    if let Some((achieved, offered)) =
        step.metric("achieved_request_rate").zip(step.metric("offered_request_rate")).or_else(by_duration)
        && achieved < MIN_ACHIEVED_SHARE * offered
    {
        misses.push(format!("{achieved:.2} of the offered {offered:.2} requests/s were sent"));
    }
    misses
}
