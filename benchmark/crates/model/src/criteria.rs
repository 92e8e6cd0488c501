//! What a scenario asks of a case's measurement. It is stored with the evidence, so that both can be assessed again.

use serde::{Deserialize, Serialize};

use crate::display;
use crate::finding::joined;
use crate::metric::{Latency, Metric, Source, Statistic};
use crate::options::{Limit, LimitedMetric};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Criteria {
    pub bounds: Vec<Bound>,
    /// Each of these counters must rise on the engines.
    pub counters: Vec<String>,
    /// Every response must have each of these headers, with a value that matches its pattern.
    pub headers: Vec<(String, String)>,
    pub has_goodput_limits: bool,
    pub max_error_rate: f64,
    pub price: Option<Price>,
    /// The search of which the measurement is a step.
    pub search: Option<Capacity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub metric: String,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl Bound {
    /// Whether the bound is on what a whole search found, which no single step has.
    pub fn is_on_capacity(&self) -> bool {
        Metric::named(&self.metric).is_some_and(|metric| metric.row().source == Source::Search)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    pub over: Searched,
    pub min: f64,
    pub max: f64,
    pub precision_pct: f64,
    pub attainment_pct: f64,
    /// The load of a sizing search is not a steady rate, so it is sent just as it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_recorded: bool,
}

/// This share of the requests may fail or miss the limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub limits: Vec<Limit>,
    pub share: f64,
}

impl Tolerance {
    /// A maximum on a percentile says what share of the requests may be slower.
    pub fn of_bound(bound: &Bound) -> Option<Self> {
        let Metric::Latency(statistic, latency) = Metric::named(&bound.metric)? else { return None };
        let share = match statistic {
            Statistic::Median => 0.5,
            Statistic::Percentile(percent) => 1.0 - percent / 100.0,
            Statistic::Mean | Statistic::Std => return None,
        };
        let metric = match latency {
            Latency::Ttft | Latency::TtftFromSchedule => LimitedMetric::Ttft,
            Latency::Tpot => LimitedMetric::Tpot,
            Latency::E2el | Latency::E2elFromSchedule => LimitedMetric::E2el,
            _ => return None,
        };
        Some(Self { limits: vec![Limit { metric, ms: bound.max? }], share })
    }

    pub fn of_goodput(limits: &[Limit], search: Capacity) -> Option<Self> {
        (!limits.is_empty()).then(|| Self { limits: limits.into(), share: 1.0 - search.attainment_pct / 100.0 })
    }

    /// Misses come in bursts, so it takes several times the tolerated number to be sure.
    pub fn is_hopeless(&self, misses: u64, planned: f64) -> bool {
        const LEAST_MISSES: u64 = 10;
        let share = f64::midpoint(self.share, 1.0).min(5.0 * self.share);
        misses >= LEAST_MISSES && misses as f64 > share * planned
    }
}

/// What a capacity search varies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Searched {
    Rate,
    Concurrency,
    /// How many times its recorded arrivals a log or a trace is sent.
    Scale,
    /// How many replicas serve a fixed load. Here fewer are harder.
    Replicas,
}

impl Capacity {
    pub const DEFAULT_ATTAINMENT_PCT: f64 = 99.0;

    /// Holds a single load to the SLO as a step is held to it. It has no range.
    pub fn of_one_load(over: Searched) -> Self {
        Self {
            over,
            min: 0.0,
            max: 0.0,
            precision_pct: 0.0,
            attainment_pct: Self::DEFAULT_ATTAINMENT_PCT,
            is_recorded: false,
        }
    }

    /// The rate of the first step.
    pub fn min_rate(self) -> Option<f64> {
        (self.over == Searched::Rate).then_some(self.min)
    }
}

impl Searched {
    pub const ALL: [Self; 4] = [Self::Rate, Self::Concurrency, Self::Scale, Self::Replicas];

    /// Gives the load on the server at a level of the search, which rises as the level gets harder.
    pub fn load_at(self, level: f64) -> f64 {
        if self == Self::Replicas { 1.0 / level } else { level }
    }

    /// Gives the nearest level to a load that can be measured.
    pub fn level_of(self, load: f64) -> f64 {
        match self {
            Self::Rate | Self::Scale => format!("{load:.3e}").parse().unwrap_or(load),
            Self::Concurrency | Self::Replicas => self.load_at(load).round(),
        }
    }

    /// Gives the metric that holds the level at which the SLO was missed.
    pub fn missed_metric(self) -> Metric {
        if self == Self::Replicas { Metric::CapacityTooFew } else { Metric::CapacityUpperBound }
    }

    pub fn flag(self) -> &'static str {
        match self {
            Self::Rate => "request-rate",
            Self::Concurrency => "max-concurrency",
            Self::Scale => "traffic-scale",
            Self::Replicas => "replicas",
        }
    }

    /// The scenario's keys for the two ends.
    pub fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Rate => ["minRate", "maxRate"],
            Self::Concurrency => ["minConcurrency", "maxConcurrency"],
            Self::Scale => ["minScale", "maxScale"],
            Self::Replicas => ["min", "max"],
        }
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::Rate => Metric::CapacityRequestRate,
            Self::Concurrency => Metric::CapacityConcurrency,
            Self::Scale => Metric::CapacityTrafficScale,
            Self::Replicas => Metric::CapacityFewest,
        }
    }

    pub fn show(self, load: f64) -> String {
        match self {
            Self::Rate => format!("{load} requests/s"),
            Self::Concurrency => format!("{load} at once"),
            Self::Scale => format!("{load} times the recorded traffic"),
            Self::Replicas => display::count(load as usize, "replica"),
        }
    }
}

/// Dollars for one GPU and one hour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Price {
    Flat(f64),
    /// Each price is for the GPU types whose names contain its text.
    ByType(Vec<(String, f64)>),
}

impl Price {
    /// The longest name that stands in the type as whole words: `A10` prices `NVIDIA-A10`, and not `NVIDIA-A100`.
    /// The error says why there is none.
    pub fn of(&self, gpu_type: Option<&str>) -> Result<f64, String> {
        let types = match self {
            Self::Flat(dollars) => return Ok(*dollars),
            Self::ByType(types) => types,
        };
        let gpu_type = gpu_type.ok_or("the price is by GPU type, and this case's is not known; give it a `price`")?;
        let words = |name: &str| format!(" {} ", name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "));
        let fitting = types.iter().filter(|(name, _)| words(gpu_type).contains(&words(name)));
        fitting.max_by_key(|(name, _)| name.len()).map(|(_, dollars)| *dollars).ok_or_else(|| {
            let names: Vec<_> = types.iter().map(|(name, _)| name).collect();
            format!("the GPU type {gpu_type} has no price; there is one for {}", joined(&names, ", "))
        })
    }
}
