//! `bisect.json`, which is both the answer so far and what a search continues from.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::{CaseResult, display};
use brixbench_stats::bisect::{Advice, Search};
use brixbench_stats::history::{self, Night};
use brixbench_stats::verdict::Gate;
use brixbench_stats::verdict::defaults::{default_gates, drop_absent, implied_differences};
use brixbench_store::{RunFolder, files};
use serde::{Deserialize, Serialize};

use super::candidates::Candidates;
use crate::suite::claim_folder;

const FILE: &str = "bisect.json";
pub const RUNS: &str = "runs";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    /// The first bad commit or value. It is null unless the search has found exactly one.
    culprit: Option<String>,
    /// That the first bad one is the culprit, or else one of the suspects.
    probability: f64,
    runs: usize,
    /// The likeliest so far. There are several where some could not be measured.
    suspects: Vec<String>,
    metric: Option<String>,
    simulated: bool,
    question: Question,
    measurements: Vec<Measurement>,
}

/// A search continues only with the same.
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

#[derive(Serialize, Deserialize)]
struct Measurement {
    candidate: String,
    /// Its folder, within that of the search. There is none where the scenario could not be read.
    run: Option<PathBuf>,
    /// Why it does not count.
    error: Option<String>,
}

pub struct State {
    folder: PathBuf,
    stored: Stored,
    /// The runs that count, each with its candidate's position.
    counted: Vec<(usize, Night)>,
    /// By the user.
    skipped: Vec<usize>,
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
            "{} is of another search: its `question` differs. Give the same arguments, or another --out",
            path.display()
        );
        // What kept an end from being measured may have been mended since.
        let is_end = |name: &String| ends.iter().any(|end| question.candidates[*end] == *name);
        stored.measurements.retain(|it| it.error.is_none() || (stored.question == question && !is_end(&it.candidate)));
        stored.question = question;
        let mut state = Self { folder: folder.into(), stored, counted: Vec::new(), skipped, _lock: lock };
        for measurement in state.stored.measurements.iter().filter(|it| it.error.is_none()) {
            let run = RunFolder::open(&folder.join(measurement.run.clone().unwrap_or_default()))?;
            state.counted.push((state.position(&measurement.candidate)?, Night::of_run(run)));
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

    pub fn runs(&self) -> usize {
        self.stored.measurements.len()
    }

    pub fn is_simulated(&self) -> bool {
        self.stored.simulated
    }

    pub fn results_of(&self, position: usize) -> Vec<CaseResult> {
        let own = self.counted.iter().filter(|(candidate, _)| *candidate == position);
        own.flat_map(|(_, night)| results(night).iter().cloned()).collect()
    }

    /// Made anew from all the measurements, so that a continued search goes exactly as an unbroken one.
    pub fn search(&self) -> Result<Search> {
        let gates = self.gates(self.counted.first().map_or(&[], |(_, night)| results(night)))?;
        let mut search = Search::new(self.question().candidates.len(), gates.clone());
        for (position, night) in &self.counted {
            search.add(*position, &values(&gates, results(night)).map_err(anyhow::Error::msg)?);
        }
        for failed in self.stored.measurements.iter().filter(|it| it.error.is_some()) {
            search.add_failure(self.position(&failed.candidate)?);
        }
        self.skipped.iter().for_each(|position| search.skip(*position));
        Ok(search)
    }

    /// Takes a run's folder, or why there is none. Gives a line on what it showed.
    pub fn add(&mut self, position: usize, run: Result<&Path, &str>) -> Result<String> {
        let night = run.ok().map(RunFolder::open).transpose()?.map(Night::of_run);
        let figures = match &night {
            Some(night) => self.figures(night)?,
            None => Err(run.err().unwrap_or_default().into()),
        };
        self.stored.measurements.push(Measurement {
            candidate: self.question().candidates[position].clone(),
            run: night.as_ref().map(|night| Path::new(RUNS).join(&night.name.run)),
            error: figures.clone().err(),
        });
        self.counted.extend(night.filter(|_| figures.is_ok()).map(|night| (position, night)));
        self.save()?;
        Ok(figures.unwrap_or_else(|reason| format!("skipped, since {reason}")))
    }

    pub fn failure_of_end(&self, end: usize, candidates: &Candidates) -> String {
        let mut own = self.stored.measurements.iter().filter(|it| it.candidate == self.question().candidates[end]);
        let reason = own.next_back().and_then(|it| it.error.as_deref()).unwrap_or_default();
        format!(
            "the {} end, {}, cannot be measured: {reason}",
            if end == 0 { "good" } else { "bad" },
            candidates.all[end]
        )
    }

    /// For people, or why the run does not count.
    fn figures(&self, night: &Night) -> Result<Result<String, String>> {
        let (own, first) = (results(night), self.counted.first().map_or(night, |(_, first)| first));
        let further = implied_differences(&Vec::from_iter(own)).into_iter().chain(["scenario".into()]);
        let announced: Vec<_> = self.question().differ.iter().cloned().chain(further).collect();
        // It would count against every candidate that is left.
        if let Some(reason) = night.elsewhere_than(first, &announced) {
            anyhow::bail!("the run {} does not belong with the earlier ones: {reason}", night.name.run);
        }
        if let Some(reason) = history::invalidity(own).or_else(|| history::unlikeness(own, results(first), &announced))
        {
            return Ok(Err(reason));
        }
        let gates = self.gates(results(first))?;
        let shown = |gate: &Gate| {
            let value = own[0].metrics.clone().slowed(own[0].speedup()).named(&gate.metric);
            format!("{} {}", gate.metric, display::or_dash(value, display::number))
        };
        Ok(values(&gates, own).map(|_| gates.iter().map(shown).collect::<Vec<_>>().join(", ")))
    }

    fn gates(&self, first: &[CaseResult]) -> Result<Vec<Gate>> {
        let (Question { metric, threshold_pct, .. }, first) = (self.question(), Vec::from_iter(first));
        if let Some(metric) = metric {
            return Ok(vec![Gate::new(metric, *threshold_pct, None)?]);
        }
        let mut gates = default_gates(&first, *threshold_pct)?;
        drop_absent(&mut gates, &first);
        Ok(gates)
    }

    fn position(&self, name: &str) -> Result<usize> {
        let position = self.question().candidates.iter().position(|candidate| candidate == name);
        position.with_context(|| {
            format!("{} has a measurement of {name}, which is no candidate", self.folder.join(FILE).display())
        })
    }

    fn save(&mut self) -> Result<()> {
        let search = self.search()?;
        let (advice, stored) = (search.advice(), &mut self.stored);
        let suspects = search.suspects().filter(|_| advice != Advice::EndsAgree);
        stored.probability = suspects.as_ref().map_or(0.0, |suspects| suspects.probability);
        stored.suspects =
            suspects.map(|suspects| stored.question.candidates[suspects.range].to_vec()).unwrap_or_default();
        stored.culprit = search.culprit().map(|culprit| stored.question.candidates[culprit].clone());
        stored.metric = search.gate().map(|gate| gate.metric.clone());
        stored.runs = stored.measurements.len();
        stored.simulated = self.counted.iter().flat_map(|(_, night)| results(night)).any(|result| result.simulated);
        files::write_json(&self.folder.join(FILE), stored)
    }
}

/// Of its one case.
fn results(night: &Night) -> &[CaseResult] {
    night.cases.values().next().map_or(&[], Vec::as_slice)
}

fn values(gates: &[Gate], results: &[CaseResult]) -> Result<Vec<f64>, String> {
    let value = |gate: &Gate| {
        let value = results.first().and_then(|result| result.metrics.named(&gate.metric)).filter(|value| *value > 0.0);
        value.ok_or_else(|| format!("it has no {} above 0", gate.metric))
    };
    gates.iter().map(value).collect()
}
