//! Runs among earlier runs: where each came from, and what the current one is judged against.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::gates::Threshold;
use crate::origin::Origin;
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
    /// The position after the last is that of the current run.
    pub accepted: usize,
    /// This says why earlier runs should count and do not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<String>,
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
    /// The case had a history, which no longer counts.
    #[serde(rename = "lost", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lost: bool,
}

/// The user takes the level from this run, or this commit, on as normal.
#[derive(Clone, Debug, Default)]
pub struct Accepted {
    pub name: String,
    /// Where the name is a commit's, these commits contain it.
    pub descendants: BTreeSet<String>,
}

impl Accepted {
    /// A shorter start of a hash could name a commit by accident.
    const SHORTEST_HASH: usize = 7;

    pub fn is_hash(name: &str) -> bool {
        name.len() >= Self::SHORTEST_HASH && name.chars().all(|c| c.is_ascii_hexdigit())
    }

    pub fn covers(&self, run: &RunName) -> bool {
        let is_covered = |Origin { commit, .. }: &Origin| {
            (Self::is_hash(&self.name) && commit.starts_with(&self.name)) || self.descendants.contains(commit)
        };
        let is_named = !run.run.is_empty() && std::path::Path::new(&self.name).ends_with(&run.run);
        is_named || run.origin.as_ref().is_some_and(is_covered)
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
