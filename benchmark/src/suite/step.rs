//! Makes a case's load into a step of a capacity search, or a trial of a study.

use brixbench_model::{Capacity, Dataset, LoadJob, Simulation, Tolerance};
use brixbench_scenario::Case;
use brixbench_stats::experiment::Length;

use super::shrink;

/// Lengthens the load to at least `length`, and lets the client end it once it is hopeless.
pub fn prepare(job: &mut LoadJob, case: &Case, slo: Option<Capacity>, length: Option<Length>) {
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
    tolerances.extend(slo.and_then(|search| Tolerance::of_goodput(&options.goodput, search)));
    job.tolerances = tolerances;
}

/// Sends only a share of the load. A simulation that has shrunk it already leaves it as it is.
pub fn shorten(job: &mut LoadJob, share: f64) {
    if let Some(simulation) = job.simulation.as_mut().filter(|it| it.requests < it.original_requests) {
        simulation.original_requests = simulation.requests.max((simulation.original_requests as f64 * share) as u64);
        return;
    }
    job.options.change_all(|load| shrink::shorten(load, share, 1.0));
    let requests = shrink::arrivals(&job.options);
    job.simulation
        .iter_mut()
        .for_each(|simulation| (simulation.requests, simulation.original_requests) = (requests, requests));
}
