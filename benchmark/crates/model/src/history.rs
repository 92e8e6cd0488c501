//! Runs among earlier runs: where each came from, and what tonight's is judged against.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::origin::Origin;
use crate::plan::Threshold;
use crate::run::CaseResult;

/// With fewer earlier runs, their noise is too uncertain to judge by.
pub const LEAST_HISTORY: usize = 5;
/// How many of the latest earlier runs give the usual level and the noise, unless the user says.
pub const DEFAULT_HISTORY: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunName {
    /// Its folder's name, or the path of a result file.
    pub run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// The test of one case against its earlier runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryPlan {
    pub name: String,
    pub case: String,
    /// A folder of runs or a store; `None` is the folder of this run.
    pub from: Option<String>,
    pub runs: usize,
    pub thresholds: Vec<Threshold>,
    /// The run, or its commit, from which on the level is taken as normal.
    pub accept: Option<String>,
    pub allow_inconclusive: bool,
    pub differ: Vec<String>,
    /// Metrics times cases, over all such tests of the scenario.
    pub family: usize,
}

/// All that a verdict needs of a case's earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Past {
    /// Those that count, oldest first.
    pub nights: Vec<PastNight>,
    /// The position of the first whose level counts. Those before it still show the noise.
    pub accepted: usize,
    pub left_out: Vec<LeftOut>,
    /// The position of the night with which tonight's setup and timings are compared, and its first result.
    pub witness: Option<(usize, CaseResult)>,
    pub tonight: RunName,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastNight {
    #[serde(flatten)]
    pub name: RunName,
    /// By metric, over the night's repeats.
    pub values: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub run: String,
    pub reason: String,
}

/// An entry of `inputs/history.json`, from which the verdict can be made again when the earlier runs are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JudgedHistory {
    #[serde(default)]
    pub format_version: u32,
    pub plan: HistoryPlan,
    pub past: Past,
}

/// What a verdict against history rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    /// How many earlier runs count.
    pub runs: usize,
    pub left_out: Vec<LeftOut>,
    pub tonight: RunName,
    /// After a regression, the last run at the old level and the first after it.
    pub last_good: Option<RunName>,
    pub first_bad: Option<RunName>,
}

impl RunName {
    /// By its name, or by the start of its commit.
    pub fn is_called(&self, name: &str) -> bool {
        const SHORTEST_HASH: usize = 7;
        let is_commit = |origin: &Origin| name.len() >= SHORTEST_HASH && origin.commit.starts_with(name);
        std::path::Path::new(name).ends_with(&self.run) || self.origin.as_ref().is_some_and(is_commit)
    }
}

impl fmt::Display for RunName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some(origin) => write!(f, "{} (commit {origin})", self.run),
            None => f.write_str(&self.run),
        }
    }
}
