//! `compare --history` without a baseline: each case of a stored run against its earlier runs.

use anyhow::{Result, bail, ensure};
use brixbench_model::{Verdicts, text};

use super::Arm;
use super::against_history::Question;
use super::defaults::named_or_default;
use super::stored::CompareRequest;
use crate::history::{self, Run};
use crate::inputs;

/// The candidate is one run, or the result files of one run.
pub fn compare(request: &CompareRequest) -> Result<Verdicts> {
    let parts = request.candidate.iter().map(|path| Run::read(path)).collect::<Result<Vec<_>>>()?;
    let mut earlier = history::read(&request.history)?;
    // A pattern such as logs/* takes in the candidate too, and any run that came after it.
    let own = earlier.runs.iter().position(|run| parts.iter().any(|part| part.is_same_run(run)));
    earlier.runs.truncate(own.unwrap_or(usize::MAX));
    let current = as_one_run(parts)?;

    let known: Vec<_> = current.cases.keys().map(String::as_str).collect();
    if let Some(case) = request.cases.iter().find(|case| !known.contains(&case.as_str())) {
        bail!("the candidate has no case named `{case}`{}", text::suggestion(case, &known));
    }
    // A whole run that ended early, or was filtered, must not pass on the cases that it happens to have.
    let mut cases = current.cases.clone();
    if request.candidate.iter().any(|path| inputs::run_folder(path).is_some()) {
        let latest =
            earlier.runs.iter().rfind(|run| run.folder.is_some() && run.elsewhere_than(&current, &[]).is_none());
        latest.iter().flat_map(|run| run.cases.keys()).for_each(|case| _ = cases.entry(case.clone()).or_default());
    }
    let wanted = cases.iter().filter(|(case, _)| request.cases.is_empty() || request.cases.contains(case));
    let mut questions = Vec::new();
    for (case, runs) in wanted {
        let gates = named_or_default(&request.gates, &Vec::from_iter(runs), request.default_threshold_pct())?;
        let question = Question {
            name: if case.is_empty() { "history".into() } else { format!("history-{case}") },
            current: Arm { name: if case.is_empty() { &current.name.run } else { case }.clone(), runs: runs.clone() },
            family: gates.len(),
            gates,
            window: request.window,
            announced: request.announced.clone(),
        };
        questions.push(question);
    }
    let family = questions.iter().map(|question| question.gates.len()).sum();
    let verdicts = questions.into_iter().map(|question| {
        let question = Question { family, ..question };
        let mut verdict = question.judge(&question.gather(&earlier, &current, request.accept.as_ref()));
        if question.current.runs.is_empty() {
            verdict.notes =
                vec!["the run before it has this case; to judge only the others, name them with --case".into()];
        }
        verdict
    });
    Ok(Verdicts::new(verdicts.collect()))
}

fn as_one_run(parts: Vec<Run>) -> Result<Run> {
    let mut parts = parts.into_iter();
    let mut whole = parts.next().unwrap_or_default();
    for part in parts {
        ensure!(
            whole.folder.is_none() && part.folder.is_none() || whole.place() == part.place(),
            "{} and {} are two runs, and --history judges one; give the earlier one to --history",
            whole.name.run,
            part.name.run
        );
        part.cases.into_iter().for_each(|(case, runs)| whole.cases.entry(case).or_default().extend(runs));
    }
    ensure!(!whole.cases.is_empty(), "the run {} has no results", whole.name.run);
    Ok(whole)
}
