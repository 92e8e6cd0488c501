//! Makes a case's load into one step of its capacity search.

use brixbench_model::{Dataset, LoadJob, Simulation, Tolerance};
use brixbench_scenario::Case;
use brixbench_stats::experiment::Length;

/// Lengthens the load to at least `length`, and lets the client end it once it is hopeless.
pub fn prepare(job: &mut LoadJob, case: &Case, length: Option<Length>) {
    let (speedup, options) = (Simulation::speedup_of(job.simulation), &mut job.options);
    if let Some(Length { arrivals, seconds }) = length {
        match &mut options.duration {
            Some(duration) => *duration = duration.max(seconds / speedup),
            None => {
                // Each prefix gets an equal number of prompts.
                let prefixes = options.prefix_repetition_num_prefixes.into();
                let is_prefixed = options.dataset_name == Dataset::PrefixRepetition;
                let arrivals = arrivals * u64::from(options.random_batch_size);
                options.num_prompts =
                    options.num_prompts.max(arrivals.next_multiple_of(if is_prefixed { prefixes } else { 1 }));
            }
        }
        if let Some(simulation) = &mut job.simulation {
            (simulation.requests, simulation.original_requests) =
                (options.num_prompts, simulation.original_requests.max(options.num_prompts));
        }
    }
    let mut tolerances: Vec<_> = case.expect.bounds.iter().filter_map(Tolerance::of_bound).collect();
    // The job's own limits are already in the time that really passes.
    tolerances.iter_mut().flat_map(|tolerance| &mut tolerance.limits).for_each(|limit| limit.ms /= speedup);
    tolerances.extend(case.capacity.and_then(|search| Tolerance::of_goodput(&options.goodput, search)));
    job.tolerances = tolerances;
}
