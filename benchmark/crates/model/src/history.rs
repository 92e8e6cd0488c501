//! Runs among earlier runs: where each came from, and what the current one is judged against.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::origin::Origin;
use crate::plan::Threshold;
use crate::run::CaseResult;

/// With fewer earlier runs, their noise is too uncertain to judge by.
pub const LEAST_HISTORY: usize = 5;
/// This many of the latest earlier runs give the usual level and the noise, unless the user says otherwise.
pub const DEFAULT_HISTORY: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunName {
    /// This is the name of the run's folder, or the path of a result file.
    pub run: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// This plans the test of one case against its earlier runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryPlan {
    pub name: String,
    pub case: String,
    /// This names a folder of runs or a store. `None` is the folder of this run.
    pub from: Option<String>,
    pub runs: usize,
    pub thresholds: Vec<Threshold>,
    /// The level is taken as normal from this run, or this commit, on.
    pub accept: Option<String>,
    pub allow_inconclusive: bool,
    pub differ: Vec<String>,
    /// This counts metrics times cases, over all such tests of the scenario.
    pub family: usize,
}

/// This is all that a verdict needs of a case's earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaseHistory {
    /// These are the runs that count, oldest first.
    #[serde(rename = "nights")]
    pub runs: Vec<EarlierRun>,
    /// The level counts from the run at this position on. Those before it still show the noise.
    pub accepted: usize,
    pub left_out: Vec<LeftOut>,
    /// The current setup and timings are compared with the run at this position, by this first result of it.
    #[serde(rename = "witness")]
    pub reference_run: Option<(usize, CaseResult)>,
    #[serde(rename = "tonight")]
    pub current: RunName,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierRun {
    #[serde(flatten)]
    pub name: RunName,
    /// Each metric is averaged over the run's repeats.
    pub values: BTreeMap<String, f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    pub run: String,
    pub reason: String,
}

/// From this entry of `inputs/history.json` the verdict can be made again when the earlier runs are gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JudgedHistory {
    #[serde(default)]
    pub format_version: u32,
    pub plan: HistoryPlan,
    #[serde(rename = "past")]
    pub history: CaseHistory,
}

/// This is what a verdict against history rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    /// This many earlier runs count.
    pub runs: usize,
    pub left_out: Vec<LeftOut>,
    #[serde(rename = "tonight")]
    pub current: RunName,
    /// After a regression, these are the last run at the old level and the first after it.
    pub last_good: Option<RunName>,
    pub first_bad: Option<RunName>,
}

impl RunName {
    /// A run is called by its name, or by the start of its commit.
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
