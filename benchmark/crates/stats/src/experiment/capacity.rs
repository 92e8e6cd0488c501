//! The search for the highest rate or concurrency that meets a case's SLO.
//!
//! Short steps bisect the logarithm of the load until the answer is near. Long ones go on from there, and each of the
//! two bounds then has to stand out from the noise of its steps.

mod step;

use anyhow::Result;
use brixbench_model::{Bound, Capacity, CaseResult, Fault, Metric, RunKey, RunKind, Searched, Warning};

pub(crate) use self::step::Step;
use super::{CaseTrial, Experiment, Next};
use crate::assess::expectations::broken_bounds;
use crate::spread::{Spread, mean};

/// Until steps show otherwise, the SLO usage is expected to vary by 5% between the parts of a step.
const PRIOR: Spread = Spread { deviation: 0.05, degrees_of_freedom: 2 };
/// For a recording, it is expected to vary by 20% between whole steps.
const PRIOR_OF_A_RECORDING: Spread = Spread { deviation: 0.2, degrees_of_freedom: 4 };
/// A mean of steps must lie this many standard errors under the limit to meet it, or over the limit to miss it.
const MET_ERRORS: f64 = 1.0;
const MISSED_ERRORS: f64 = 1.5;
/// Long waits come in rare bursts, which most steps do not contain. So steps read too low, by up to this many
/// deviations. These numbers were chosen on the simulated queues of `docs/evidence/error-rates.md`.
const OPTIMISM: f64 = 1.5;
/// This is what remains of it for a number of replicas that has had all its steps.
const OPTIMISM_AFTER_ALL_STEPS: f64 = 0.5;
/// A bound rests on this many steps, so that no lucky or unlucky one decides.
pub const STEPS_OF_A_BOUND: usize = 2;
/// A load stays unclear after this many steps, even if too few of them were long enough to count.
const MOST_STEPS_AT_A_LOAD: usize = 4;
/// While the two ends are further apart than this factor, the workload's own length is enough to choose a side.
const SCOUTING_RATIO: f64 = 1.5;
/// After this many steps no new load is tried, and the rest confirm the bounds.
const MOST_NARROWING_STEPS: usize = 20;
pub const MOST_STEPS: usize = 30;

pub struct CapacitySearch<'a> {
    pub case: &'a str,
    pub capacity: Capacity,
    pub bounds: &'a [Bound],
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Met,
    /// Further steps have yet to confirm it.
    SeemsMet,
    /// It is too near the SLO for its steps to tell.
    Unclear,
    SeemsMissed,
    Missed,
}

/// These are the steps at one load.
struct Level<'a> {
    load: f64,
    steps: Vec<Step<'a>>,
    standing: Standing,
}

struct Bracket<'a> {
    steps: usize,
    /// The lowest load comes first. They end with the first that misses the SLO or seems to.
    levels: Vec<Level<'a>>,
    /// A step that could not be measured ends the search.
    failed: Option<&'a CaseResult>,
    /// The workload cannot be made as long as a step has to be.
    cannot_grow: bool,
}

impl Bracket<'_> {
    fn lower(&self) -> Option<&Level<'_>> {
        self.levels.iter().rfind(|level| matches!(level.standing, Standing::Met | Standing::SeemsMet))
    }

    fn upper(&self) -> Option<&Level<'_>> {
        self.levels.last().filter(|level| matches!(level.standing, Standing::Missed | Standing::SeemsMissed))
    }
}

/// The answer is made by [`CapacitySearch::conclude`], which `analyze` also calls.
impl Experiment for CapacitySearch<'_> {
    type Trial = CaseTrial;
    type Outcome = CaseResult;
    type Answer = ();

    fn next(&self, results: &[CaseResult]) -> Result<Next<CaseTrial, ()>> {
        let (bracket, over) = (self.bracket(results), self.capacity.over);
        let Some((load, is_long)) = self.next_load(&bracket) else { return Ok(Next::Answer(())) };
        // The latencies of the nearest load that met the SLO say how long is long enough.
        let below = || bracket.levels.iter().filter(|level| level.load <= load).flat_map(|level| &level.steps);
        let model = below().rfind(|step| step.meets_slo).or_else(|| below().rfind(|step| !step.is_plain_miss()));
        let key = RunKey { case: self.case.into(), kind: RunKind::Step(bracket.steps as u32 + 1) };
        let length = model.filter(|_| is_long).and_then(|step| step.length_at(self.capacity, load));
        Ok(Next::Measure(CaseTrial { load: Some((over, over.level_of(load))), length, ..CaseTrial::of(key) }))
    }
}

impl CapacitySearch<'_> {
    /// Makes `search` a copy of the best step, with that step's load as its capacity, or else says why there is none.
    pub fn conclude(&self, results: &[CaseResult], search: &mut CaseResult) {
        let (bracket, over) = (self.bracket(results), self.capacity.over);
        let CaseResult { testcase, sweep, started_at, finished_at, gpu_seconds, mut faults, .. } = search.clone();
        faults.retain(|fault| matches!(fault, Fault::Teardown(_)));
        let always_met = || bracket.levels.iter().find(|level| level.steps.iter().all(|step| step.meets_slo));
        let lower = bracket.lower().or_else(always_met);
        let best = match lower.and_then(|level| level.steps.iter().rfind(|step| step.meets_slo)) {
            Some(step) => step.result.clone(),
            None => CaseResult { metrics: Default::default(), result_path: None, ..search.clone() },
        };
        let finished = bracket.failed.is_none();
        *search = CaseResult { testcase, sweep, started_at, finished_at, gpu_seconds, faults, finished, ..best };

        let first_miss = bracket.levels.iter().flat_map(|level| &level.steps).find(|step| !step.meets_slo);
        match (bracket.failed, lower, first_miss) {
            (Some(step), ..) => {
                let error = step.error.clone().unwrap_or_default();
                search.faults.insert(0, Fault::StepFailed { step: step.testcase.clone(), error });
            }
            (None, Some(lower), _) => {
                let metrics = &mut search.metrics;
                metrics.set(over.metric(), over.level_of(lower.load));
                metrics.set(over.missed_metric(), bracket.upper().map(|upper| over.level_of(upper.load)));
                let unmet = broken_bounds(self.bounds.iter().filter(|bound| bound.is_on_capacity()), metrics);
                let findings = metrics.findings.get_or_insert_default();
                findings.unmet = unmet;
                findings.warnings.extend(self.warnings(&bracket, lower));
            }
            (None, None, Some(step)) => {
                let (load, misses) = (over.show(over.level_of(step.load)), step.result.metrics.misses());
                search.faults.insert(0, Fault::NoCapacity { load, misses });
            }
            (None, None, None) => (search.faults, search.finished) = (vec![Fault::Unfinished], false),
        }
        search.conclude();
    }

    fn warnings(&self, bracket: &Bracket, lower: &Level) -> impl Iterator<Item = Warning> {
        let over = self.capacity.over;
        let cap_if_reached = |step: &Step| {
            let cap = step.result.metrics.named("max_concurrency").filter(|_| over != Searched::Concurrency)?;
            (step.result.metric(Metric::MaxConcurrentRequests)? >= cap).then_some(Warning::SearchMetCap { cap })
        };
        let has_untried_load =
            self.next_load(bracket).is_some_and(|(load, _)| bracket.levels.iter().all(|it| it.load != load));
        let higher = match bracket.upper() {
            _ if has_untried_load && lower.standing == Standing::Met => Some(Warning::SearchUnfinished),
            None if over == Searched::Replicas => {
                (lower.load < 1.0 && lower.load == over.load_at(self.capacity.min)).then_some(Warning::SearchMetFewest)
            }
            None => Some(Warning::SearchMetTop { key: over.keys()[1].into() }),
            Some(upper) => upper.steps.iter().find_map(cap_if_reached),
        };
        (lower.standing != Standing::Met || bracket.cannot_grow)
            .then_some(Warning::CapacityUnconfirmed)
            .into_iter()
            .chain(higher)
    }

    fn bracket<'r>(&self, results: &'r [CaseResult]) -> Bracket<'r> {
        let own = || results.iter().filter(|result| result.testcase.is_step() && result.testcase.case == self.case);
        let mut steps: Vec<_> = own().filter_map(|result| Step::of(result, self.capacity, self.bounds)).collect();
        steps.sort_by(|a, b| {
            a.load.total_cmp(&b.load).then(a.result.testcase.number().cmp(&b.result.testcase.number()))
        });
        // A dataset may run out. Its whole length then has to do, and the capacity stays unconfirmed.
        let cannot_grow = steps.array_windows().any(|[earlier, later]| later.has_failed_to_grow_from(earlier));
        let is_recorded = self.capacity.is_recorded || self.capacity.over == Searched::Scale;
        let cannot_grow = cannot_grow && !is_recorded;
        for step in steps.iter_mut().filter(|_| cannot_grow || is_recorded) {
            (step.is_long_enough, step.wait_excess) = (true, f64::NEG_INFINITY);
        }
        let noise = noise_of(&steps, is_recorded);
        let level = |steps: &[Step<'r>]| Level {
            load: steps[0].load,
            steps: steps.to_vec(),
            standing: standing(steps, noise, self.capacity.over),
        };
        let mut levels: Vec<_> = steps.chunk_by(|a, b| a.load == b.load).map(level).collect();
        let upper = levels.iter().position(|level| matches!(level.standing, Standing::Missed | Standing::SeemsMissed));
        levels.truncate(upper.map_or(usize::MAX, |position| position + 1));
        let failed = own().find(|step| step.has_failed() || step.metrics.meets_slo.is_none());
        Bracket { steps: own().count(), levels, failed, cannot_grow }
    }

    /// Gives the load of the next step, and whether that step has to be long.
    fn next_load(&self, bracket: &Bracket) -> Option<(f64, bool)> {
        if bracket.failed.is_some() || bracket.steps >= MOST_STEPS {
            return None;
        }
        let (Capacity { over, min, max, .. }, lower, upper) = (self.capacity, bracket.lower(), bracket.upper());
        let (Some(lowest), Some(highest)) = (bracket.levels.first(), bracket.levels.last()) else {
            return Some((over.load_at(min), false));
        };
        // Sizing doubles the replicas from the fewest on, since the most may be costly or may not fit the cluster.
        if over == Searched::Replicas && lower.is_none() && over.level_of(lowest.load) < max {
            return Some((over.load_at(max.min(2.0 * over.level_of(lowest.load))), false));
        }
        if over != Searched::Replicas && upper.is_none() && highest.load < max {
            return Some((max, false));
        }
        let is_unconfirmed = |level: &&Level| matches!(level.standing, Standing::SeemsMet | Standing::SeemsMissed);
        let confirming = || [lower, upper].into_iter().flatten().find(is_unconfirmed).map(|level| (level.load, true));
        self.narrowing(bracket).filter(|_| bracket.steps < MOST_NARROWING_STEPS).or_else(confirming)
    }

    /// Halves the gap between the two ends, or between an end and the unclear loads next to it.
    fn narrowing(&self, bracket: &Bracket) -> Option<(f64, bool)> {
        let floor = bracket.lower().map_or(0.0, |lower| lower.load);
        let inside: Vec<_> = bracket.levels.iter().filter(|level| level.load >= floor).collect();
        let unclear: Vec<_> = inside.iter().filter(|it| it.standing == Standing::Unclear).map(|it| it.load).collect();
        // It is not worth placing an end more exactly than noise has blurred the answer.
        let blur = unclear.last().zip(unclear.first()).map_or(1.0, |(last, first)| (last / first).sqrt());
        let over = self.capacity.over;
        let tolerance =
            if over == Searched::Replicas { 1.0 } else { blur.max(1.0 + self.capacity.precision_pct / 100.0) };
        inside.array_windows().find_map(|[low, high]| {
            let middle = over.load_at(over.level_of((low.load * high.load).sqrt()));
            let (ratio, has_end) =
                (high.load / low.load, [low, high].iter().any(|it| it.standing != Standing::Unclear));
            let is_worth_it = has_end && ratio > tolerance && low.load < middle && middle < high.load;
            is_worth_it.then_some((middle, ratio <= SCOUTING_RATIO || !unclear.is_empty()))
        })
    }
}

/// `steps` are in the order of their loads.
fn noise_of(steps: &[Step], is_recorded: bool) -> Spread {
    if is_recorded {
        // The parts of a recording differ by its own bursts, which come again in every step and so are no noise.
        let measured =
            |steps: &[Step]| Vec::from_iter(steps.iter().filter(|it| it.spread.is_some()).map(|it| it.excess));
        return PRIOR_OF_A_RECORDING.pooled(Spread::within(steps.chunk_by(|a, b| a.load == b.load).map(measured)));
    }
    steps.iter().filter(|step| step.is_long_enough).filter_map(|step| step.spread).fold(PRIOR, Spread::pooled)
}

fn standing(steps: &[Step], noise: Spread, over: Searched) -> Standing {
    // A short step understates a queue, so it can show only a miss, and only while no step at its load disagrees.
    let have_all_missed = steps.iter().all(|step| !step.meets_slo);
    let was_given_up = |step: &Step| step.result.metrics.partial == Some(true);
    let counted: Vec<_> =
        steps.iter().filter(|step| step.is_long_enough || have_all_missed || was_given_up(step)).collect();
    let may_go_on = steps.len() < MOST_STEPS_AT_A_LOAD;
    let Some(latest) = counted.last() else {
        return if may_go_on { Standing::SeemsMet } else { Standing::Unclear };
    };
    let excess = mean(&Vec::from_iter(counted.iter().map(|step| step.excess)));
    let error = noise.of_mean(counted.len().max(STEPS_OF_A_BOUND)).deviation;
    // Doubt about a count costs a whole replica, so it gets every step that it may have.
    let is_count = over == Searched::Replicas;
    let optimism = if is_count && !may_go_on { OPTIMISM_AFTER_ALL_STEPS } else { OPTIMISM };
    let meets = |excess: f64| excess + optimism * noise.deviation + MET_ERRORS * error < 0.0;
    let misses = excess > MISSED_ERRORS * error || counted.iter().all(|step| step.is_plain_miss());
    match counted.len() >= STEPS_OF_A_BOUND {
        true if misses => Standing::Missed,
        true if meets(excess.max(latest.wait_excess)) => Standing::Met,
        _ if is_count && may_go_on && excess < 0.0 => Standing::SeemsMet,
        _ if is_count && may_go_on => Standing::SeemsMissed,
        false if misses && may_go_on => Standing::SeemsMissed,
        false if meets(excess) && may_go_on => Standing::SeemsMet,
        _ => Standing::Unclear,
    }
}
