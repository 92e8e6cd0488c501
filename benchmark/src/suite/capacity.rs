//! The search for the highest rate or concurrency that meets a case's SLO: a bisection of its logarithm, on one deployment.

use anyhow::Result;
use brixbench_deploy::Reporter;
use brixbench_model::{CaseResult, Fault, Invalid, Latency, Metric, RunKey, RunKind, SweepPoint, Warning};
use brixbench_scenario::{Capacity, Case, Searched};
use brixbench_store::{files, redact};

use super::outcome::CaseOutcome;
use super::{Runner, expect};

/// A concurrency cap can keep latencies low by not sending, so a step must also keep up with its rate.
const MIN_ACHIEVED_SHARE: f64 = 0.9;

/// The highest load that passed and the lowest that missed.
#[derive(Default)]
struct Bracket {
    passed: Option<f64>,
    missed: Option<f64>,
    /// The concurrency cap, once a step that missed has reached it.
    reached_cap: Option<u32>,
}

impl Bracket {
    fn next(&self, capacity: Capacity) -> Option<f64> {
        match (self.passed, self.missed) {
            (None, None) => Some(capacity.min),
            (None, Some(_)) => None,
            (Some(passed), None) => (passed < capacity.max).then_some(capacity.max),
            (Some(passed), Some(missed)) => {
                let middle = match capacity.over {
                    Searched::Rate => format!("{:.3e}", (passed * missed).sqrt()).parse().ok()?,
                    Searched::Concurrency => (passed * missed).sqrt().round(),
                };
                (missed / passed > 1.0 + capacity.precision_pct / 100.0 && middle > passed).then_some(middle)
            }
        }
    }
}

impl Runner<'_> {
    /// Each step is a result of its own. The case's is that of the best step, with its load added as the capacity.
    pub async fn search_capacity(&mut self, case: &Case, capacity: Capacity) -> Result<CaseResult> {
        let key = RunKey::nth(&case.name, 1);
        if let Some(result) = self.store.settled(&key) {
            return Ok(result.clone());
        }
        let (mut search, _) = self.begin(key, case, &case.workload);
        self.store.forget_steps(&case.name);
        self.store.put(search.result())?;
        search.faults.clear();
        let (mut bracket, mut number) = (Bracket::default(), 0);
        while let Some(level) = bracket.next(capacity) {
            number += 1;
            let (step, misses) = self.run_step(case, capacity, number, level, &mut bracket).await?;
            if !step.faults.is_empty() {
                search.faults.push(Fault::StepFailed { step: step.facts.testcase, faults: step.faults });
                break;
            }
            if misses.is_empty() {
                let CaseResult { testcase, sweep, started_at, .. } = search.facts;
                search.facts = CaseResult { testcase, sweep, started_at, gpu_seconds: None, ..step.result() };
            } else if bracket.passed.is_none() {
                search.faults.push(Fault::NoCapacity { load: capacity.over.show(level), misses });
            }
        }
        search.facts.finished = bracket.next(capacity).is_none();
        if let Some(level) = bracket.passed.filter(|_| search.faults.is_empty()) {
            self.report_capacity(&mut search, capacity.over, level, &bracket)?;
            let bounds = case.expect.bounds.iter().filter(|bound| bound.is_on_capacity());
            search.faults = expect::broken_bounds(bounds, &search.facts);
        }
        self.conclude(&mut search, false).await
    }

    /// Measures one load and narrows the bracket by it. Gives the step, and how it missed the SLO.
    async fn run_step(
        &mut self,
        case: &Case,
        capacity: Capacity,
        number: u32,
        level: f64,
        bracket: &mut Bracket,
    ) -> Result<(CaseOutcome, Vec<Fault>)> {
        let (key, workload) =
            (RunKey { case: case.name.clone(), kind: RunKind::Step(number) }, case.workload.at(capacity.over, level)?);
        self.shared.console.heading(&format!("  {key}: {}", capacity.over.show(level)));
        let (mut step, load) = self.begin(key, case, &workload);
        let values = [(capacity.over.flag().into(), level.to_string())].into();
        step.facts.sweep = Some(SweepPoint { case: case.name.clone(), values });
        self.attempt(&mut step, case, &workload, load).await;
        let misses = misses(case, capacity, &mut step);
        if step.faults.is_empty() {
            if misses.is_empty() {
                bracket.passed = Some(level);
            } else {
                let peak = step.facts.metric(Metric::MaxConcurrentRequests).unwrap_or(0.0);
                bracket.missed = Some(level);
                let cap = workload.options.max_concurrency.filter(|_| capacity.over == Searched::Rate);
                bracket.reached_cap = cap.filter(|cap| peak >= f64::from(*cap)).or(bracket.reached_cap);
            }
            step.facts.metrics.set_meets_slo(misses.is_empty());
            // A search expects misses, so they are stored as warnings but shown as plain notes.
            for warning in misses.iter().map(|miss| Warning::MissesSlo(miss.to_string()).to_string()) {
                step.log.note(&warning);
                step.facts.warnings.push(redact::scrub(&warning));
            }
        }
        let keep = step.faults.is_empty() && bracket.next(capacity).is_some();
        self.conclude(&mut step, keep).await?;
        Ok((step, misses))
    }

    fn report_capacity(&self, search: &mut CaseOutcome, over: Searched, level: f64, bracket: &Bracket) -> Result<()> {
        let CaseOutcome { facts, log, .. } = search;
        // In the same time as the other figures of a simulation.
        let speedup = facts.speedup();
        facts.metrics.set(over.metric(), level * over.metric().unit().hastened(speedup));
        let label = if facts.simulated { " (simulated)" } else { "" };
        self.shared.console.heading(&format!("  capacity: {}{label}", over.show(level)));
        if let Some(cap) = bracket.reached_cap {
            log.warn(Warning::SearchMetCap { cap });
        }
        if bracket.missed.is_none() {
            log.warn(Warning::SearchMetTop { key: over.keys()[1] });
        }
        files::write_json(&self.store.case_dir(&facts.testcase).join(files::BENCH_RESULTS), &facts.metrics)
    }
}

/// Why a step misses the SLO. Failed requests are a sign of overload here, so they make a miss and not a failed step.
fn misses(case: &Case, capacity: Capacity, step: &mut CaseOutcome) -> Vec<Fault> {
    let CaseOutcome { facts, faults, .. } = step;
    let mut misses = expect::broken_bounds(case.expect.bounds.iter().filter(|bound| !bound.is_on_capacity()), facts);
    if let [Fault::Invalid(Invalid::TooManyErrors { .. } | Invalid::AllFailed { .. })] = faults[..] {
        misses.append(faults);
    }
    let wanted_pct = capacity.attainment_pct;
    match facts.metric(Metric::SloAttainment) {
        Some(share) if share * 100.0 < wanted_pct => misses.push(Fault::LowAttainment { share, wanted_pct }),
        None if faults.is_empty() && !facts.slo_ms.is_empty() => faults.push(Fault::NoAttainment),
        _ => {}
    }
    if let Some((achieved, offered)) = rates(facts).filter(|_| capacity.over == Searched::Rate)
        && achieved < MIN_ACHIEVED_SHARE * offered
    {
        misses.push(Fault::RateNotReached { achieved: achieved / facts.speedup(), offered: offered / facts.speedup() });
    }
    misses
}

/// The achieved and the offered.
fn rates(step: &CaseResult) -> Option<(f64, f64)> {
    if let Some(rates) = step.metric(Metric::AchievedRequestRate).zip(step.metric(Metric::OfferedRequestRate)) {
        return Some(rates);
    }
    // Older releases of vLLM's client give no queue times, so there the rate comes from the length of the run.
    let sending_s = step.metric(Metric::Duration)? - step.metric(Latency::E2el.p99())? / 1e3;
    Some((step.metric(Metric::Completed)? / sending_s.max(1e-3), step.metrics.named("request_rate")?))
}
