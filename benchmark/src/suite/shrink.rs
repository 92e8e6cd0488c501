//! Fitting a GPU-size workload into a few seconds of the simulator: faster time, and then fewer requests.
//!
//! It looks at the workload alone, never at the topology, so that the arms of a comparison get the same load.

use brixbench_model::{Amount, Arrivals, Class, Load, LoadOptions, Prompts, Role, Simulation, Stage, Topology};
use brixbench_scenario::{Capacity, Case, Event, Scenario, Searched, Workload};

/// Much faster, and the gaps between tokens would be lost in the scheduling of an ordinary machine.
const SPEEDUP: f64 = 10.0;
/// A scenario whose cases each take no longer runs as it is.
const RUNS_WHOLE_S: f64 = 6.0;
/// What a shrunk case aims at, by the wall clock.
const BUDGET_S: f64 = 2.0;
/// A shrunk drill keeps this long before its first event, and after each, in the model's time.
const LEAD_IN_S: f64 = 15.0;
const AFTERMATH_S: f64 = 75.0;
const MIN_REQUESTS: u64 = 4;
/// A trace is not read here, so its length is a guess.
const TRACE_REQUESTS: u64 = 50;

/// One speed for a whole scenario, so that its figures share their axes.
pub fn speedup(scenario: &Scenario) -> f64 {
    let is_long = |case: &Case| {
        case.workload.load().classes.into_iter().any(|mut class| {
            class.arrivals = case.capacity.and_then(Capacity::min_rate).map_or(class.arrivals, Arrivals::Steady);
            if let Some(Capacity { over: Searched::Concurrency, min, .. }) = case.capacity {
                class.options.max_concurrency = Some(min as u32);
            }
            let Pace { lone_s, gap_s } = Pace::of(&class);
            class.arrivals == Arrivals::Recorded
                || matches!(class.prompts, Prompts::RecordedAgents { .. })
                || lone_s + class.duration_s().unwrap_or(gap_s * class.options.num_prompts as f64) > RUNS_WHOLE_S
        })
    };
    if scenario.cases.iter().filter(|case| case.serving.stack().is_some()).any(is_long) { SPEEDUP } else { 1.0 }
}

/// Also gives the share of the load that is sent.
pub fn shrink(workload: &Workload, events: &[Event], speedup: f64) -> (LoadOptions, Simulation, f64) {
    let mut options = LoadOptions::clone(&workload.options);
    let (original_requests, mut share) = (arrivals(&options), 1.0);
    if speedup > 1.0 {
        // One share for all classes, so that they overlap as they would.
        share = workload.load().classes.iter().map(|class| fitting_share(class, speedup)).fold(1.0, f64::min);
        share = share.max(share_for_events(workload, events)).min(1.0);
        options.change_all(|load| shorten(load, share, speedup));
        options.rescale(|time| time / speedup, |rate| rate * speedup);
    }
    let simulation = Simulation { speedup, requests: arrivals(&options), original_requests };
    (options, simulation, share)
}

/// Events move closer with the load's shortening, and each needs time for its aftermath.
fn share_for_events(workload: &Workload, events: &[Event]) -> f64 {
    let Some(first) = events.first() else { return 0.0 };
    let Some(end_s) = workload.load().sending_s() else { return 1.0 };
    let mut times: Vec<_> = events.iter().map(|event| event.at.as_secs_f64()).chain([end_s]).collect();
    times.dedup();
    times.array_windows().map(|[at, next]| AFTERMATH_S / (next - at)).fold(LEAD_IN_S / first.at.as_secs_f64(), f64::max)
}

/// Counts the arrivals of all classes.
pub fn arrivals(options: &LoadOptions) -> u64 {
    Load::of(options).classes.iter().map(|class| class.options.num_prompts).sum()
}

fn fitting_share(class: &Class, speedup: f64) -> f64 {
    let Pace { lone_s, gap_s } = Pace::of(class);
    match class.amount {
        Amount::Seconds(seconds) => BUDGET_S * speedup / seconds,
        Amount::Count(_) if matches!(class.prompts, Prompts::RecordedAgents { .. }) => 1.0,
        Amount::Count(count) if class.arrivals == Arrivals::Recorded => TRACE_REQUESTS as f64 / count as f64,
        Amount::Count(count) => ((BUDGET_S * speedup - lone_s) / gap_s).floor().max(MIN_REQUESTS as f64) / count as f64,
    }
}

pub fn shorten(options: &mut LoadOptions, share: f64, speedup: f64) {
    let (original, Class { prompts, amount, .. }) = (options.num_prompts, Class::of(options));
    options.num_prompts = original.min(((original as f64 * share).round() as u64).max(MIN_REQUESTS));
    options.num_warmups = options.num_warmups.min(options.num_prompts.div_ceil(MIN_REQUESTS));
    if matches!(prompts, Prompts::PrefixRepetition { .. }) && options.num_prompts < original {
        // Each prefix must still repeat.
        let most = u32::try_from(options.num_prompts.div_ceil(8)).unwrap_or(u32::MAX);
        options.prefix_repetition_num_prefixes = options.prefix_repetition_num_prefixes.min(most);
        options.num_prompts -= options.num_prompts % u64::from(options.prefix_repetition_num_prefixes);
    }
    options.duration = options.duration.map(|seconds| seconds * share);
    options.rate_schedule.iter_mut().for_each(|point| point.seconds *= share);
    // One recorded session may last for hours.
    if let (Prompts::RecordedAgents { .. }, Amount::Count(_)) = (prompts, amount) {
        options.duration = Some(BUDGET_S * speedup);
        options.max_concurrency.get_or_insert(options.num_prompts.try_into().unwrap_or(u32::MAX));
    }
}

/// How long a class takes on one engine, in the model's own time.
struct Pace {
    lone_s: f64,
    /// What each further request adds to the run.
    gap_s: f64,
}

impl Pace {
    fn of(class @ Class { options, prompts, .. }: &Class) -> Self {
        let engine = Topology { roles: vec![Role::new("engine", Stage::Both, 1)], ..Default::default() };
        let ((input, output), turns) = (class.typical_lengths(), f64::from(class.turns()));
        let time = |output| brixbench_sim::service_time(&engine, input, output).as_secs_f64() * turns;
        let think_ms = if prompts.are_agents() { options.agent_think_ms } else { options.multi_turn_delay_ms };
        let lone_s = time(output) + (turns - 1.0) * think_ms / 1e3;
        let arrivals = match &class.arrivals {
            Arrivals::Ramp { start, end, .. } => 1.0 / (start * end).sqrt(),
            other => 1.0 / other.peak_rate(),
        };
        let slots = options.max_concurrency.map_or(0.0, |cap| lone_s / f64::from(cap));
        // Prefills do not overlap, whatever the concurrency.
        Self { lone_s, gap_s: arrivals.max(slots).max(time(1)) }
    }
}
