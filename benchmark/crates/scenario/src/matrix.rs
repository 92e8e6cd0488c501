//! `matrix:`, which expands a case into one test for each combination of values.

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_store::redact;
use serde_json::Value;

use crate::Overrides;
use crate::workload::flag_name;
use crate::yaml::Spot;

/// A matrix has at most this many points as tests, and as the space of a study.
pub const MAX_TESTS: usize = 256;
pub const MAX_STUDIED: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
enum Key<'a> {
    Variable(&'a str),
    GatewayEnv(&'a str),
    Load(&'a str),
}

type Setting<'a> = (Key<'a>, Spot<'a>);

/// One of the values of an axis.
#[derive(Clone)]
struct Choice<'a> {
    axis: String,
    label: Label<'a>,
    settings: Vec<Setting<'a>>,
}

#[derive(Clone)]
enum Label<'a> {
    /// As the scenario calls it.
    Name(&'a str),
    /// With its number among the values of its axis, from 1.
    Value(usize, &'a str),
    Arguments(usize, Vec<&'a str>),
}

/// One combination. A case without a matrix has one, which is empty.
#[derive(Clone)]
pub struct Point<'a> {
    choices: Vec<Choice<'a>>,
    pub overrides: &'a Overrides,
}

pub fn points<'a>(matrix: &Spot<'a>, overrides: &'a Overrides, limit: usize) -> Result<Vec<Point<'a>>> {
    let axis = |(key, spot): (&'a str, Spot<'a>)| {
        // A key that is set on the command line has that one value, and the test's name says so.
        let fixed = overrides.entries().filter(|(other, _)| Key::of(other).name() == Key::of(key).name()).last();
        let choices = match fixed {
            Some((_, value)) => vec![Choice::plain(key, 1, value)?],
            None => choices(key, &spot)?,
        };
        Ok((choices, spot))
    };
    let mut axes = matrix.entries()?.into_iter().map(axis).collect::<Result<Vec<_>>>()?;
    // What needs a new deployment changes slowest, so that neighbours can share one.
    axes.sort_by_key(|(choices, _)| choices.iter().flat_map(|choice| &choice.settings).all(|(key, _)| key.is_load()));

    let mut points = vec![Vec::new()];
    for (choices, spot) in axes {
        if choices.is_empty() {
            return Err(spot.error("list at least one value"));
        }
        if points.len() * choices.len() > limit {
            return Err(spot.error(format!("the matrix is over the limit of {limit} combinations")));
        }
        let earlier = || points.iter().flatten().flat_map(|choice: &Choice| &choice.settings);
        let mut settings = choices.iter().flat_map(|choice| &choice.settings);
        if let Some((key, spot)) = settings.find(|(key, _)| earlier().any(|(other, _)| other.name() == key.name())) {
            return Err(spot.error(format!("another line of the matrix sets `{}` too", key.name())));
        }
        let extend = |point: &[Choice<'a>], choice| [point, std::slice::from_ref(choice)].concat();
        points = points.iter().flat_map(|point| choices.iter().map(|choice| extend(point, choice))).collect();
    }
    Ok(points.into_iter().map(|choices| Point { choices, overrides }).collect())
}

/// Gives a key and a value as the values of a point show them.
pub fn as_shown(key: &str, value: &Spot) -> Result<(String, String)> {
    let choice = Choice::plain(key, 1, value.clone())?;
    Ok((choice.axis.clone(), choice.shown()))
}

fn choices<'a>(axis: &'a str, spot: &Spot<'a>) -> Result<Vec<Choice<'a>>> {
    if spot.is_map() {
        spot.entries()?.into_iter().map(|(name, values)| Choice::named(axis, name, values)).collect()
    } else {
        (1..).zip(spot.items()).map(|(number, value)| Choice::plain(axis, number, value)).collect()
    }
}

impl<'a> Key<'a> {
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

    fn is_load(self) -> bool {
        matches!(self, Self::Load(_))
    }
}

impl<'a> Choice<'a> {
    /// `number` counts the values of its axis from 1.
    fn plain(axis: &'a str, number: usize, value: Spot<'a>) -> Result<Self> {
        let key = Key::of(axis);
        let label = if value.is_list() && matches!(key, Key::Variable(_)) {
            Label::Arguments(number, value.items().iter().map(Spot::text).collect::<Result<_>>()?)
        } else {
            Label::Value(number, value.text()?)
        };
        Ok(Self { axis: key.name(), label, settings: vec![(key, value)] })
    }

    /// Either a value of the axis's own key, or a set of keys with their values.
    fn named(axis: &'a str, name: &'a str, values: Spot<'a>) -> Result<Self> {
        let mut settings = Vec::new();
        if values.is_map() || values.is_null() {
            for (key, value) in values.entries()? {
                match key {
                    "variables" => {
                        settings.extend(value.entries()?.into_iter().map(|(name, value)| (Key::Variable(name), value)))
                    }
                    _ => settings.push((Key::of(key), value)),
                }
            }
        } else {
            settings.push((Key::of(axis), values));
        }
        Ok(Self { axis: Key::of(axis).name(), label: Label::Name(name), settings })
    }

    fn is_named(&self) -> bool {
        matches!(self.label, Label::Name(_))
    }

    /// A secret goes by its number, since names and results are stored. It may be known as one only once the engine is read.
    fn shown(&self) -> String {
        let is_safe = |text: &str| redact::scrub(text) == text;
        match &self.label {
            Label::Name(name) => (*name).into(),
            Label::Value(_, text) if is_safe(text) => (*text).into(),
            Label::Arguments(_, words) if words.is_empty() => "none".into(),
            Label::Arguments(_, words) if is_safe(&words.join(" ")) => {
                let bare: Vec<_> = words.iter().map(|word| word.trim_start_matches('-').replace('=', "-")).collect();
                bare.join("-")
            }
            Label::Value(number, _) | Label::Arguments(number, _) => format!("secret{number}"),
        }
    }

    fn suffix(&self) -> String {
        let value = self.shown().to_lowercase();
        match self.axis.as_str() {
            _ if self.is_named() => format!("-{value}"),
            "request-rate" => format!("-r{value}"),
            "max-concurrency" => format!("-c{value}"),
            // A word explains itself; a number or a switch needs its key.
            _ if value.parse::<f64>().is_err() && crate::yaml::boolean(&value).is_none() => format!("-{value}"),
            axis => {
                format!("-{}-{value}", axis.rsplit('.').next().unwrap_or_default().to_lowercase().replace('_', "-"))
            }
        }
    }
}

impl<'a> Point<'a> {
    /// Lays an event's `set` over the point, and gives the variables that it names.
    pub fn set_variables(&mut self, values: &Spot<'a>) -> Result<Vec<(&'a str, Spot<'a>)>> {
        if !values.is_map() {
            return Err(values.expected("variables with values, such as {variables.TAG: v2}"));
        }
        let choice = Choice::named("set", "set", values.clone())?;
        let variable = |(key, value): &Setting<'a>| match *key {
            Key::Variable(name) => Ok((name, value.clone())),
            _ => Err(value.error("an event can set only `variables.NAME`")),
        };
        let variables = choice.settings.iter().map(variable).collect();
        self.choices.push(choice);
        variables
    }

    /// Ends the test's name, as in `-nixl-r8-c16`.
    pub fn suffix(&self) -> String {
        self.choices.iter().map(Choice::suffix).collect()
    }

    pub fn values(&self) -> BTreeMap<String, String> {
        self.choices.iter().map(|choice| (choice.axis.clone(), choice.shown())).collect()
    }

    /// Gives each key that the point sets, with its value as it was written.
    pub fn written(&self) -> BTreeMap<String, Value> {
        self.settings().map(|(key, value)| (key.name(), value.to_json())).collect()
    }

    /// Sets the variable that a search for the fewest replicas varies.
    pub fn with_replicas(&self, key: &'a str, count: Spot<'a>) -> Result<Self> {
        Ok(Self { choices: [&self.choices[..], &[Choice::plain(key, 1, count)?]].concat(), overrides: self.overrides })
    }

    /// The settings that [`Self::values`] does not show.
    pub fn named_settings(&self) -> BTreeMap<String, Value> {
        let named = self.choices.iter().filter(|choice| choice.is_named()).flat_map(|choice| &choice.settings);
        named.map(|(key, value)| (key.name(), value.to_json())).collect()
    }

    pub fn deployment_key(&self) -> String {
        let written = |value: &Spot| value.text().map_or_else(|_| value.to_json().to_string(), Into::into);
        let settings = self.settings().filter(|(key, _)| !key.is_load());
        settings.map(|(key, value)| format!("{}={}\n", key.name(), written(&value))).collect()
    }

    pub fn sets(&self, flag: &str) -> bool {
        self.settings().any(|(key, _)| key.name() == flag)
    }

    /// Those of the command line come last.
    pub fn load(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        let own =
            self.settings().filter_map(|(key, value)| if let Key::Load(key) = key { Some((key, value)) } else { None });
        own.chain(self.overrides.entries().filter(|(key, _)| !matches!(Key::of(key), Key::Variable(_))))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        self.settings()
            .filter_map(|(key, value)| if let Key::Variable(name) = key { Some((name, value)) } else { None })
    }

    pub fn gateway_env(&self) -> impl Iterator<Item = (&'a str, Spot<'a>)> {
        self.settings()
            .filter_map(|(key, value)| if let Key::GatewayEnv(name) = key { Some((name, value)) } else { None })
    }

    fn settings(&self) -> impl Iterator<Item = Setting<'a>> {
        self.choices.iter().flat_map(|choice| choice.settings.clone())
    }
}
