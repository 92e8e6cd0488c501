//! `matrix:`, which expands a case into one test for each combination of values.

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_store::redact;

use crate::workload::flag_name;
use crate::yaml::Spot;

const MAX_POINTS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Axis<'a> {
    Variable(&'a str),
    GatewayEnv(&'a str),
    Load(&'a str),
}

#[derive(Clone)]
struct Choice<'a> {
    axis: Axis<'a>,
    value: &'a str,
    /// Among the values of its axis, from 1.
    number: usize,
    spot: Spot<'a>,
}

/// One combination. A case without a matrix has one, which is empty.
#[derive(Clone, Default)]
pub struct Point<'a>(Vec<Choice<'a>>);

pub fn points<'a>(matrix: &Spot<'a>) -> Result<Vec<Point<'a>>> {
    let mut axes: Vec<_> = matrix.entries()?.into_iter().map(|(key, spot)| (Axis::of(key), spot)).collect();
    // What needs a new deployment changes slowest, so that neighbours can share one.
    axes.sort_by_key(|(axis, _)| matches!(axis, Axis::Load(_)));
    let mut points = vec![Point::default()];
    for (axis, spot) in axes {
        let choices =
            (1..).zip(spot.items()).map(|(number, spot)| Ok(Choice { axis, value: spot.text()?, number, spot }));
        let choices = choices.collect::<Result<Vec<_>>>()?;
        if choices.is_empty() {
            return Err(spot.error("list at least one value"));
        }
        if points.len() * choices.len() > MAX_POINTS {
            return Err(spot.error(format!("the matrix is over the limit of {MAX_POINTS} combinations")));
        }
        let extend =
            |point: &Point<'a>, choice: &Choice<'a>| Point([&point.0[..], std::slice::from_ref(choice)].concat());
        points = points.iter().flat_map(|point| choices.iter().map(|choice| extend(point, choice))).collect();
    }
    Ok(points)
}

impl<'a> Axis<'a> {
    fn of(key: &'a str) -> Self {
        (key.strip_prefix("variables.").map(Self::Variable))
            .or(key.strip_prefix("gateway.env.").map(Self::GatewayEnv))
            .unwrap_or(Self::Load(key))
    }

    fn name(self) -> String {
        match self {
            Self::Variable(name) => format!("variables.{name}"),
            Self::GatewayEnv(name) => format!("gateway.env.{name}"),
            Self::Load(key) => flag_name(key),
        }
    }
}

impl Choice<'_> {
    /// A secret goes by its number, since names and results are stored.
    fn shown(&self) -> String {
        let is_safe = redact::scrub(self.value) == self.value;
        if is_safe { self.value.into() } else { format!("secret{}", self.number) }
    }
}

impl<'a> Point<'a> {
    /// Ends the test's name, as in `-nixl-r8-c16`.
    pub fn suffix(&self) -> String {
        let part = |choice: &Choice| {
            let value = choice.shown().to_lowercase();
            let name = choice.axis.name();
            match name.as_str() {
                "request-rate" => format!("-r{value}"),
                "max-concurrency" => format!("-c{value}"),
                // A word explains itself; a number or a switch needs its key.
                _ if value.parse::<f64>().is_err() && crate::yaml::boolean(&value).is_none() => format!("-{value}"),
                _ => {
                    format!("-{}-{value}", name.rsplit('.').next().unwrap_or_default().to_lowercase().replace('_', "-"))
                }
            }
        };
        self.0.iter().map(part).collect()
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        self.0.iter().map(|choice| (choice.axis.name(), choice.shown())).collect()
    }

    pub fn deployment_key(&self) -> String {
        let choices = self.0.iter().filter(|choice| !matches!(choice.axis, Axis::Load(_)));
        choices.map(|choice| format!("{}={}\n", choice.axis.name(), choice.value)).collect()
    }

    pub fn load(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        self.select(|axis| if let Axis::Load(key) = axis { Some(key) } else { None })
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        self.select(|axis| if let Axis::Variable(name) = axis { Some(name) } else { None })
    }

    pub fn gateway_env(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        self.select(|axis| if let Axis::GatewayEnv(name) = axis { Some(name) } else { None })
    }

    fn select(&self, key: fn(Axis<'a>) -> Option<&'a str>) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        self.0.iter().filter_map(move |choice| Some((key(choice.axis)?, choice.spot.clone())))
    }
}
