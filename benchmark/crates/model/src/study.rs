//! A tuning study: its plan, which `metadata.json` stores, and its result in `tune.json`.

use std::collections::BTreeMap;

use derive_more::Display;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::criteria::{Bound, Capacity};
use crate::names::RunKey;
use crate::run::Status;
use crate::verdict::Verdict;

/// A study takes about this many runs to find one point's capacity.
pub const STEPS_OF_A_SHORT_SEARCH: u32 = 3;

/// A plan is all that decides a study besides its runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StudyPlan {
    pub name: String,
    pub case: String,
    pub goal: String,
    pub budget: Budget,
    pub axes: Vec<StudyAxis>,
    pub points: Vec<StudyPoint>,
    /// The position of the point to beat.
    pub baseline: usize,
    /// The points have goodput limits or `expect.metrics`.
    pub has_slo: bool,
    pub bounds: Vec<Bound>,
    /// Each point is measured at the highest load that it serves within the SLO.
    pub capacity: Option<Capacity>,
    /// A part of the load gives the same metrics as the whole, with more noise.
    pub can_shorten: bool,
    /// The study has a status once it has ended. It passes where it can name a point to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "camelCase")]
pub enum Budget {
    #[display("{_0} runs")]
    Runs(u32),
    #[display("{_0} GPU-hours")]
    GpuHours(f64),
    #[display("{:#}", SignedDuration::from_secs(_0.round() as i64))]
    Seconds(f64),
}

/// One key of the matrix.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StudyAxis {
    pub key: String,
    pub values: Vec<String>,
    /// The values are numbers in rising order, so neighbours are likely to behave alike.
    pub is_ordered: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StudyPoint {
    pub case: String,
    /// The position of its value on each axis.
    pub levels: Vec<usize>,
    /// Points with the same number can run on the same engines.
    pub engines: usize,
    /// This is 0 where the scenario does not show the count.
    pub gpus: u32,
}

impl StudyPlan {
    pub fn point_of(&self, key: &RunKey) -> Option<usize> {
        self.points.iter().position(|point| point.case == key.case)
    }

    /// A number is a number here, as it was in the scenario.
    pub fn values(&self, point: usize) -> BTreeMap<String, Value> {
        let value = |(axis, &level): (&StudyAxis, &usize)| {
            let text = &axis.values[level];
            let typed = serde_json::from_str(text)
                .ok()
                .filter(|value: &Value| !value.is_string() && value.to_string().eq(text));
            (axis.key.clone(), typed.unwrap_or(text.as_str().into()))
        };
        self.axes.iter().zip(&self.points[point].levels).map(value).collect()
    }

    /// Such as `SEQS=64, max-concurrency=32`.
    pub fn describe(&self, point: usize) -> String {
        let setting = |(axis, &level): (&StudyAxis, &usize)| format!("{}={}", short_key(&axis.key), axis.values[level]);
        self.axes.iter().zip(&self.points[point].levels).map(setting).collect::<Vec<_>>().join(", ")
    }
}

pub fn short_key(key: &str) -> &str {
    key.trim_start_matches("variables.").trim_start_matches("gateway.env.")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Studies {
    pub format_version: u32,
    pub simulated: bool,
    pub studies: Vec<Study>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Study {
    pub name: String,
    pub goal: String,
    pub outcome: StudyOutcome,
    /// The answer in one sentence, with what the winner is worse in.
    pub headline: String,
    pub notes: Vec<String>,
    pub baseline: BTreeMap<String, Value>,
    /// What to run. This is the baseline unless a point is confirmed, and nothing where no point meets the SLO.
    pub winner: Option<BTreeMap<String, Value>>,
    pub winner_case: Option<String>,
    /// Fresh pairs of runs show that the winner beats the baseline.
    pub confirmed: bool,
    /// How the goal changed from the baseline in those pairs alone.
    pub change: Option<GoalChange>,
    pub runs: usize,
    pub gpu_hours: f64,
    pub seconds: f64,
    /// The points that were tried. Those within the SLO come first, from the best one on.
    pub ranking: Vec<Ranked>,
    pub effects: Vec<Effect>,
    /// The default gate, on the same pairs.
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StudyOutcome {
    Confirmed,
    KeepBaseline,
    /// No point that was tried works and meets the SLO.
    NoWinner,
}

/// Percentages are signed as the goal moved. The bounds are a 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoalChange {
    pub pairs: usize,
    pub baseline: f64,
    pub candidate: f64,
    pub change_pct: f64,
    pub lower_pct: f64,
    pub upper_pct: f64,
}

/// What the search saw of one point. The best of these values look better than they are, since luck chose them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranked {
    pub case: String,
    pub values: BTreeMap<String, Value>,
    pub goal: Option<f64>,
    pub meets_slo: bool,
    /// Why the point failed, such as a crash.
    pub error: Option<String>,
    /// It was dropped after a short trial.
    pub short: bool,
    /// The highest load that it served within the SLO, in a study of capacities.
    pub load: Option<f64>,
    /// The point's latest run. Where it had several whole loads, `goal` and `meets_slo` are of their mean.
    pub run: RunKey,
}

/// What the model of the goal expects of each value of one key, with the other keys as in the best point.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    pub key: String,
    pub levels: Vec<EffectLevel>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EffectLevel {
    pub value: String,
    pub change_pct: f64,
    pub lower_pct: f64,
    pub upper_pct: f64,
    /// The point is more likely than not to work and to meet the SLO.
    pub is_feasible: bool,
}
