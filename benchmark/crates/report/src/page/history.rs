//! The page of `brixbench history`.

use anyhow::Result;
use brixbench_model::{display, in_words};
use brixbench_stats::history::{Change, Findings, Line};
use rayon::prelude::*;

use super::{Block, Page};
use crate::conclusion::Conclusion;
use crate::grid::{Cell, Grid, Tone};
use crate::{figures, format, history};

/// With more cases, those without a step are folded away.
const MOST_OPEN: usize = 3;
const MOST_HEADLINED: usize = 5;

pub fn html(findings: &Findings) -> Result<String> {
    let steps = history::steps(findings);
    let cases: Vec<_> = findings.lines.chunk_by(|a, b| a.label() == b.label()).collect();
    let drawn = cases.par_iter().map(|lines| {
        let notice = lines[0].simulated.then_some("SIMULATED");
        let figure = Block::Figure(figures::history::figure(findings, lines).draw("history", notice));
        match cases.len() <= MOST_OPEN || lines.iter().any(Line::has_steps) {
            true => (false, figure),
            false => (true, Block::Folded(format!("{}: no step", lines[0].label()), vec![figure])),
        }
    });
    let mut drawn: Vec<_> = drawn.collect();
    drawn.sort_by_key(|(is_folded, _)| *is_folded);

    let left_out = findings.left_out.iter().map(|it| vec![Cell::text(&it.run), Cell::text(&it.reason)]);
    let left_out = Block::table_unless_empty(Grid::new(&["Run left out", "Reason"], left_out));
    let notes = findings.notes.iter().map(|note| Block::Text(display::capitalized(note) + "."));
    let page = Page {
        title: format!("History of {}", format::count(findings.runs.len(), "run")),
        subtitle: [findings.runs.first(), findings.runs.last()].map(|run| run.map_or("", |run| &run.run)).join(" to "),
        simulation_notice: findings.simulated.then(|| "SIMULATED where marked".into()),
        conclusion: Some(Conclusion {
            tone: if findings.changes.iter().any(|change| change.is_regression) { Tone::Bad } else { Tone::Good },
            headline: history::headline(findings),
            reasons: steps.iter().rev().take(MOST_HEADLINED).map(|changes| sentence(findings, changes)).collect(),
        }),
        sections: vec![
            ("Cases", drawn.into_iter().map(|(_, block)| block).collect()),
            ("Steps, newest first", steps.iter().rev().flat_map(|changes| step(findings, changes)).collect()),
            ("Notes", notes.chain(left_out).collect()),
        ],
    };
    page.html()
}

fn sentence(findings: &Findings, changes: &[&Change]) -> String {
    let moves = changes.iter().map(|it| format!("{} {}", in_words(&it.metric), format::signed_percent(it.change_pct)));
    format::one_line(&format!("{}: {}.", history::heading(findings, changes), moves.collect::<Vec<_>>().join(", ")))
}

fn step(findings: &Findings, changes: &[&Change]) -> Vec<Block> {
    let causes = history::causes(changes).into_iter().map(|cause| vec![Cell::text(cause)]);
    let tables = [history::figures(changes), Grid::new(&[&format!("What changed {}", history::span(changes))], causes)];
    let tables = tables.into_iter().filter_map(Block::table_unless_empty).collect();
    let manifest = Some(changes[0].manifest_lines.join("\n")).filter(|lines| !lines.is_empty()).map(Block::Code);
    [Block::Heading(history::heading(findings, changes)), Block::Beside(tables)].into_iter().chain(manifest).collect()
}
