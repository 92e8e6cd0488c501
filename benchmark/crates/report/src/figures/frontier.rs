//! What a GPU delivers against what a user gets, for every configuration and load.

use brixbench_model::Metric;

use super::curves::{self, Stop};
use crate::chart::lines::{Axis, LineChart, Panel, Point, Series};
use crate::chart::{Chart, Figure, Style};
use crate::run::Run;

const FRONTIER: &str = "the frontier: no point is better in both ways";

pub fn figure(run: &Run) -> Option<Figure> {
    let place = |Stop { arm, .. }: &Stop| {
        arm.metric(Metric::OutputTokensPerSPerUser).zip(arm.metric(Metric::TotalTokenThroughputPerGpu))
    };
    let mut curves = curves::of(run);
    curves.retain(|curve| curve.stops.iter().any(|stop| place(stop).is_some()));
    let stops = || curves.iter().flat_map(|curve| &curve.stops);
    // The arms of a comparison under one load, on as many GPUs, would only be a clump.
    let gpus = |stop: &Stop| stop.arm.metric(Metric::Gpus);
    let is_study = curves.iter().any(|curve| curve.stops.len() > 1)
        || stops().zip(stops().skip(1)).any(|(a, b)| gpus(a) != gpus(b))
        || (curves.len() > 1 && run.verdicts.is_empty());
    if !is_study {
        return None;
    }
    let front = front(stops().filter(|stop| stop.arm.failures() == 0).filter_map(place).collect());
    let points = front.iter().map(|&(x, y)| Point { x, y: Some(y), marker: None }).collect();
    let frontier =
        (front.len() > 1).then(|| Series { label: FRONTIER.into(), style: Style::BAND, points, emphasis: None });
    let of_curves = curves.iter().map(|curve| {
        let point = |stop: &Stop| place(stop).map(|(x, y)| Point { x, y: Some(y), marker: Some(curve.marker(stop)) });
        let points = curve.stops.iter().filter_map(point).collect();
        Series { label: curve.name.clone(), style: curve.style, points, emphasis: None }
    });
    let series: Vec<_> = frontier.into_iter().chain(of_curves).collect();
    let reaches = 1.05 * stops().filter_map(place).map(|(x, _)| x).fold(0.0, f64::max);
    Some(Figure {
        title: "Throughput per GPU against speed per user".into(),
        note: format!("Higher is cheaper, and further right is faster for each user. {}", curves::key(&curves)),
        chart: Chart::Lines(LineChart {
            axis: Axis::Linear { title: "Output tokens a second per user", unit: "tok/s", reaches },
            band: None,
            legend: series.iter().map(|series| (series.label.clone(), series.style)).collect(),
            panels: vec![Panel {
                title: "Input and output tokens a second per GPU".into(),
                unit: "tok/s",
                remark: String::new(),
                series,
                limits: Vec::new(),
            }],
        }),
    })
}

/// The points that no other beats in both ways, from right to left.
fn front(mut points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    points.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let mut highest = f64::NEG_INFINITY;
    points.retain(|&(_, y)| {
        let is_higher = y > highest;
        highest = highest.max(y);
        is_higher
    });
    points
}
