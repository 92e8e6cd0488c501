//! The cases that are one configuration under a rising load: a matrix, a capacity search or the loads of result files.

use brixbench_model::SweepPoint;

use crate::arm::Arm;
use crate::chart::Style;
use crate::chart::lines::{Marker, Shape};
use crate::cost;
use crate::run::Run;

const LOAD_KEYS: [(&str, &str); 3] = [
    ("request-rate", "requests a second"),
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
    /// It is the step that a search gave as the capacity.
    is_capacity: bool,
}

/// In the scenario's order. A case that is part of no sweep of the load is a curve of one stop.
pub fn of(run: &Run) -> Vec<Curve<'_>> {
    let mut curves = Vec::<Curve>::new();
    for arm in run.arms() {
        let (first, point) = (arm.first, arm.first.result.sweep.as_ref());
        let steps = Arm::group(&run.steps)
            .into_iter()
            .filter(|step| step.first.result.testcase.case == first.result.testcase.case);
        let mut steps = steps.peekable();
        let is_search = steps.peek().is_some();
        for arm in if is_search { steps.collect() } else { vec![arm] } {
            let result = &arm.first.result;
            let placed = result.sweep.as_ref().and_then(load_of);
            let name = match (point, placed) {
                (Some(point), Some((key, ..))) if !is_search => name_without(point, key),
                _ => first.label.clone(),
            };
            let is_capacity =
                is_search && result.result_path.is_some() && result.result_path == first.result.result_path;
            let stop = Stop { arm, load: placed.map_or("", |(_, load, _)| load), is_capacity };
            match curves.iter_mut().find(|curve| curve.name == name) {
                Some(curve) => curve.stops.push(stop),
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
    pub fn marker(&self, stop: &Stop) -> Marker {
        let has_missed = stop.arm.failures() > 0 || cost::meets_slo(&stop.arm) == Some(false);
        let shape = match (has_missed, stop.is_capacity) {
            (true, _) => Shape::Cross,
            (false, true) => Shape::Ringed,
            (false, false) => Shape::Dot,
        };
        Marker {
            label: if self.unit.is_some() { stop.load.into() } else { self.name.clone() },
            style: self.style,
            shape,
        }
    }
}

/// How to read the markers of these curves.
pub fn key(curves: &[Curve]) -> String {
    let mut units: Vec<_> = curves.iter().filter_map(|curve| curve.unit).collect();
    units.sort_unstable();
    units.dedup();
    let has =
        |shape: Shape| curves.iter().any(|curve| curve.stops.iter().any(|stop| curve.marker(stop).shape == shape));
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
