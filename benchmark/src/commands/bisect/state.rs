//! `bisect.json`, which is both the answer so far and what a search continues from.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{CaseResult, display};
use brixbench_stats::experiment::Next;
use brixbench_stats::experiment::bisection::{self, Bisection, Course, Ending, Measurement};
use brixbench_stats::history::{self, Run};
use brixbench_stats::verdict::Likeness;
use brixbench_store::{RunFolder, files};
use serde::{Deserialize, Serialize};

use crate::suite::claim_folder;

const FILE: &str = "bisect.json";
pub const RUNS: &str = "runs";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    /// The culprit is the first bad commit or value. It is null unless the search has found exactly one.
    culprit: Option<String>,
    /// This is the probability that the first bad one is the culprit, or else one of the suspects.
    probability: f64,
    runs: usize,
    /// The suspects are the likeliest so far. There are several where some could not be measured.
    suspects: Vec<String>,
    metric: Option<String>,
    simulated: bool,
    /// Fresh pairs have to confirm a suspect. Format version 1 did not ask for that.
    #[serde(default)]
    confirms: bool,
    question: Question,
    measurements: Vec<Entry>,
}

/// A search continues only with the same question.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    pub scenario: String,
    pub case: String,
    pub metric: Option<String>,
    pub threshold_pct: f64,
    pub differ: Vec<String>,
    pub set: Vec<String>,
    pub over: String,
    pub candidates: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    candidate: String,
    /// The run's folder lies within that of the search. There is none where the scenario could not be read.
    run: Option<PathBuf>,
    /// This says why the measurement does not count.
    error: Option<String>,
}

pub struct State {
    folder: PathBuf,
    stored: Stored,
    /// There is one for each stored entry.
    measurements: Vec<Measurement>,
    /// All later runs must be like the first that counts.
    first: Option<Run>,
    pub experiment: Bisection,
    _lock: Option<File>,
}

impl State {
    pub fn open(folder: &Path, question: Question, skipped: Vec<usize>) -> Result<Self> {
        let ends = [0, question.candidates.len() - 1];
        ensure!(!skipped.iter().any(|it| ends.contains(it)), "the good and the bad end cannot be skipped");
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let (lock, path) = (claim_folder(folder)?, folder.join(FILE));
        let mut stored: Stored = if path.exists() { files::read_json(&path)? } else { Stored::default() };
        ensure!(
            stored.question == question || stored.measurements.iter().all(|it| it.error.is_some()),
            "{} is of another search, which had other arguments. Give the same ones, or another --out",
            path.display()
        );
        // What kept an end from being measured may have been mended since.
        let is_end = |name: &String| ends.iter().any(|end| question.candidates[*end] == *name);
        stored.measurements.retain(|it| it.error.is_none() || (stored.question == question && !is_end(&it.candidate)));
        let (metric, threshold_pct) = (question.metric.clone(), question.threshold_pct);
        stored.confirms |= stored.culprit.is_none();
        let experiment = Bisection {
            candidates: question.candidates.len(),
            skipped,
            metric,
            threshold_pct,
            confirms: stored.confirms,
        };
        stored.question = question;
        let mut state =
            Self { folder: folder.into(), stored, measurements: Vec::new(), first: None, experiment, _lock: lock };
        for Entry { candidate, run, error } in state.stored.measurements.clone() {
            let run = run.filter(|_| error.is_none()).map(|run| RunFolder::open(&folder.join(run))).transpose()?;
            state.count(state.position(&candidate)?, run.map(Run::of_folder));
        }
        state.save()?;
        Ok(state)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn question(&self) -> &Question {
        &self.stored.question
    }

    pub fn measurements(&self) -> &[Measurement] {
        &self.measurements
    }

    pub fn is_simulated(&self) -> bool {
        self.stored.simulated
    }

    /// Gives a candidate's results among the measurements from `first` on.
    pub fn results_of(&self, position: usize, first: usize) -> Vec<CaseResult> {
        self.measurements[first..]
            .iter()
            .filter(|it| it.candidate == position)
            .filter_map(|it| it.result.clone())
            .collect()
    }

    pub fn course(&self) -> Result<Course> {
        self.experiment.course(&self.measurements)
    }

    /// Takes a run's folder, or why there is none. Gives a line on what it showed.
    pub fn add(&mut self, position: usize, run: Result<&Path, &str>) -> Result<String> {
        let (run, shown) = match run {
            Ok(folder) => {
                let run = Run::of_folder(RunFolder::open(folder)?);
                let announced = [&self.question().differ[..], &["scenario".into()]].concat();
                // A run on another target would count against every candidate that is left.
                if let Some(reason) = self.first.as_ref().and_then(|first| run.elsewhere_than(first, &announced)) {
                    bail!("the run {} does not belong with the earlier ones: {reason}", run.name.run);
                }
                let shown = self.metrics_of(&run).map_err(|reason| reason.to_string());
                (Some(run), shown)
            }
            Err(reason) => (None, Err(reason.into())),
        };
        self.stored.measurements.push(Entry {
            candidate: self.question().candidates[position].clone(),
            run: run.as_ref().map(|run| Path::new(RUNS).join(&run.name.run)),
            error: shown.clone().err(),
        });
        let restarts = self.course()?.restarts;
        self.count(position, run.filter(|_| shown.is_ok()));
        self.save()?;
        let restart =
            "; fresh runs do not confirm the suspect, so the host may have changed, and the search begins again";
        let restart = if self.course()?.restarts > restarts { restart } else { "" };
        Ok(shown.unwrap_or_else(|reason| format!("skipped, since {reason}")) + restart)
    }

    fn count(&mut self, candidate: usize, run: Option<Run>) {
        let result = run.as_ref().and_then(|run| results(run).first().cloned());
        self.measurements.push(Measurement { candidate, result });
        self.first = self.first.take().or(run);
    }

    /// Says why the candidate's latest measurement does not count.
    pub fn last_error(&self, position: usize) -> &str {
        let name = &self.question().candidates[position];
        let last = self.stored.measurements.iter().rfind(|it| it.candidate == *name);
        last.and_then(|it| it.error.as_deref()).unwrap_or_default()
    }

    /// Shows the metrics that are followed. The error says why the run does not count.
    fn metrics_of(&self, run: &Run) -> Result<String> {
        let (own, first) = (results(run), results(self.first.as_ref().unwrap_or(run)));
        let unlikeness = || Likeness::of_first(own, first, &self.question().differ).why_left_out();
        if let Some(reason) = history::invalidity(own).or_else(unlikeness) {
            bail!(reason);
        }
        let gates = self.experiment.gates(first.first())?;
        let values = bisection::values(&gates, own.first().context("it has no result")?)?;
        let shown = gates.iter().zip(values).map(|(gate, value)| format!("{} {}", gate.metric, display::number(value)));
        Ok(shown.collect::<Vec<_>>().join(", "))
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.question().candidates.iter().position(|candidate| candidate == name);
        position.with_context(|| {
            format!("{} has a measurement of {name}, which is no candidate", self.folder.join(FILE).display())
        })
    }

    fn save(&mut self) -> Result<()> {
        let course = self.course()?;
        let (search, advice, stored) = (&course.search, course.advice.clone(), &mut self.stored);
        let suspects = search.suspects().filter(|_| advice != Next::Answer(Ending::EndsAgree));
        stored.probability = suspects.as_ref().map_or(0.0, |suspects| suspects.probability);
        stored.suspects =
            suspects.map(|suspects| stored.question.candidates[suspects.range].to_vec()).unwrap_or_default();
        stored.culprit = course.culprit().map(|culprit| stored.question.candidates[culprit].clone());
        stored.metric = search.gate().map(|gate| gate.metric.clone());
        stored.runs = stored.measurements.len();
        stored.simulated = self.measurements.iter().flat_map(|it| &it.result).any(|result| result.simulated);
        files::write_json(&self.folder.join(FILE), stored)
    }
}

/// Gives the results of the run's only case.
fn results(run: &Run) -> &[CaseResult] {
    run.cases.values().next().map_or(&[], Vec::as_slice)
}
