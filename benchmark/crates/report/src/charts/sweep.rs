//! Latency against throughput, as the load rises.

use brixbench_model::display::capitalized;
use brixbench_model::{Latency, Metric, Statistic, in_words};

use super::curves::{self, Curve};
use crate::chart::Chart;
use crate::chart::lines::{Axis, LineChart, Panel};
use crate::format;
use crate::run::Run;

const THROUGHPUT: Metric = Metric::OutputThroughput;

pub fn chart(run: &Run) -> Option<Chart> {
    let mut curves = curves::of(run);
    curves.retain(|curve| curve.unit.is_some());
    let panels = [Latency::Ttft, Latency::Tpot, Latency::E2el].into_iter().map(|latency| panel(run, &curves, latency));
    let panels: Vec<_> = panels.filter(Panel::has_values).collect();

    let absent = curves::arms(&curves).filter(|arm| arm.metric(THROUGHPUT).is_none() && arm.failures() > 0);
    let absent: Vec<_> = absent.map(|arm| arm.first.label.as_str()).collect();
    let mut note = format!("A line is one configuration; further right and lower is better. {}", curves::key(&curves));
    if !absent.is_empty() {
        note += &format!(" Failed without a result: {}.", absent.join(", "));
    }
    let reaches = 1.03 * curves::arms(&curves).filter_map(|arm| arm.metric(THROUGHPUT)).fold(0.0, f64::max);
    let axis = Axis::Linear { title: "Output throughput", unit: "tok/s", reaches };
    Chart::lines("Latency against throughput", &note, LineChart::new(axis, panels))
}

/// It shows the statistic that the cases bound, or else their highest percentile.
fn panel(run: &Run, curves: &[Curve], latency: Latency) -> Panel {
    let cases = || curves::arms(curves).map(|arm| arm.first);
    // Clients report different percentiles, and every line needs its points.
    let all_report = |metric: &Metric| {
        cases().filter(|case| case.metric(latency.median()).is_some()).all(|case| case.metric(*metric).is_some())
    };
    let bounded = cases().flat_map(|case| case.result.expected_max.keys()).filter_map(|key| Metric::named(key));
    let bounded = bounded.filter(|metric| matches!(metric, Metric::Latency(_, it) if *it == latency));
    let tail = run.tail_percentiles(latency).into_iter().rev();
    let tail = tail.map(|percent| Metric::Latency(Statistic::Percentile(percent), latency));
    let metric = bounded.chain(tail).find(all_report).unwrap_or(latency.median());

    let series = curves.iter().map(|curve| curve.series(|arm| Some((arm.metric(THROUGHPUT)?, arm.metric(metric)))));
    let limits = cases()
        .flat_map(|case| [case.result.slo_ms.get(latency.name()), case.result.expected_max.get(&metric.to_string())]);
    let mut limits: Vec<_> = limits.flatten().copied().collect();
    limits.sort_by(f64::total_cmp);
    limits.dedup_by_key(|limit| format::number(*limit));
    let title = in_words(&metric.to_string());
    let title =
        if matches!(metric, Metric::Latency(Statistic::Percentile(_), _)) { title } else { capitalized(&title) };
    let limits = limits.into_iter().map(|limit| (limit, format!("SLO {} ms", format::rough(limit)))).collect();
    Panel { limits, ..Panel::new(&title, "ms", series) }
}
