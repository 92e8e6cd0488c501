//! When requests arrive. This is arithmetic: nothing here reads a clock.

use brixbench_model::{Amount, Arrivals, Class, RampUp, RatePoint};
use rand_distr::{Distribution, Gamma};

use crate::seed::{self, Purpose};

/// Gives arrival times in seconds from the start: `count` of them, or as many as fall within `--duration`.
///
/// Without a rate they are all zero, and under `--duration` they then never end.
pub fn arrivals(class: &Class, count: u64) -> impl Iterator<Item = f64> + '_ {
    // As in vLLM, a counted run at a steady rate lasts exactly count / rate, whatever the seed.
    let scale = match (&class.arrivals, class.amount) {
        (Arrivals::Steady(rate), Amount::Count(_)) => {
            drawn(class, count).last().filter(|last| *last > 0.0).map_or(1.0, |last| count as f64 / rate / last)
        }
        _ => 1.0,
    };
    drawn(class, count).map(move |time| time * scale)
}

fn drawn(class: &Class, count: u64) -> impl Iterator<Item = f64> + '_ {
    let mut rng = seed::rng(Purpose::Arrivals, &[class.options.seed]);
    let shape = class.options.burstiness.0;
    let gaps = shape.is_finite().then(|| Gamma::new(shape, 1.0 / shape).ok()).flatten();
    // Time as it would be at one request a second.
    let mut unit_time = 0.0;
    let mut time = 0.0;
    let curve = if let Arrivals::Curve(points) = &class.arrivals { Curve::new(points) } else { None };
    (0..).map_while(move |index: u64| {
        let gap = gaps.map_or(1.0, |gaps| gaps.sample(&mut rng));
        match class.amount {
            Amount::Seconds(duration) => {
                unit_time += gap;
                let time = curve.as_ref().map_or_else(
                    || time_of_arrival(&class.arrivals, unit_time, duration),
                    |curve| curve.time_of(unit_time),
                );
                Some(time).filter(|time| *time <= duration)
            }
            Amount::Count(_) => {
                time += gap / rate_at(&class.arrivals, index as f64 / count.saturating_sub(1).max(1) as f64);
                (index < count).then_some(time)
            }
        }
    })
}

/// Gives the rate once `share` of the requests have been sent.
fn rate_at(arrivals: &Arrivals, share: f64) -> f64 {
    match *arrivals {
        Arrivals::Ramp { strategy: RampUp::Linear, start, end } => start + (end - start) * share,
        Arrivals::Ramp { strategy: RampUp::Exponential, start, end } => start * (end / start).powf(share),
        _ => arrivals.peak_rate(),
    }
}

/// Gives the time at which the integral of a rate that ramps over `duration` reaches `requests`.
fn time_of_arrival(arrivals: &Arrivals, requests: f64, duration: f64) -> f64 {
    match *arrivals {
        Arrivals::Ramp { strategy: RampUp::Exponential, start, end } if end > start => {
            let growth = (end / start).ln() / duration;
            (growth * requests / start).ln_1p() / growth
        }
        Arrivals::Ramp { start, end, .. } => time_on_slope(requests, start, (end - start) / duration),
        _ => requests / arrivals.peak_rate(),
    }
}

/// Gives the time at which a rate that begins at `start` and changes by `slope` each second has added up to `requests`.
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
