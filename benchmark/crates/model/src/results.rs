//! The results of one load, and their layout in `bench_results.json`.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Number, Value, json};

use crate::criteria::Searched;
use crate::drill::EventOutcome;
use crate::finding::{Findings, Invalid};
use crate::metric::Metric;
use crate::options::{JsonObject, split_class};
use crate::simulation::Simulation;

/// The version of every stored format that states one.
pub const FORMAT_VERSION: u32 = 2;

/// `bench_results.json` without its per-request arrays. A simulation's metrics are in its model's time.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "JsonObject")]
pub struct Metrics {
    /// A metric that was computed from no samples is present, and has no value.
    pub(crate) values: BTreeMap<Metric, Option<Number>>,
    /// The settings of the load, `--metadata`, and any key of another tool, in their order.
    pub settings: JsonObject,
    /// Another tool's results have neither this nor the next.
    pub errors_by_class: Option<BTreeMap<String, u64>>,
    /// The commonest messages come first.
    pub error_messages: Option<Vec<ErrorCount>>,
    pub by_turn: Option<Vec<TurnMetrics>>,
    /// How a class fared beside each other class.
    pub beside: Option<Vec<Beside>>,
    /// Only a drill has events.
    pub events: Option<Vec<EventOutcome>>,
    /// The classes are in the workload's order.
    pub classes: Vec<(String, Metrics)>,
    pub simulated: Option<bool>,
    pub simulation: Option<Simulation>,
    /// Some of the planned requests have no record.
    pub partial: Option<bool>,
    /// Only a step of a capacity search that was measured properly has this.
    pub meets_slo: Option<bool>,
    /// Another tool's results have no findings, since nobody has assessed them yet.
    pub findings: Option<Findings>,
}

/// How many requests failed with one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorCount {
    pub class: String,
    pub message: String,
    pub count: u64,
}

/// The successes at one position in their conversations or, far into them, at several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnMetrics {
    /// The requests were sent by other agents than their sessions' main ones.
    pub of_children: bool,
    /// Turns count from 0.
    pub first_turn: u32,
    pub last_turn: u32,
    #[serde(flatten)]
    pub metrics: GroupMetrics,
}

/// A class's successes, by how many requests of another class were in flight when each was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beside {
    /// The name of the other class.
    pub class: String,
    /// The other class is quiet up to this many requests in flight, which is half of its peak.
    pub quiet_up_to: u64,
    pub quiet: GroupMetrics,
    pub busy: GroupMetrics,
}

/// A few metrics of a group of successful requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupMetrics {
    pub completed: usize,
    pub mean_input_tokens: Option<f64>,
    pub mean_output_tokens: Option<f64>,
    pub cached_token_share: Option<f64>,
    pub ideal_cached_token_share: Option<f64>,
    pub median_ttft_ms: Option<f64>,
    pub p99_ttft_ms: Option<f64>,
    pub median_tpot_ms: Option<f64>,
}

impl Metrics {
    pub fn number(&self, metric: Metric) -> Option<f64> {
        self.values.get(&metric)?.as_ref()?.as_f64()
    }

    /// Whether the metric is present, with or without a value.
    pub fn has(&self, metric: Metric) -> bool {
        self.values.contains_key(&metric)
    }

    pub fn all(&self) -> impl Iterator<Item = (Metric, Option<f64>)> {
        self.values.iter().map(|(metric, value)| (*metric, value.as_ref().and_then(Number::as_f64)))
    }

    /// The number under a key that a user gave: a metric, a class's metric, a setting, or a key of the user's own.
    pub fn named(&self, key: &str) -> Option<f64> {
        match (Metric::named(key), split_class(key)) {
            (Some(metric), _) => self.number(metric),
            (None, (Some(class), rest)) if !self.settings.contains_key(key) => {
                self.classes.iter().find(|(name, _)| name == class)?.1.named(rest)
            }
            (None, _) => self.settings.get(key)?.as_f64(),
        }
    }

    /// A count stays a whole number in the file. Anything but a finite number becomes null.
    pub fn set(&mut self, metric: Metric, value: impl Serialize) {
        self.values.insert(metric, json!(value).as_number().cloned());
    }

    pub fn retain(&mut self, is_kept: impl Fn(Metric) -> bool) {
        self.values.retain(|metric, _| is_kept(*metric));
    }

    /// The replies' own usage comes before the engines' counters.
    pub fn cached_share(&self) -> Option<f64> {
        self.number(Metric::CachedTokenShare).or(self.number(Metric::ServerCachedTokenShare))
    }

    /// The metric that a capacity search found, if these are the results of a search.
    pub fn searched(&self) -> Option<Metric> {
        Searched::ALL.map(Searched::metric).into_iter().find(|it| self.number(*it).is_some())
    }

    pub fn misses_slo(&self) -> bool {
        self.meets_slo == Some(false)
    }

    pub fn findings(&self) -> &Findings {
        static NONE: Findings = Findings { invalid: Vec::new(), unmet: Vec::new(), warnings: Vec::new() };
        self.findings.as_ref().unwrap_or(&NONE)
    }

    /// Why these results fail their case. A search expects some steps to miss the SLO, so those do not fail.
    pub fn failures(&self) -> Vec<String> {
        match self.findings().interruption() {
            Some(interruption) => vec![interruption.to_string()],
            None if self.misses_slo() => Vec::new(),
            None => self.shortcomings(|reason| format!("invalid: {reason}")),
        }
    }

    /// How a step of a capacity search misses the SLO.
    pub fn misses(&self) -> Vec<String> {
        if self.misses_slo() { self.shortcomings(Invalid::to_string) } else { Vec::new() }
    }

    fn shortcomings(&self, word: impl Fn(&Invalid) -> String) -> Vec<String> {
        let Findings { invalid, unmet, .. } = self.findings();
        invalid.iter().map(word).chain(unmet.iter().map(ToString::to_string)).collect()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The flat layout of `vllm bench serve`. A key of ours replaces one that `--metadata` gave the same name.
    pub fn to_json(&self) -> JsonObject {
        let mut values: Vec<_> = self.values.iter().collect();
        values.sort_by_key(|(metric, _)| if let Metric::Latency(_, latency) = metric { Some(*latency) } else { None });
        let mut file = self.settings.clone();
        file.extend(values.into_iter().map(|(metric, value)| (metric.to_string(), json!(value))));

        let findings = self.findings.as_ref();
        let classes: JsonObject = self.classes.iter().map(|(name, class)| (name.clone(), json!(class))).collect();
        let parts = [
            ("by_turn", json!(self.by_turn)),
            ("beside", json!(self.beside)),
            ("events", json!(self.events)),
            ("errors_by_class", json!(self.errors_by_class)),
            ("error_messages", json!(self.error_messages)),
            ("classes", json!((!classes.is_empty()).then_some(classes))),
            ("partial", json!(self.partial)),
            ("meets_slo", json!(self.meets_slo)),
            ("invalid_reasons", json!(findings.map(|it| sentences(&it.invalid)))),
            ("warnings", json!(findings.map(|it| sentences(&it.warnings)))),
            ("findings", json!(findings)),
            ("format_version", json!(findings.map(|_| FORMAT_VERSION))),
            ("simulated", json!(self.simulated)),
        ];
        file.extend(parts.into_iter().filter(|(_, part)| !part.is_null()).map(|(key, part)| (key.into(), part)));
        file.extend(self.simulated.map(|_| ("simulation".into(), json!(self.simulation))));
        file
    }
}

fn sentences(findings: &[impl ToString]) -> Vec<String> {
    findings.iter().map(ToString::to_string).collect()
}

impl Serialize for Metrics {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

/// A key of ours that holds something else is another tool's or the user's, and stays among the settings.
impl From<JsonObject> for Metrics {
    fn from(file: JsonObject) -> Self {
        fn read<T: DeserializeOwned>(value: &Value, field: &mut Option<T>) -> bool {
            Deserialize::deserialize(value).map(|read| *field = read).is_ok()
        }
        let (mut metrics, mut classes) = (Self::default(), None::<JsonObject>);
        for (key, value) in file {
            let is_ours = match (Metric::named(&key), key.as_str()) {
                (Some(metric), _) if value.is_number() || value.is_null() => {
                    metrics.values.insert(metric, value.as_number().cloned());
                    true
                }
                (_, "by_turn") => read(&value, &mut metrics.by_turn),
                (_, "beside") => read(&value, &mut metrics.beside),
                (_, "events") => read(&value, &mut metrics.events),
                (_, "errors_by_class") => read(&value, &mut metrics.errors_by_class),
                (_, "error_messages") => read(&value, &mut metrics.error_messages),
                (_, "classes") => read(&value, &mut classes),
                (_, "partial") => read(&value, &mut metrics.partial),
                (_, "meets_slo") => read(&value, &mut metrics.meets_slo),
                (_, "findings") => read(&value, &mut metrics.findings),
                (_, "simulated") => read(&value, &mut metrics.simulated),
                (_, "simulation") => read(&value, &mut metrics.simulation),
                _ => false,
            };
            if !is_ours {
                metrics.settings.insert(key, value);
            }
        }
        let class = |(name, class): (String, Value)| Some((name, Self::deserialize(class).ok()?));
        metrics.classes = classes.into_iter().flatten().filter_map(class).collect();
        if metrics.findings.is_some() {
            // These are written from the findings, and never read back.
            metrics
                .settings
                .retain(|key, _| !matches!(key.as_str(), "invalid_reasons" | "warnings" | "format_version"));
        }
        metrics
    }
}
