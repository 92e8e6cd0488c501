//! What one step of a capacity search shows, and how long a step must be to show anything.

use std::f64::consts::LN_2;

use brixbench_model::{Bound, Capacity, CaseResult, Latency, Metric, Searched, Statistic, Unmet, requests_needed_for};

use crate::assess::slo_usage::PARTS;
use crate::experiment::Length;
use crate::spread::Spread;

/// A step lasts this many times its median E2EL, so that the batch has filled and turned over.
const REPLY_TIMES: f64 = 10.0;
/// To show a capacity it also lasts this many times its p99 TTFT, so a queue that grows by 2% of the time never passes.
const WAIT_TIMES: f64 = 50.0;
/// A step is planned this much longer than it has to be, since its latencies are not known yet.
const HEADROOM: f64 = 1.5;
/// Every step has enough requests for the lower of these percentiles, and none for more than the higher.
const PERCENTILES: [f64; 2] = [90.0, 99.9];

#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub load: f64,
    pub result: &'a CaseResult,
    pub meets_slo: bool,
    /// This is the logarithm of the SLO usage, so it is under 0 where the SLO is met. Where no latency decided, the step
    /// counts as a factor of two either way, and no miss counts as more.
    pub excess: f64,
    /// This is the logarithm of its waits over the most that its length allows. A step that fails this still counts,
    /// or else only the lucky ones would.
    pub wait_excess: f64,
    /// This is the spread of the logarithm of the SLO usage between the parts of a step that was not overloaded.
    pub spread: Option<Spread>,
    pub is_long_enough: bool,
    least_requests: f64,
    least_seconds: f64,
}

impl<'a> Step<'a> {
    pub fn of(result: &'a CaseResult, capacity: Capacity, bounds: &[Bound]) -> Option<Self> {
        let load = capacity.over.load_at(result.sweep.as_ref()?.values.get(capacity.over.flag())?.parse().ok()?);
        let (meets_slo, findings) = (result.metrics.meets_slo?, result.metrics.findings());
        let is_overload =
            |unmet: &Unmet| matches!(unmet, Unmet::GrowingQueue | Unmet::GivenUp | Unmet::RateNotReached { .. });
        let is_overloaded = !findings.invalid.is_empty() || findings.unmet.iter().any(is_overload);
        let usage = result.metric(Metric::SloUsage).filter(|usage| !is_overloaded && (*usage <= 1.0) == meets_slo);
        let excess = usage.map_or(if meets_slo { -LN_2 } else { LN_2 }, |usage| usage.ln().min(LN_2));

        let of_bounds = bounds.iter().filter_map(|bound| match Metric::of_key(&bound.metric) {
            Ok(Metric::Latency(Statistic::Percentile(percent), _)) => Some(percent),
            _ => None,
        });
        let of_limits = result.metric(Metric::SloAttainment).map(|_| capacity.attainment_pct);
        let least_requests =
            requests_needed_for(of_bounds.chain(of_limits).fold(PERCENTILES[0], f64::max).min(PERCENTILES[1]));
        let seconds = |metric: Metric| result.metric(metric).unwrap_or(0.0) / 1e3;
        let wait_s = if matches!(capacity.over, Searched::Rate | Searched::Replicas) {
            seconds(Latency::Ttft.p99())
        } else {
            0.0
        };
        let reply_s = REPLY_TIMES * seconds(Latency::E2el.median());
        let spread = result.metric(Metric::SloUsageSpread).filter(|_| !is_overloaded);
        Some(Self {
            load,
            result,
            meets_slo,
            excess,
            wait_excess: (WAIT_TIMES * wait_s / duration(result)).ln(),
            spread: spread.map(|deviation| Spread { deviation, degrees_of_freedom: PARTS - 1 }),
            is_long_enough: requests(result) >= least_requests && duration(result) >= reply_s,
            least_requests,
            least_seconds: reply_s.max(WAIT_TIMES * wait_s),
        })
    }

    /// A step that follows a short one at its load is planned to be longer.
    pub fn has_failed_to_grow_from(&self, earlier: &Self) -> bool {
        let are_short = [self, earlier].iter().all(|step| step.meets_slo && !step.is_long_enough);
        self.load == earlier.load && are_short && requests(self.result) <= requests(earlier.result)
    }

    pub fn is_plain_miss(&self) -> bool {
        self.excess >= LN_2
    }

    /// Plans a step at `load` that will be long enough, if its latencies are like this one's.
    pub fn length_at(&self, Capacity { over, is_recorded, .. }: Capacity, load: f64) -> Option<Length> {
        let arrivals = self.result.metric(Metric::Sessions).unwrap_or(requests(self.result));
        let arrivals_per_second = match over {
            Searched::Rate => load,
            Searched::Replicas if is_recorded => return None,
            Searched::Concurrency | Searched::Replicas => arrivals / duration(self.result),
            Searched::Scale => return None,
        };
        // With more at once than the server can batch, each request takes longer.
        let slowdown = if over == Searched::Concurrency { (load / self.load).max(1.0) } else { 1.0 };
        let for_percentile = self.least_requests * arrivals / requests(self.result);
        let for_time = HEADROOM * self.least_seconds * slowdown * arrivals_per_second;
        Some(Length {
            arrivals: for_percentile.max(for_time).ceil() as u64,
            seconds: (HEADROOM * for_percentile).max(for_time) / arrivals_per_second,
        })
    }
}

fn requests(step: &CaseResult) -> f64 {
    [Metric::Completed, Metric::Failed].into_iter().filter_map(|count| step.metric(count)).sum::<f64>().max(1.0)
}

fn duration(step: &CaseResult) -> f64 {
    step.metric(Metric::Duration).unwrap_or(0.0).max(1e-3)
}
