//! The steps of a history, for a terminal and as files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_model::display::{self, SIMULATED};
use brixbench_model::in_words;
use brixbench_stats::history::{Change, Findings, Line, Regression};
use brixbench_store::files;
use rayon::prelude::*;

use crate::conclusion::Conclusion;
use crate::grid::{Cell, Grid, Tone};
use crate::page::{Block, Page};
use crate::{charts, format};

const PAGE: &str = "history.html";
/// With more cases, those without a step are folded away. With more steps, the older ones are.
const MOST_OPEN: usize = 3;
const MOST_HEADLINED: usize = 5;

/// Gives the page's path.
pub fn write(findings: &Findings, out: &Path) -> Result<PathBuf> {
    files::write_json(&out.join(files::HISTORY_JSON), findings)?;
    files::write(&out.join(PAGE), html(findings)?)?;
    Ok(out.join(PAGE))
}

pub fn text(findings: &Findings) -> String {
    let mut lines = vec![format!("{}.", headline(findings))];
    lines.extend(regressions(findings));
    for changes in steps(findings) {
        lines.extend([String::new(), heading(findings, &changes)]);
        lines.extend(metrics(&changes).terminal().lines().map(|line| format!("  {line}")));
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

fn headline(findings: &Findings) -> String {
    let (steps, runs) = (steps(findings), format::count(findings.runs.len(), "run"));
    let regressions = steps.iter().filter(|changes| changes.iter().any(|change| change.is_regression)).count();
    let drifts = steps.iter().filter(|changes| changes[0].is_drift).count();
    let counts = [(steps.len() - drifts, "step"), (drifts, "drift")].into_iter().filter(|(count, _)| *count > 0);
    let found = counts.map(|(count, noun)| format::count(count, noun)).collect::<Vec<_>>().join(" and ");
    match steps.len() {
        0 if findings.regressions.is_empty() => format!("No step stands out from the noise of {runs}"),
        0 => format!("The latest of {runs} is a regression, though no lasting step stands out yet"),
        _ => format!("{found} in {runs}, with {regressions} worse than the threshold"),
    }
}

/// Gives a sentence on each metric for which the nightly gate would fail the latest run.
fn regressions(findings: &Findings) -> impl Iterator<Item = String> {
    findings.regressions.iter().map(|Regression { case, metric, since, reason }| {
        let subject = if case.is_empty() { String::new() } else { format!(" of {case}") };
        let (run, metric) = (&findings.runs[*since], in_words(metric));
        format::one_line(&format!("A regression{subject} stands since run {since}, {run}: {metric} {reason}."))
    })
}

/// The changes of one case that may lie at the same run are one step. The one whose place is surest comes first.
fn steps(findings: &Findings) -> Vec<Vec<&Change>> {
    let mut changes: Vec<_> = findings.changes.iter().collect();
    changes.sort_by_key(|change| change.between[1] - change.between[0]);
    let mut steps = Vec::<Vec<&Change>>::new();
    for change in changes {
        let is_same = |step: &&mut Vec<&Change>| {
            let overlaps = step[0].between[0] < change.between[1] && change.between[0] < step[0].between[1];
            step[0].case == change.case
                && step[0].is_drift == change.is_drift
                && overlaps
                && step.iter().all(|other| other.metric != change.metric)
        };
        match steps.iter_mut().find(is_same) {
            Some(step) => step.push(change),
            None => steps.push(vec![change]),
        }
    }
    steps.sort_by_key(|step| step[0].index);
    steps
}

fn heading(findings: &Findings, changes: &[&Change]) -> String {
    let Change { case, index, is_drift, .. } = changes[0];
    let subject = match (case.is_empty(), is_drift) {
        (true, false) => "A step at".into(),
        (true, true) => "A drift from".into(),
        (false, false) => format!("{case} at"),
        (false, true) => format!("{case} drifts from"),
    };
    format!("{subject} run {index}, {}", findings.runs[*index])
}

/// The runs between which [`causes`] looks.
fn span(changes: &[&Change]) -> String {
    format!("between runs {} and {}", changes[0].between[0], changes[0].between[1])
}

fn metrics(changes: &[&Change]) -> Grid {
    let row = |change: &&Change| {
        let level = |value: f64| Cell::shown(Some(value), |it| format::of_metric(&change.metric, it));
        let (way, tone) = match (change.is_regression, change.is_worse) {
            (true, _) => ("worse", Tone::Bad),
            (_, true) => ("a little worse", Tone::Unsure),
            _ => ("better", Tone::Good),
        };
        vec![
            Cell::text(display::capitalized(&in_words(&change.metric))),
            Cell::text(way).toned(tone),
            Cell::shown(change.change_pct, format::signed_percent),
            level(change.before),
            level(change.after),
            Cell::number((!change.is_drift).then_some(change.runs_before as f64)),
            Cell::number(Some(change.runs_after as f64)),
        ]
    };
    Grid::new(
        &["Metric", "Direction", "Change", "Before", "After", "Runs before", "Runs after"],
        changes.iter().map(row),
    )
}

/// What else changed between the two runs around a step.
fn causes(changes: &[&Change]) -> Vec<String> {
    let Change { commits, differences, manifest_lines, .. } = changes[0];
    let commits = commits.iter().map(|[from, to]| format!("commits: {from:.10}..{to:.10}"));
    let differences = differences.iter().map(|it| format!("{}: {} → {}", it.aspect, it.baseline, it.candidate));
    let causes: Vec<_> = commits.chain(differences).collect();
    if causes.is_empty() && manifest_lines.is_empty() { vec!["nothing that is recorded".into()] } else { causes }
}

fn html(findings: &Findings) -> Result<String> {
    let steps = steps(findings);
    let cases: Vec<_> = findings.lines.chunk_by(|a, b| a.label() == b.label()).collect();
    let drawn = cases.par_iter().filter_map(|lines| {
        let notice = lines[0].simulated.then_some("SIMULATED");
        let chart = Block::Chart(charts::history::chart(findings, lines)?.draw("history", notice));
        match cases.len() <= MOST_OPEN || lines.iter().any(Line::has_steps) {
            true => Some((false, chart)),
            false => Some((true, Block::Folded(format!("{}: no step", lines[0].label()), vec![chart]))),
        }
    });
    let mut drawn: Vec<_> = drawn.collect();
    drawn.sort_by_key(|(is_folded, _)| *is_folded);

    let left_out = findings.left_out.iter().map(|it| vec![Cell::text(&it.run), Cell::text(&it.reason)]);
    let left_out = Block::table(Grid::new(&["Run left out", "Reason"], left_out));
    let notes = findings.notes.iter().map(|note| Block::Text(display::capitalized(note) + "."));
    let page = Page {
        title: format!("History of {}", format::count(findings.runs.len(), "run")),
        subtitle: [findings.runs.first(), findings.runs.last()].map(|run| run.map_or("", |run| &run.run)).join(" to "),
        simulation_notice: findings.simulated.then(|| "SIMULATED where marked".into()),
        conclusion: Some(Conclusion {
            tone: match (findings.regressions.is_empty(), findings.changes.iter().any(|change| change.is_regression)) {
                (false, _) => Tone::Bad,
                (true, true) => Tone::Unsure,
                (true, false) => Tone::Good,
            },
            headline: headline(findings),
            reasons: regressions(findings)
                .take(MOST_HEADLINED)
                .chain(steps.iter().rev().take(MOST_HEADLINED).map(|changes| sentence(findings, changes)))
                .collect(),
        }),
        sections: vec![
            (
                "Steps, newest first",
                steps.iter().rev().enumerate().flat_map(|(age, changes)| step(findings, age, changes)).collect(),
            ),
            ("Charts", drawn.into_iter().map(|(_, block)| block).collect()),
            ("Notes", notes.chain(left_out).collect()),
        ],
    };
    page.html()
}

fn sentence(findings: &Findings, changes: &[&Change]) -> String {
    let size = |change: &Change| change.change_pct.map_or("up from 0".into(), format::signed_percent);
    let moves = changes.iter().map(|change| format!("{} {}", in_words(&change.metric), size(change)));
    format::one_line(&format!("{}: {}.", heading(findings, changes), moves.collect::<Vec<_>>().join(", ")))
}

/// `age` counts the later steps.
fn step(findings: &Findings, age: usize, changes: &[&Change]) -> Vec<Block> {
    let causes = causes(changes).into_iter().map(|cause| vec![Cell::text(cause)]);
    let tables = [metrics(changes), Grid::new(&[&format!("What changed {}", span(changes))], causes)];
    let tables = tables.into_iter().filter_map(Block::table).collect();
    let manifest = Some(changes[0].manifest_lines.join("\n")).filter(|lines| !lines.is_empty()).map(Block::Code);
    let blocks = [Block::Beside(tables)].into_iter().chain(manifest);
    if age >= MOST_OPEN {
        return vec![Block::Folded(sentence(findings, changes), blocks.collect())];
    }
    [Block::Heading(heading(findings, changes))].into_iter().chain(blocks).collect()
}
