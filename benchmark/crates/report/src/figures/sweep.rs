//! Latency against throughput, along a matrix, a capacity search or the loads of result files.

use std::collections::BTreeMap;

use brixbench_model::{Latency, Metric, Statistic, SweepPoint};

use super::tail_percentiles;
use crate::chart::lines::{Axis, LineChart, Marker, Panel, Point, Series};
use crate::chart::{Chart, Figure, Style};
use crate::format;
use crate::run::{Case, Run};

const THROUGHPUT: Metric = Metric::OutputThroughput;
const LOAD_KEYS: [&str; 3] = ["request-rate", "max-concurrency", "concurrency"];

/// The cases of one line, each with its load, in rising order.
type Curve<'a> = Vec<(&'a str, &'a Case)>;

pub fn figure(run: &Run) -> Option<Figure> {
    let mut curves = BTreeMap::<_, Curve>::new();
    for case in &run.cases {
        if let Some((name, load)) = case.result.sweep.as_ref().and_then(place) {
            curves.entry(format::natural_key(&name)).or_default().push((load, case));
        }
    }
    // A sweep of guidellm begins with one request at a time.
    let load = |text: &str| if text == "synchronous" { 0.0 } else { text.parse().unwrap_or(f64::INFINITY) };
    for curve in curves.values_mut() {
        curve.sort_by(|a, b| load(a.0).total_cmp(&load(b.0)));
    }
    let curves: Vec<_> = curves.into_iter().map(|((_, name), curve)| (name, curve)).collect();
    let panels = [Latency::Ttft, Latency::Tpot, Latency::E2el].into_iter().map(|latency| panel(run, &curves, latency));
    let panels: Vec<_> = panels.filter(Panel::has_values).collect();

    let cases = curves.iter().flat_map(|(_, curve)| curve).map(|(_, case)| case);
    let absent: Vec<_> =
        cases.filter(|case| case.metric(THROUGHPUT).is_none()).map(|case| case.label.as_str()).collect();
    let mut note = String::from(
        "Each point is a case, in its colour and labelled with its load. A cross failed, or missed the SLO of a search.",
    );
    if !absent.is_empty() {
        note += &format!(" Failed without a result: {}.", absent.join(", "));
    }
    (!panels.is_empty()).then(|| Figure {
        title: "Latency against throughput".into(),
        note,
        chart: Chart::Lines(LineChart {
            axis: Axis::Linear { title: "Output throughput", unit: "tok/s", reaches: 0.0 },
            band: None,
            panels,
            legend: curves.iter().enumerate().map(|(index, (name, _))| (name.clone(), Style::neutral(index))).collect(),
        }),
    })
}

/// The name of the point's line, and its load. `None` for a matrix that does not vary the load.
fn place(point: &SweepPoint) -> Option<(String, &str)> {
    let (load_key, load) = LOAD_KEYS.iter().find_map(|key| point.values.get_key_value(*key))?;
    let others = point.values.iter().filter(|(key, _)| *key != load_key);
    let others: String = others.map(|(key, value)| format!(", {key} {value}")).collect();
    Some((format!("{}{others}, by {load_key}", point.case), load))
}

fn panel(run: &Run, curves: &[(String, Curve)], latency: Latency) -> Panel {
    let cases = || curves.iter().flat_map(|(_, curve)| curve).map(|(_, case)| case);
    // Clients report different percentiles, and every line needs its points.
    let all_report = |percent: &f64| {
        let mut measured = cases().filter(|case| case.metric(latency.median()).is_some());
        measured.all(|case| case.metric(Metric::Latency(Statistic::Percentile(*percent), latency)).is_some())
    };
    let (statistic, name) = match tail_percentiles(run, latency).into_iter().rfind(all_report) {
        Some(percent) => (Statistic::Percentile(percent), format!("p{percent}")),
        None => (Statistic::Median, "Median".into()),
    };
    let point = |&(load, case): &(&str, &Case)| {
        let marker = Marker {
            label: load.into(),
            style: case.style,
            has_failed: case.has_failed() || case.result.metrics.misses_slo(),
        };
        Some(Point {
            x: case.metric(THROUGHPUT)?,
            y: case.metric(Metric::Latency(statistic, latency)),
            marker: Some(marker),
        })
    };
    let series = curves.iter().enumerate().map(|(index, (label, curve))| Series {
        label: label.clone(),
        style: Style::neutral(index),
        points: curve.iter().filter_map(point).collect(),
        emphasis: None,
    });
    let mut limits: Vec<_> = cases().filter_map(|case| case.result.slo_ms.get(latency.name()).copied()).collect();
    limits.sort_by(f64::total_cmp);
    limits.dedup();
    Panel {
        title: format!("{name} {}", latency.name().to_uppercase()),
        unit: "ms",
        remark: String::new(),
        series: series.collect(),
        limits: limits.into_iter().map(|limit| (limit, format!("SLO {}", format::quantity(limit, "ms")))).collect(),
    }
}
