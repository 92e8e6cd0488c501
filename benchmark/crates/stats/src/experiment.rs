//! An experiment is a pure function from the trials so far to the next trial or the answer.
//!
//! It keeps no state, so an experiment that is resumed goes exactly as an unbroken one.

pub mod bisection;
pub mod capacity;
pub mod comparison;
pub mod tuning;

use anyhow::Result;
use brixbench_model::{RunKey, Searched};

pub trait Experiment {
    type Trial;
    /// What a trial that has been measured showed.
    type Outcome;
    type Answer;

    fn next(&self, outcomes: &[Self::Outcome]) -> Result<Next<Self::Trial, Self::Answer>>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Next<Trial, Answer> {
    Measure(Trial),
    Answer(Answer),
}

/// One run of a scenario's case. Its outcome is its `CaseResult`.
#[derive(Clone, Debug, PartialEq)]
pub struct CaseTrial {
    pub key: RunKey,
    /// A rate or a concurrency that replaces the workload's own.
    pub load: Option<(Searched, f64)>,
    /// A step that has to show a capacity is at least this long, whatever the workload says.
    pub length: Option<Length>,
    /// The case that is likely to run next, and may take this trial's deployment over.
    pub followed_by: Option<String>,
    pub study: Option<StudyTerms>,
}

/// What a study asks of one of its runs. Its failure is a result, and its engines stay for the next run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StudyTerms {
    /// A short trial sends this share of the load.
    pub share: Option<f64>,
    /// The run opens a pair, which has to be independent of earlier runs and so must not take over their engines.
    pub starts_afresh: bool,
    /// The run is cut off after this long, since the budget is then spent.
    pub seconds_left: Option<f64>,
}

/// A workload is bounded either by its arrivals or by its time, so a length says both.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Length {
    pub arrivals: u64,
    pub seconds: f64,
}

impl CaseTrial {
    pub fn of(key: RunKey) -> Self {
        Self { key, load: None, length: None, followed_by: None, study: None }
    }
}

impl std::fmt::Display for CaseTrial {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.load {
            Some((over, level)) => write!(f, "{}: {}", self.key, over.show(level)),
            None => write!(f, "{}", self.key),
        }
    }
}
