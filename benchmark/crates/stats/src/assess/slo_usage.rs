//! How near a step of a capacity search came to its SLO. A count of misses cannot say that, since it is mostly 0.

use brixbench_model::{Bound, Capacity, Latency, Metric, Metrics, RequestPhase, Tolerance, Unit};

use crate::Analysis;
use crate::columns::{Clock, Columns};
use crate::spread::Spread;

/// A step is cut into this many parts, whose differences show its noise.
pub(crate) const PARTS: usize = 4;

/// The usage is the greatest ratio of a latency to its limit, so it is over 1 where the SLO is missed.
pub(super) fn add(search: Capacity, bounds: &[Bound], analysis: Option<&Analysis>, metrics: &mut Metrics) {
    // Other metrics than latencies, such as shares near 1, have no useful ratio.
    let of_bound = |bound: &Bound| {
        let is_latency = Metric::of_key(&bound.metric).is_ok_and(|metric| metric.unit() == Unit::Milliseconds);
        Some(metrics.named(&bound.metric)? / bound.max.filter(|max| is_latency && *max > 0.0)?)
    };
    let mut usages: Vec<_> = bounds.iter().filter_map(of_bound).collect();

    if let Some(Analysis { columns, header, .. }) = analysis {
        let clock = if metrics.has(Latency::E2elFromSchedule.median()) { Clock::Scheduled } else { Clock::Sent };
        let mut rows = columns.successes(&columns.rows(Some(RequestPhase::Measured)));
        rows.sort_by_key(|&row| columns.sent_ns[row]);
        let of_goodput = Tolerance::of_goodput(&header.options.goodput, search);
        usages.extend(of_goodput.as_ref().and_then(|tolerance| usage(tolerance, columns, &rows, clock)));

        let tolerances: Vec<_> = bounds.iter().filter_map(Tolerance::of_bound).chain(of_goodput).collect();
        let of_part =
            |rows: &[usize]| tolerances.iter().filter_map(|it| usage(it, columns, rows, clock)).reduce(f64::max);
        let logs: Vec<_> = rows.chunks(rows.len().div_ceil(PARTS).max(1)).filter_map(of_part).map(f64::ln).collect();
        metrics.set(Metric::SloUsageSpread, (logs.len() == PARTS).then(|| Spread::of(&logs).deviation));
    }
    metrics.set(Metric::SloUsage, usages.into_iter().reduce(f64::max));
}

/// Failures are left to the error budget and the attainment.
fn usage(tolerance: &Tolerance, columns: &Columns, successes: &[usize], clock: Clock) -> Option<f64> {
    let of_row = |&row: &usize| {
        let ratios = tolerance.limits.iter().filter_map(|it| Some(columns.limited_ms(row, it.metric, clock)? / it.ms));
        ratios.reduce(f64::max)
    };
    let mut ratios: Vec<_> = successes.iter().filter_map(of_row).collect();
    // Without interpolation, the usage is over 1 exactly when too many requests miss.
    let rank = ((1.0 - tolerance.share) * ratios.len() as f64 - 1e-9).ceil() as usize;
    (!ratios.is_empty()).then(|| *ratios.select_nth_unstable_by(rank.max(1) - 1, f64::total_cmp).1)
}
