//! What tells one load from another. Results of equal loads are repeats, and the others are never mixed.

use std::collections::{BTreeMap, BTreeSet};

use brixbench_model::{Metric, Metrics};
use brixbench_store::redact::names_secret;
use serde_json::Value;

pub(super) const RATE: &str = "request-rate";
pub(super) const CONCURRENCY: &str = "max-concurrency";
pub(super) const REQUESTS: &str = "num-prompts";
pub(super) const DURATION: &str = "duration";
pub(super) const ARRIVALS: &str = "arrivals";
pub(super) const MODEL: &str = "model";
/// A place in a sweep whose rates the tool chose from what it measured.
pub(super) const STEP: &str = "sweep-step";
const INPUT_TOKENS: &str = "input-tokens";
const OUTPUT_TOKENS: &str = "output-tokens";
const NONE: &str = "none";

/// These often just follow another setting, so they name a load only where nothing before them tells it apart.
const FOLLOWERS: [&str; 8] =
    [CONCURRENCY, REQUESTS, DURATION, "sessions", "dataset.entries", INPUT_TOKENS, OUTPUT_TOKENS, "benchmark-name"];
/// Sizes within this factor are one load's. Repeats may each draw their own prompts, or run for a fixed time.
const SIZE_FACTOR: f64 = 1.25;

pub(crate) type Settings = BTreeMap<String, String>;
type Size = (&'static str, f64);

#[derive(Clone, Debug, Default)]
pub(crate) struct Load {
    /// What shapes the load. Two arms must agree in these.
    options: Settings,
    /// What else sets a result apart from its neighbours, such as the server's flags. Two arms may differ in these.
    labels: Settings,
    /// The file holds its whole configuration, so an option that it lacks was not set.
    is_complete: bool,
    /// Requests, and tokens a request, as measured. They stand in for the options that a file does not hold.
    sizes: Vec<Size>,
}

impl Load {
    pub(super) fn complete() -> Self {
        Self { is_complete: true, ..Self::default() }
    }

    /// Of a result in vLLM's layout.
    pub(super) fn of_file(metrics: &Metrics) -> Self {
        let mut load = Self::of_case(metrics);
        // In SGLang's results it names the engine as well as the API, and engines are what people compare.
        if let Some(backend) = metrics.settings.get("backend") {
            load.label("backend", backend);
        }
        if metrics.searched().is_none() {
            load.copy(metrics, "num_prompts", REQUESTS);
            load.sizes.extend(metrics.named("num_prompts").map(|count| (REQUESTS, count)));
        }
        let completed = metrics.number(Metric::Completed).filter(|completed| *completed > 0.0);
        for (name, total) in [(INPUT_TOKENS, Metric::TotalInputTokens), (OUTPUT_TOKENS, Metric::TotalOutputTokens)] {
            let tokens = metrics.number(total).zip(completed).map(|(total, completed)| (total / completed).round());
            load.sizes.extend(tokens.map(|tokens| (name, tokens)));
        }
        load
    }

    /// Of a run's case. It holds only what all the repeats of a case share.
    pub fn of_case(metrics: &Metrics) -> Self {
        let mut load = Self::default();
        // A search reports the load that it found.
        if metrics.searched() != Some(Metric::CapacityRequestRate) {
            load.copy(metrics, "request_rate", RATE);
        }
        load.copy(metrics, "burstiness", "burstiness");
        if metrics.searched() != Some(Metric::CapacityConcurrency) {
            load.copy(metrics, "max_concurrency", CONCURRENCY);
        }
        if let Some(model) = metrics.settings.get("model_id").filter(|model| model.is_string()) {
            load.set(MODEL, model);
        }
        for key in ["ramp_up_strategy", "ramp_up_start_rps", "ramp_up_end_rps"] {
            load.set(&key.replace('_', "-"), metrics.settings.get(key).unwrap_or(&Value::Null));
        }
        load
    }

    fn copy(&mut self, metrics: &Metrics, key: &str, option: &str) {
        if let Some(value) = metrics.settings.get(key) {
            self.set(option, value);
        }
    }

    /// An object or an array gives an option for each value within it.
    pub(super) fn set(&mut self, option: &str, value: &Value) {
        flatten(option, value, &mut self.options);
    }

    pub(super) fn label(&mut self, name: &str, value: &Value) {
        flatten(name, value, &mut self.labels);
    }

    pub(super) fn option(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str)
    }

    /// Everything that the file states.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&String, &String)> {
        self.options.iter().chain(&self.labels).filter(|(_, value)| *value != NONE)
    }

    /// Its options, less those that one of `others` does not record.
    pub fn options_known_to(&self, others: &[&Self]) -> BTreeMap<String, Value> {
        let is_known = |option: &str| others.iter().all(|load| load.is_complete || load.options.contains_key(option));
        let known = self.options.iter().filter(|(option, _)| is_known(option));
        known.map(|(option, value)| (option.clone(), value.as_str().into())).collect()
    }

    /// `known` holds the sizes met so far, so that near ones are spelt alike.
    fn identity(&self, known: &mut Vec<Size>) -> Settings {
        let mut identity = self.options.clone();
        if self.labels.contains_key(STEP) {
            identity.retain(|option, _| ![RATE, CONCURRENCY, ARRIVALS].contains(&option.as_str()));
        }
        for &(name, size) in &self.sizes {
            let is_near = |&(other, met): &Size| other == name && met.max(size) <= SIZE_FACTOR * met.min(size);
            let near = known.iter().copied().find(is_near);
            if near.is_none() {
                known.push((name, size));
            }
            identity.insert(name.into(), near.map_or(size, |(_, met)| met).to_string());
        }
        identity.extend(self.labels.clone());
        identity
    }
}

/// Seeds are left out because repeats may differ in them, and secrets because settings are shown and stored.
fn flatten(name: &str, value: &Value, into: &mut Settings) {
    let last = name.rsplit('.').next().unwrap_or(name);
    if last.ends_with("seed") || last.contains("header") || names_secret(last) {
        return;
    }
    let text = match value {
        Value::Object(entries) => {
            for (key, value) in entries {
                flatten(&format!("{name}.{key}"), value, into);
            }
            return;
        }
        Value::Array(items) => {
            match items.as_slice() {
                [only] => flatten(name, only, into),
                // Older AIPerf writes a map as pairs.
                [Value::String(key), _] if names_secret(key) => {}
                _ => {
                    for (at, item) in items.iter().enumerate() {
                        flatten(&format!("{name}.{at}"), item, into);
                    }
                }
            }
            return;
        }
        Value::Null => NONE.into(),
        Value::String(text) => text.clone(),
        // 8 and 8.0 read the same.
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Bool(flag) => flag.to_string(),
    };
    into.insert(name.into(), text);
}

/// For each load of each side, its values of the settings that vary within some side.
///
/// What differs only between the sides is no part of it: that is for the verdict to find, and for users to announce.
pub(crate) fn points(sides: &[Vec<&Load>]) -> Vec<Vec<Settings>> {
    let loads = || sides.iter().flatten();
    let labels: BTreeSet<_> = loads().flat_map(|load| load.labels.keys()).collect();
    let options: BTreeSet<_> = loads().flat_map(|load| load.options.keys()).collect();
    let mut sizes = Vec::new();
    let mut identity = |load: &&Load| {
        let mut identity = load.identity(&mut sizes);
        for &unset in labels.iter().chain(options.iter().filter(|_| load.is_complete)) {
            identity.entry(unset.clone()).or_insert_with(|| NONE.into());
        }
        identity
    };
    let sides: Vec<Vec<_>> = sides.iter().map(|side| side.iter().map(&mut identity).collect()).collect();

    let names: BTreeSet<_> = sides.iter().flatten().flat_map(Settings::keys).map(String::as_str).collect();
    let leaders = names.into_iter().filter(|name| !FOLLOWERS.contains(name));
    let mut axes: Vec<_> = leaders.filter(|name| sides.iter().any(|side| varies(side, name, &[]))).collect();
    for follower in FOLLOWERS {
        if sides.iter().any(|side| varies(side, follower, &axes)) {
            axes.push(follower);
        }
    }
    sides.iter().map(|side| side.iter().map(|identity| along(identity, &axes)).collect()).collect()
}

/// Whether two loads that agree along `axes` state different values of `name`.
fn varies(side: &[Settings], name: &str, axes: &[&str]) -> bool {
    let mut first_values = BTreeMap::new();
    side.iter().any(|identity| {
        identity.get(name).is_some_and(|value| *first_values.entry(along(identity, axes)).or_insert(value) != value)
    })
}

fn along(identity: &Settings, axes: &[&str]) -> Settings {
    axes.iter().map(|&axis| (axis.into(), identity.get(axis).map_or(NONE, String::as_str).into())).collect()
}

/// Such as `max-concurrency=4,request-rate=8`.
pub(crate) fn name(point: &Settings) -> String {
    point.iter().map(|(axis, value)| format!("{axis}={value}")).collect::<Vec<_>>().join(",")
}
