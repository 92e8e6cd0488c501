//! The cases that are one configuration under a rising load: a matrix, a capacity search or the loads of result files.

use brixbench_model::SweepPoint;

use crate::chart::Style;
use crate::chart::lines::{Marker, Point, Series, Shape};
use crate::cost;
use crate::run::{Arm, Run};

const LOAD_KEYS: [(&str, &str); 4] = [
    ("request-rate", "requests a second"),
    ("traffic-scale", "times the recorded traffic"),
    ("max-concurrency", "requests at once"),
    ("concurrency", "requests at once"),
];

pub struct Curve<'a> {
    pub name: String,
    pub style: Style,
    /// What its loads count; `None` for a lone case.
    pub unit: Option<&'static str>,
    /// In rising order of load.
    pub stops: Vec<Stop<'a>>,
}

pub struct Stop<'a> {
    pub arm: Arm<'a>,
    load: &'a str,
    shape: Shape,
}

/// In the scenario's order. A case that is part of no sweep of the load is a curve of one stop.
pub fn of(run: &Run) -> Vec<Curve<'_>> {
    let mut curves = Vec::<Curve>::new();
    for arm in run.arms() {
        let (first, point) = (arm.first, arm.first.result.sweep.as_ref());
        let mut steps = Arm::group(&run.steps);
        steps.retain(|step| step.first.result.testcase.case == first.result.testcase.case);
        let is_search = !steps.is_empty();
        for arm in if is_search { steps } else { vec![arm] } {
            let result = &arm.first.result;
            let placed = result.sweep.as_ref().and_then(load_of);
            let name = match (point, placed) {
                (Some(point), Some((key, ..))) if !is_search => name_without(point, key),
                _ => first.label.clone(),
            };
            let shape = if arm.failures() > 0 || cost::meets_slo(&arm) == Some(false) {
                Shape::Cross
            } else if is_search && result.result_path.is_some() && result.result_path == first.result.result_path {
                // The search gave this step as the capacity.
                Shape::Ringed
            } else {
                Shape::Dot
            };
            let stop = Stop { arm, load: placed.map_or("", |(_, load, _)| load), shape };
            match curves.iter_mut().find(|curve| curve.name == name) {
                // A search may try one load several times. Its latest step there is the longest.
                Some(curve) => match curve.stops.iter_mut().find(|other| is_search && other.load == stop.load) {
                    Some(other) if other.shape == Shape::Ringed => {}
                    Some(other) => *other = stop,
                    None => curve.stops.push(stop),
                },
                None => {
                    let (style, unit) = (Style::nth(curves.len()), placed.map(|(.., unit)| unit));
                    curves.push(Curve { name, style, unit, stops: vec![stop] });
                }
            }
        }
    }
    // A sweep of guidellm begins with one request at a time.
    let load = |text: &str| if text == "synchronous" { 0.0 } else { text.parse().unwrap_or(f64::INFINITY) };
    curves.iter_mut().for_each(|curve| curve.stops.sort_by(|a, b| load(a.load).total_cmp(&load(b.load))));
    curves
}

impl Curve<'_> {
    /// `place` gives the position of an arm's point. An arm without one is left out.
    pub fn series(&self, place: impl Fn(&Arm) -> Option<(f64, Option<f64>)>) -> Series {
        let point = |stop: &Stop| {
            let (x, y) = place(&stop.arm)?;
            let label = if self.unit.is_some() { stop.load } else { &self.name };
            Some(Point { x, y, marker: Some(Marker { label: label.into(), style: self.style, shape: stop.shape }) })
        };
        Series::new(&self.name, self.style, self.stops.iter().filter_map(point))
    }
}

pub fn arms<'a>(curves: &'a [Curve]) -> impl Iterator<Item = &'a Arm<'a>> {
    curves.iter().flat_map(|curve| &curve.stops).map(|stop| &stop.arm)
}

/// How to read the markers of these curves.
pub fn key(curves: &[Curve]) -> String {
    let mut units: Vec<_> = curves.iter().filter_map(|curve| curve.unit).collect();
    units.sort_unstable();
    units.dedup();
    let has = |shape: Shape| curves.iter().flat_map(|curve| &curve.stops).any(|stop| stop.shape == shape);
    let sentences = [
        (!units.is_empty()).then(|| format!("A point's number is its load, in {}.", units.join(" or "))),
        has(Shape::Ringed).then(|| "A ring is the capacity that a search found.".into()),
        has(Shape::Cross).then(|| "A cross failed or missed the SLO.".into()),
    ];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The load's key, its value and its unit. `None` for a matrix that does not vary the load.
fn load_of(point: &SweepPoint) -> Option<(&'static str, &str, &'static str)> {
    LOAD_KEYS.iter().find_map(|(key, unit)| Some((*key, point.values.get(*key)?.as_str(), *unit)))
}

fn name_without(point: &SweepPoint, load_key: &str) -> String {
    let others = point.values.iter().filter(|(key, _)| *key != load_key);
    point.case.clone()
        + &others.map(|(key, value)| format!(", {} {value}", key.trim_start_matches("variables."))).collect::<String>()
}
