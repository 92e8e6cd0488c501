//! When requests arrive. This is arithmetic: nothing here reads a clock.

use brixbench_model::{LoadOptions, RampUp};
use rand_distr::{Distribution, Gamma};

use crate::seed::{self, Purpose};

/// Arrival times in seconds from the start: `count` of them, or as many as fall within `--duration`.
///
/// Without a rate they are all zero, and under `--duration` they then never end.
pub fn arrivals(options: &LoadOptions, count: u64) -> impl Iterator<Item = f64> + '_ {
    // As in vLLM, a counted run at a steady rate lasts exactly count / rate, whatever the seed.
    let rate = options.request_rate.0;
    let scale = match options.duration {
        None if rate.is_finite() => {
            drawn(options, count).last().filter(|last| *last > 0.0).map_or(1.0, |last| count as f64 / rate / last)
        }
        _ => 1.0,
    };
    drawn(options, count).map(move |time| time * scale)
}

fn drawn(options: &LoadOptions, count: u64) -> impl Iterator<Item = f64> + '_ {
    let mut rng = seed::rng(Purpose::Arrivals, &[options.seed]);
    let shape = options.burstiness.0;
    let gaps = shape.is_finite().then(|| Gamma::new(shape, 1.0 / shape).ok()).flatten();
    // Time as it would be at one request a second.
    let mut unit_time = 0.0;
    let mut time = 0.0;
    (0..).map_while(move |index: u64| {
        let gap = gaps.map_or(1.0, |gaps| gaps.sample(&mut rng));
        match options.duration {
            Some(duration) => {
                unit_time += gap;
                Some(time_of_arrival(options, unit_time, duration)).filter(|time| *time <= duration)
            }
            None => {
                time += gap / rate_at(options, index as f64 / count.saturating_sub(1).max(1) as f64);
                (index < count).then_some(time)
            }
        }
    })
}

fn ramp(options: &LoadOptions) -> Option<(RampUp, f64, f64)> {
    Some((options.ramp_up_strategy?, options.ramp_up_start_rps?, options.ramp_up_end_rps?))
}

/// The rate once `share` of the requests have been sent.
fn rate_at(options: &LoadOptions, share: f64) -> f64 {
    match ramp(options) {
        Some((RampUp::Linear, start, end)) => start + (end - start) * share,
        Some((RampUp::Exponential, start, end)) => start * (end / start).powf(share),
        None => options.request_rate.0,
    }
}

/// When the integral of a rate that ramps over `duration` reaches `requests`.
fn time_of_arrival(options: &LoadOptions, requests: f64, duration: f64) -> f64 {
    match ramp(options) {
        Some((RampUp::Exponential, start, end)) if end > start => {
            let growth = (end / start).ln() / duration;
            (growth * requests / start).ln_1p() / growth
        }
        Some((_, start, end)) => {
            let slope = (end - start) / duration;
            2.0 * requests / (start + (start * start + 2.0 * slope * requests).sqrt())
        }
        None => requests / options.request_rate.0,
    }
}
