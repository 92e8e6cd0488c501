//! The steps of a history, for a terminal and as files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_model::display::{self, SIMULATED};
use brixbench_model::{Metric, in_words};
use brixbench_stats::history::{Change, Findings};
use brixbench_store::files;

use crate::grid::{Cell, Grid, Tone};
use crate::{format, page};

const PAGE: &str = "history.html";

/// Gives the page's path.
pub fn write(findings: &Findings, out: &Path) -> Result<PathBuf> {
    files::write_json(&out.join(files::HISTORY_JSON), findings)?;
    files::write(&out.join(PAGE), page::history::html(findings)?)?;
    Ok(out.join(PAGE))
}

pub fn text(findings: &Findings) -> String {
    let mut lines = vec![format!("{}.", headline(findings))];
    for changes in steps(findings) {
        lines.extend([String::new(), heading(findings, &changes)]);
        lines.extend(figures(&changes).terminal().lines().map(|line| format!("  {line}")));
        lines.push(format!("  It lies {}, where this changed:", span(&changes)));
        lines.extend(causes(&changes).into_iter().map(|cause| format!("    {cause}")));
        lines.extend(changes[0].manifest_lines.iter().map(|line| format!("    manifest: {line}")));
    }
    let left_out: Vec<_> = findings.left_out.iter().map(|it| format!("{} ({})", it.run, it.reason)).collect();
    lines.extend((!left_out.is_empty()).then(|| format!("left out: {}", display::some_of(&left_out))));
    lines.extend(findings.notes.iter().map(|note| format!("note: {note}")));
    lines.extend(findings.simulated.then(|| SIMULATED.into()));
    lines.iter().map(|line| format::one_line(line) + "\n").collect()
}

pub(crate) fn headline(findings: &Findings) -> String {
    let (steps, runs) = (steps(findings), format::count(findings.runs.len(), "run"));
    let regressions = steps.iter().filter(|changes| changes.iter().any(|change| change.is_regression)).count();
    match steps.len() {
        0 => format!("No step stands out from the noise of {runs}"),
        count => format!("{} in {runs}, with {regressions} worse than the threshold", format::count(count, "step")),
    }
}

/// The changes of one case that may lie at the same run are one step. The one whose place is surest comes first.
pub(crate) fn steps(findings: &Findings) -> Vec<Vec<&Change>> {
    let mut changes: Vec<_> = findings.changes.iter().collect();
    changes.sort_by_key(|change| change.between[1] - change.between[0]);
    let mut steps = Vec::<Vec<&Change>>::new();
    for change in changes {
        let is_same = |step: &&mut Vec<&Change>| {
            let overlaps = step[0].between[0] < change.between[1] && change.between[0] < step[0].between[1];
            step[0].case == change.case && overlaps && step.iter().all(|other| other.metric != change.metric)
        };
        match steps.iter_mut().find(is_same) {
            Some(step) => step.push(change),
            None => steps.push(vec![change]),
        }
    }
    steps.sort_by_key(|step| step[0].index);
    steps
}

pub(crate) fn heading(findings: &Findings, changes: &[&Change]) -> String {
    let Change { case, index, .. } = changes[0];
    let subject = if case.is_empty() { "A step" } else { case };
    format!("{subject} at run {index}, {}", findings.runs[*index])
}

/// The runs between which [`causes`] looks.
pub(crate) fn span(changes: &[&Change]) -> String {
    format!("between runs {} and {}", changes[0].between[0], changes[0].between[1])
}

pub(crate) fn figures(changes: &[&Change]) -> Grid {
    let row = |change: &&Change| {
        let unit = Metric::of_key(&change.metric).map_or("", |metric| metric.unit().symbol());
        let level = |value: f64| Cell::shown(Some(value), |it| format::quantity(it, unit));
        let (way, tone) = match (change.is_regression, change.is_worse) {
            (true, _) => ("worse", Tone::Bad),
            (_, true) => ("a little worse", Tone::Unsure),
            _ => ("better", Tone::Good),
        };
        vec![
            Cell::text(display::capitalized(&in_words(&change.metric))),
            Cell::text(way).toned(tone),
            Cell::shown(Some(change.change_pct), format::signed_percent),
            level(change.before),
            level(change.after),
            Cell::number(Some(change.runs_before as f64)),
            Cell::number(Some(change.runs_after as f64)),
        ]
    };
    Grid::new(&["Figure", "Way", "Change", "Before", "After", "Runs before", "Runs after"], changes.iter().map(row))
}

/// What else changed between the two runs around a step.
pub(crate) fn causes(changes: &[&Change]) -> Vec<String> {
    let Change { commits, differences, manifest_lines, .. } = changes[0];
    let commits = commits.iter().map(|[from, to]| format!("commits: {from:.10}..{to:.10}"));
    let differences = differences.iter().map(|it| format!("{}: {} → {}", it.aspect, it.baseline, it.candidate));
    let causes: Vec<_> = commits.chain(differences).collect();
    if causes.is_empty() && manifest_lines.is_empty() { vec!["nothing that is recorded".into()] } else { causes }
}
