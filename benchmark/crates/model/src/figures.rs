//! A case's figures.

use crate::options::split_class;
use derive_more::{Deref, DerefMut};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::finding::Findings;
use crate::metric::Metric;
use crate::run::Simulation;

const INVALID_REASONS: &str = "invalid_reasons";
const ERRORS_BY_CLASS: &str = "errors_by_class";
const ERROR_MESSAGES: &str = "error_messages";
const MEETS_SLO: &str = "meets_slo";
const CLASSES: &str = "classes";
const BY_TURN: &str = "by_turn";
const BESIDE: &str = "beside";

/// `bench_results.json` without its per-request arrays.
///
/// It is a map underneath, because other tools and `--metadata` add keys, which are kept in their order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Deref, DerefMut)]
pub struct Metrics(pub Map<String, Value>);

/// How many requests failed with one message.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorCount {
    pub class: String,
    pub message: String,
    pub count: u64,
}

/// The successes at one position in their conversations or, far into them, at several.
#[derive(Debug, Serialize, Deserialize)]
pub struct TurnFigures {
    /// They were sent by other agents than their sessions' main ones.
    pub of_children: bool,
    /// From 0.
    pub first_turn: u32,
    pub last_turn: u32,
    #[serde(flatten)]
    pub figures: GroupFigures,
}

/// A class's successes, by how many requests of another class were in flight when each was sent.
#[derive(Debug, Serialize, Deserialize)]
pub struct Beside {
    /// The other class.
    pub class: String,
    /// It is quiet up to this many, which is half of its peak.
    pub quiet_up_to: u64,
    pub quiet: GroupFigures,
    pub busy: GroupFigures,
}

/// Of some successes.
#[derive(Debug, Serialize, Deserialize)]
pub struct GroupFigures {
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
        self.named(&metric.to_string())
    }

    /// For a key that a user chose, or that only repeats a setting.
    pub fn named(&self, key: &str) -> Option<f64> {
        match split_class(key) {
            (Some(class), rest) if !self.contains_key(key) => self.get(CLASSES)?.get(class)?.get(rest)?.as_f64(),
            _ => self.get(key)?.as_f64(),
        }
    }

    pub fn set(&mut self, metric: Metric, value: impl Serialize) {
        self.insert(metric.to_string(), json!(value));
    }

    /// By the replies' own usage, or else by the engines' counters.
    pub fn cached_share(&self) -> Option<f64> {
        self.number(Metric::CachedTokenShare).or(self.number(Metric::ServerCachedTokenShare))
    }

    /// As they would be had the simulator not run `speedup` times faster. For showing, never for storing.
    pub fn slowed(mut self, speedup: f64) -> Self {
        if speedup != 1.0 {
            slow_down(&mut self.0, speedup);
        }
        self
    }

    /// The figure that a capacity search found, if these are a search's.
    pub fn searched(&self) -> Option<Metric> {
        [Metric::CapacityRequestRate, Metric::CapacityConcurrency].into_iter().find(|it| self.number(*it).is_some())
    }

    pub fn is_simulated(&self) -> bool {
        self.read("simulated").unwrap_or(false)
    }

    pub fn simulation(&self) -> Option<Simulation> {
        self.read("simulation")
    }

    /// `None` in another tool's result, which nobody has checked yet.
    pub fn invalid_reasons(&self) -> Option<Vec<String>> {
        let stored = self.get(INVALID_REASONS)?;
        Some(self.read(INVALID_REASONS).unwrap_or_else(|| vec![stored.to_string()]))
    }

    /// `None` in another tool's result.
    pub fn warnings(&self) -> Option<Vec<String>> {
        self.read("warnings")
    }

    pub fn set_findings(&mut self, Findings { invalid, warnings }: &Findings) {
        self.insert(INVALID_REASONS.into(), invalid.iter().map(ToString::to_string).collect());
        self.insert("warnings".into(), warnings.iter().map(ToString::to_string).collect());
    }

    /// `None` in another tool's result.
    pub fn errors_by_class(&self) -> Option<&Map<String, Value>> {
        self.get(ERRORS_BY_CLASS)?.as_object()
    }

    /// The commonest first.
    pub fn error_counts(&self) -> Vec<ErrorCount> {
        self.read(ERROR_MESSAGES).unwrap_or_default()
    }

    pub fn set_errors(&mut self, by_class: impl Serialize, commonest: &[ErrorCount]) {
        self.extend([(ERRORS_BY_CLASS.into(), json!(by_class)), (ERROR_MESSAGES.into(), json!(commonest))]);
    }

    /// A step of a capacity search that was measured properly, and found too slow.
    pub fn misses_slo(&self) -> bool {
        self.read(MEETS_SLO) == Some(false)
    }

    pub fn set_meets_slo(&mut self, meets: bool) {
        self.insert(MEETS_SLO.into(), meets.into());
    }

    /// The figures of each class, in the workload's order.
    pub fn classes(&self) -> Vec<(String, Self)> {
        let classes = self.get(CLASSES).and_then(Value::as_object).into_iter().flatten();
        classes.filter_map(|(name, figures)| Some((name.clone(), Self(figures.as_object()?.clone())))).collect()
    }

    pub fn set_class(&mut self, name: &str, figures: Self) {
        let classes = self.entry(CLASSES).or_insert(Value::Null);
        // `--metadata` may have taken the key.
        if !classes.is_object() {
            *classes = json!({});
        }
        classes[name] = figures.0.into();
    }

    pub fn by_turn(&self) -> Vec<TurnFigures> {
        self.read(BY_TURN).unwrap_or_default()
    }

    pub fn set_by_turn(&mut self, turns: &[TurnFigures]) {
        self.insert(BY_TURN.into(), json!(turns));
    }

    /// Of a class's figures.
    pub fn beside(&self) -> Vec<Beside> {
        self.read(BESIDE).unwrap_or_default()
    }

    pub fn set_beside(&mut self, others: &[Beside]) {
        self.insert(BESIDE.into(), json!(others));
    }

    fn read<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Option<T> {
        T::deserialize(self.get(key)?).ok()
    }
}

/// Classes, turns and groups hold their figures under the same keys, so all levels go alike.
fn slow_down(figures: &mut Map<String, Value>, speedup: f64) {
    for (key, value) in figures {
        match value {
            Value::Object(inner) => slow_down(inner, speedup),
            Value::Array(all) => all.iter_mut().filter_map(Value::as_object_mut).for_each(|it| slow_down(it, speedup)),
            _ => {
                let factor = Metric::named(key).map(|metric| metric.unit().hastened(speedup)).filter(|it| *it != 1.0);
                if let Some((number, factor)) = value.as_f64().zip(factor) {
                    *value = json!(number / factor);
                }
            }
        }
    }
}
