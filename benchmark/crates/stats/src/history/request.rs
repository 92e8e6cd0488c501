//! `compare --history` without a baseline: each case of a stored run against its earlier runs.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use brixbench_model::{CaseResult, Verdicts, text};

use super::{Night, read};
use crate::verdict::defaults::{default_gates, drop_absent};
use crate::verdict::tonight::Question;
use crate::verdict::{Arm, Gate};

#[derive(Clone, Debug)]
pub struct Request {
    pub history: Vec<PathBuf>,
    /// One run, or the result files of one night.
    pub candidate: Vec<PathBuf>,
    /// Empty takes all.
    pub cases: Vec<String>,
    /// Empty means the defaults, under `threshold_pct`.
    pub gates: Vec<Gate>,
    pub threshold_pct: f64,
    pub window: usize,
    pub accept: Option<String>,
    pub announced: Vec<String>,
}

pub fn judge_tonight(request: &Request) -> Result<Verdicts> {
    let parts = request.candidate.iter().map(|path| Night::read(path)).collect::<Result<Vec<_>>>()?;
    let mut history = read(&request.history)?;
    // A pattern such as logs/* takes in the candidate too, and any run that came after it.
    let own = history.nights.iter().position(|night| parts.iter().any(|part| part.is_same_run(night)));
    history.nights.truncate(own.unwrap_or(usize::MAX));
    let tonight = as_one_night(parts)?;

    let known: Vec<_> = tonight.cases.keys().map(String::as_str).collect();
    if let Some(case) = request.cases.iter().find(|case| !known.contains(&case.as_str())) {
        bail!("the candidate has no case named `{case}`{}", text::suggestion(case, &known));
    }
    let wanted = tonight.cases.iter().filter(|(case, _)| request.cases.is_empty() || request.cases.contains(case));
    let questions = wanted.map(|(case, runs)| request.question(case, runs, &tonight)).collect::<Result<Vec<_>>>()?;
    let family = questions.iter().map(|(question, _)| question.gates.len()).sum();
    let verdicts = questions.into_iter().map(|(question, notes)| {
        let question = Question { family, ..question };
        let mut verdict = question.judge(&question.gather(&history, &tonight, request.accept.as_deref()));
        verdict.notes.extend(notes);
        verdict
    });
    Ok(Verdicts::new(verdicts.collect()))
}

fn as_one_night(parts: Vec<Night>) -> Result<Night> {
    let mut parts = parts.into_iter();
    let mut whole = parts.next().unwrap_or_default();
    for part in parts {
        ensure!(
            whole.run.is_none() && part.run.is_none() || whole.place() == part.place(),
            "{} and {} are two runs, and --history judges one; give the earlier one to --history",
            whole.name.run,
            part.name.run
        );
        part.cases.into_iter().for_each(|(case, runs)| whole.cases.entry(case).or_default().extend(runs));
    }
    ensure!(!whole.cases.is_empty(), "the run {} has no results", whole.name.run);
    Ok(whole)
}

impl Request {
    /// With notes on the default metrics that the case lacks.
    fn question(&self, case: &str, runs: &[CaseResult], tonight: &Night) -> Result<(Question, Vec<String>)> {
        let (mut gates, mut notes) = (self.gates.clone(), Vec::new());
        if gates.is_empty() {
            let runs: Vec<_> = runs.iter().collect();
            gates = default_gates(&runs, self.threshold_pct)?;
            notes = drop_absent(&mut gates, &runs);
        }
        let question = Question {
            name: if case.is_empty() { "history".into() } else { format!("history-{case}") },
            tonight: Arm { name: if case.is_empty() { &tonight.name.run } else { case }.into(), runs: runs.into() },
            family: gates.len(),
            gates,
            window: self.window,
            announced: self.announced.clone(),
        };
        Ok((question, notes))
    }
}
