//! What a GPU delivers against what a user gets, for every configuration and load.

use brixbench_model::Metric;

use super::curves;
use crate::chart::lines::{Axis, LineChart, Panel, Point, Series};
use crate::chart::{Chart, Style};
use crate::run::{Arm, Run};

const FRONTIER: &str = "the frontier: no point is better in both ways";

pub fn chart(run: &Run) -> Option<Chart> {
    let place =
        |arm: &Arm| arm.metric(Metric::OutputTokensPerSPerUser).zip(arm.metric(Metric::TotalTokenThroughputPerGpu));
    let mut curves = curves::of(run);
    curves.retain(|curve| curve.stops.iter().any(|stop| place(&stop.arm).is_some()));
    let arms = || curves::arms(&curves);
    // The arms of a comparison under one load, on as many GPUs, would only be a clump.
    let is_study = curves.iter().any(|curve| curve.stops.len() > 1)
        || arms().zip(arms().skip(1)).any(|(a, b)| a.metric(Metric::Gpus) != b.metric(Metric::Gpus))
        || (curves.len() > 1 && run.verdicts.is_empty());
    if !is_study {
        return None;
    }
    let front = front(arms().filter(|arm| arm.failures() == 0).filter_map(place).collect());
    let points = front.iter().map(|&(x, y)| Point::new(x, Some(y)));
    let frontier = (front.len() > 1).then(|| Series::new(FRONTIER, Style::BAND, points));
    let of_curves = curves.iter().map(|curve| curve.series(|arm| place(arm).map(|(x, y)| (x, Some(y)))));
    let panel = Panel::new("Input and output tokens a second per GPU", "tok/s", frontier.into_iter().chain(of_curves));
    let reaches = 1.05 * arms().filter_map(place).map(|(x, _)| x).fold(0.0, f64::max);
    let axis = Axis::Linear { title: "Output tokens a second per user", unit: "tok/s", reaches };
    let note = format!("Higher is cheaper, and further right is faster for each user. {}", curves::key(&curves));
    Chart::lines("Throughput per GPU against speed per user", &note, LineChart::new(axis, vec![panel]))
}

/// The points that no other beats in both ways, from right to left.
pub fn front(mut points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    points.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let mut highest = f64::NEG_INFINITY;
    points.retain(|&(_, y)| {
        let is_higher = y > highest;
        highest = highest.max(y);
        is_higher
    });
    points
}
