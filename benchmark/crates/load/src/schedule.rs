//! When requests arrive. This is arithmetic: nothing here reads a clock.

use brixbench_model::{LoadOptions, RampUp, RatePoint};
use rand_distr::{Distribution, Gamma};

use crate::seed::{self, Purpose};

/// Arrival times in seconds from the start: `count` of them, or as many as fall within `--duration`.
///
/// Without a rate they are all zero, and under `--duration` they then never end.
pub fn arrivals(options: &LoadOptions, count: u64) -> impl Iterator<Item = f64> + '_ {
    // As in vLLM, a counted run at a steady rate lasts exactly count / rate, whatever the seed.
    let rate = options.request_rate.0;
    let scale = match options.duration_s() {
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
    let curve = Curve::new(&options.rate_schedule);
    (0..).map_while(move |index: u64| {
        let gap = gaps.map_or(1.0, |gaps| gaps.sample(&mut rng));
        match options.duration_s() {
            Some(duration) => {
                unit_time += gap;
                let time = curve
                    .as_ref()
                    .map_or_else(|| time_of_arrival(options, unit_time, duration), |curve| curve.time_of(unit_time));
                Some(time).filter(|time| *time <= duration)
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
        Some((_, start, end)) => time_on_slope(requests, start, (end - start) / duration),
        None => requests / options.request_rate.0,
    }
}

/// When a rate that begins at `start` and changes by `slope` each second has added up to `requests`.
fn time_on_slope(requests: f64, start: f64, slope: f64) -> f64 {
    // Rounding may take the root's argument under zero where the rate falls to nothing.
    2.0 * requests / (start + (start * start + 2.0 * slope * requests).max(0.0).sqrt())
}

/// The corners of `--rate-schedule`, each with the requests up to it. The first and the last rate hold beyond them.
struct Curve(Vec<(RatePoint, f64)>);

impl Curve {
    fn new(points: &[RatePoint]) -> Option<Self> {
        let mut corners = vec![(RatePoint { seconds: 0.0, rate: points.first()?.rate }, 0.0)];
        for &point in points {
            let &(last, requests) = corners.last()?;
            corners.push((point, requests + (point.seconds - last.seconds) * (point.rate + last.rate) / 2.0));
        }
        Some(Self(corners))
    }

    fn time_of(&self, requests: f64) -> f64 {
        // A gap that is drawn can be 0, and must not land where the rate is still 0.
        let requests = requests.max(f64::MIN_POSITIVE);
        let next = self.0.partition_point(|(_, so_far)| *so_far < requests);
        let (from, before) = self.0[next - 1];
        let slope = self.0.get(next).map_or(0.0, |(to, _)| (to.rate - from.rate) / (to.seconds - from.seconds));
        from.seconds + time_on_slope(requests - before, from.rate, slope)
    }
}
