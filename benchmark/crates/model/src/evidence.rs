//! `evidence.json`: what the harness saw around a load. With the records, it is all that an assessment needs.

use serde::{Deserialize, Serialize};

use crate::criteria::Criteria;
use crate::drill::{EventRecord, Startup};
use crate::finding::{Invalid, LeftBehind};
use crate::hardware::Telemetry;
use crate::page::Page;
use crate::replicas::Replicas;
use crate::results::Metrics;

/// The default is the evidence of a load that ran without the harness.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Evidence {
    pub criteria: Criteria,
    /// What cut the measurement short.
    pub interruption: Option<String>,
    /// The interruption was a change of the engines, and neither a signal nor an error of the client.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub engines_changed: bool,
    pub engines: Option<Readings>,
    /// The patterns of `expect.logs` that no engine's log matched. Logs rotate, so they are searched while they exist.
    pub unmatched_logs: Vec<String>,
    /// The provider's signs that something else than the case's engines answered.
    pub audit: Vec<Invalid>,
    /// The GPUs that served the load. This is 0 where none were counted.
    pub gpus: u32,
    /// The type and number of the GPUs of each pod.
    pub gpus_by_pod: Vec<(Option<String>, u32)>,
    /// How long the engines took to start, where this run started them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Startup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventRecord>,
    /// How the replicas of an elastic case or a drill came and went is stored in a file of their own.
    #[serde(skip)]
    pub replicas: Option<Replicas>,
    /// So are the readings of the GPUs and hosts.
    #[serde(skip)]
    pub hardware: Option<Telemetry>,
    /// An earlier format stored these metrics and findings without the evidence behind them.
    #[serde(skip_serializing_if = "Metrics::is_empty")]
    pub carried: Metrics,
}

/// The counters of the engines and their routers around a load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Readings {
    pub servers: Vec<Reading>,
    pub tenancy: Tenancy,
    /// The scenario listed the pages, so they may not be exactly those of the case's engines.
    pub are_listed: bool,
    /// Something besides the known engines showed an engine's page, so it may be an engine itself.
    pub has_doubles: bool,
    /// The counters also cover this many warm-up requests, since vLLM's client gives no sign that its warm-up is over.
    pub counted_warmups: u64,
    /// It is unknown where vLLM's client was given options whose effect we do not know.
    pub unmeasured: Option<Unmeasured>,
    /// The slowest server spent this share of the load on answering for its page.
    #[serde(default)]
    pub fetch_share: Option<f64>,
}

/// Whose engines served a load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Tenancy {
    /// The harness started the engines, and nobody else sends requests to them.
    Exclusive,
    /// The engines are someone else's.
    Shared,
    /// Engines come and go, and what one counted before it was found or before it left is unknown.
    Elastic,
}

/// The warm-up and the ready checks, which engines count and the results do not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unmeasured {
    pub requests: u64,
    pub typical_output_tokens: u32,
}

/// What one server said of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    /// A lone server has an empty name.
    pub name: String,
    pub role: ServerRole,
    /// The address by which a router knows the server.
    pub url: Option<String>,
    /// The page from before the load, and the newest.
    pub pages: Option<(Page, Page)>,
    /// Why the newest attempt brought no page.
    pub missing: Option<String>,
    /// The page was missing because it is over the limit on its size.
    pub is_too_large: bool,
    /// Why the pages cannot be those of one process.
    pub contradiction: Option<String>,
}

/// The roles are ordered from the surest to be an engine to the least sure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServerRole {
    Engine,
    /// A pod without a GPU may be either of the others.
    Unknown,
    /// A router may pass the request for its page on to an engine.
    Router,
}

impl Reading {
    pub fn is_engine(&self) -> bool {
        self.pages.as_ref().is_some_and(|(first, _)| !first.engine_samples().is_empty())
    }
}

impl LeftBehind {
    /// There is nothing where all engines with sound pages are as idle as before the load.
    pub fn on(servers: &[Reading]) -> Option<Self> {
        /// An engine may keep a few blocks for itself once it has served.
        const USUAL_KV_CACHE_SHARE: f64 = 0.002;
        let held = |page: &Page| {
            let samples = page.engine_samples().into_iter().map(|(_, sample)| sample);
            samples.fold((0.0, 0.0_f64), |(requests, share), it| {
                (
                    requests + it.running.unwrap_or(0.0) + it.waiting.unwrap_or(0.0),
                    share.max(it.kv_cache_usage.unwrap_or(0.0)),
                )
            })
        };
        let sound = servers.iter().filter(|server| server.missing.is_none() && server.contradiction.is_none());
        let mut left = Self { requests: 0.0, kv_cache_share: 0.0 };
        for (before, after) in sound.flat_map(|server| &server.pages).map(|(first, last)| (held(first), held(last))) {
            left.requests += (after.0 - before.0).max(0.0);
            left.kv_cache_share = left.kv_cache_share.max(after.1 - before.1);
        }
        (left.requests > 0.0 || left.kv_cache_share > USUAL_KV_CACHE_SHARE).then_some(left)
    }
}
