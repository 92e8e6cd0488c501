//! Why two arms differ: the `explanation` of a verdict in `comparison.json`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Explanation {
    pub sentences: Vec<String>,
    /// `None` where nothing changed, or the evidence names no cause.
    pub cause: Option<Cause>,
    /// The first is the one that the sentences are about.
    pub latencies: Vec<Split>,
    pub cache: Option<Arms<CacheUse>>,
    /// The share of the requests that the busiest pod took, where there are several pods.
    pub busiest_pod_share: Option<Arms<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arms<T> {
    pub baseline: T,
    pub candidate: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    /// More or fewer cache misses, because of where requests were sent.
    Routing,
    /// The same, because of what the pods kept.
    Eviction,
    /// The same, where the reason is not known.
    Cache,
    #[serde(untagged)]
    Time(Part),
}

/// Where a request spends its time. A part displays as the label of its row in a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    #[display("Engines' queue")]
    Queue,
    Prefill,
    #[display("KV transfer")]
    KvTransfer,
    Decode,
    /// What the engines count as theirs and do not divide further.
    #[display("Engines, not divided")]
    Engine,
    /// The gateway, the router and the network.
    #[display("Outside the engines")]
    Outside,
    /// What is left where the engines do not say how long they held a request.
    #[display("Not accounted for")]
    Unknown,
}

/// The change of a mean latency, in parts that add up to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Split {
    /// Such as `mean_ttft_ms`.
    pub metric: String,
    #[serde(flatten)]
    pub change: Change,
    pub parts: Vec<PartChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartChange {
    pub part: Part,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// These are arithmetic means over the arms' runs, since only those let the parts add up.
    pub baseline_ms: f64,
    pub candidate_ms: f64,
    /// In percent of the baseline's whole latency.
    pub points: f64,
    /// One-sided 95% bounds; `None` with one pair.
    pub lower_points: Option<f64>,
    pub upper_points: Option<f64>,
}

/// Shares of all prompt tokens. Where all four are known they add up to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CacheUse {
    pub cached: f64,
    /// No earlier request had them.
    pub unavoidable: Option<f64>,
    /// Only other pods had seen them.
    pub wrong_pod: Option<f64>,
    /// The pod had seen them, and did not have them.
    pub evicted: Option<f64>,
}

impl<T> Arms<T> {
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Arms<U> {
        Arms { baseline: change(self.baseline), candidate: change(self.candidate) }
    }

    /// `None` unless both arms have it.
    pub fn both<U>(self, mut find: impl FnMut(T) -> Option<U>) -> Option<Arms<U>> {
        Some(Arms { baseline: find(self.baseline)?, candidate: find(self.candidate)? })
    }
}

impl Arms<f64> {
    pub fn rise(self) -> f64 {
        self.candidate - self.baseline
    }
}
