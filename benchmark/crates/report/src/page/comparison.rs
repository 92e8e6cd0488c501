//! The tables of one verdict.

use brixbench_model::display::capitalized;
use brixbench_model::{Difference, MetricVerdict, Outcome, Verdict, in_words};

use super::Block;
use crate::grid::{Cell, Grid, Tone};
use crate::{explanation, format};

/// Past this many verdicts, each is folded away under its headline.
const MOST_OPEN: usize = 2;
const POINTS: &str = "A point is one percent of the baseline's whole latency, so the parts add up to the change.";

pub fn blocks(verdicts: &[Verdict]) -> Vec<Block> {
    let of_one = |verdict: &Verdict| {
        let Verdict { name, baseline, candidate, .. } = verdict;
        let pairs = format::count(verdict.pairs, "pair");
        let heading = match verdict.history {
            Some(_) => format!("{name}: {}", verdict.arms()),
            None => format!("{name}: {candidate} against the baseline {baseline}, in {pairs} of runs"),
        };
        if verdicts.len() <= MOST_OPEN {
            return [Block::Heading(heading)].into_iter().chain(tables(verdict)).collect();
        }
        let inner = [Block::Text(heading + ".")].into_iter().chain(tables(verdict));
        vec![Block::Folded(explanation::headline(verdict), inner.collect())]
    };
    verdicts.iter().flat_map(of_one).collect()
}

fn tables(verdict: &Verdict) -> impl Iterator<Item = Block> {
    let why = verdict.explanation.as_ref();
    let evidence = why.map(explanation::shares).into_iter().chain([differences(verdict)]);
    let evidence: Vec<_> = evidence.filter_map(Block::table).collect();
    let parts = Block::table(explanation::parts(why.into_iter().flat_map(|why| &why.latencies)));
    let parts = parts.into_iter().flat_map(|table| [Block::Text(POINTS.into()), table]);
    let warning = |text: &String| vec![Cell::text("warning").toned(Tone::Unsure), Cell::text(text)];
    let optional = [
        Block::table(gates(verdict)),
        (!evidence.is_empty()).then_some(Block::Beside(evidence)),
        Block::table(Grid::new(&["Kind", "Message"], verdict.warnings.iter().map(warning))),
        Block::folded("Where the time went, for each latency", parts),
    ];
    optional.into_iter().flatten().chain(verdict.notes.iter().map(|note| Block::Text(capitalized(note) + ".")))
}

fn gates(verdict: &Verdict) -> Grid {
    let row = |gate: &MetricVerdict| {
        let value = |value| Cell::shown(value, |value| format::quantity(value, &gate.unit));
        let percent = |percent| Cell::shown(percent, |change| gate.signed(change));
        let with_reason = || format!("{}: it {}", gate.outcome, gate.reason);
        let (outcome, tone) = match gate.outcome {
            Outcome::Pass if gate.improved => ("better".into(), Tone::Good),
            Outcome::Pass => (gate.outcome.to_string(), Tone::Good),
            Outcome::Regression => (gate.outcome.to_string(), Tone::Bad),
            Outcome::Inconclusive => (with_reason(), Tone::Unsure),
            Outcome::Invalid => (with_reason(), Tone::Bad),
        };
        vec![
            Cell::text(capitalized(&in_words(&gate.metric))),
            value(gate.baseline),
            value(gate.candidate),
            percent(gate.change_pct),
            percent(gate.lower_pct),
            percent(gate.upper_pct),
            Cell::shown(Some(gate.threshold_pct), |threshold| gate.amount(threshold)),
            Cell::text(outcome).toned(tone),
        ]
    };
    let columns = ["Metric", "Baseline", "Candidate", "Change", "Lower bound", "Upper bound", "Threshold", "Outcome"];
    Grid::new(&columns, verdict.metrics.iter().map(row))
}

fn differences(verdict: &Verdict) -> Grid {
    let row = |Difference { aspect, baseline, candidate, invalidates }: &Difference| {
        let aspect = match invalidates {
            true => Cell::text(format!("{aspect} (not comparable)")).toned(Tone::Bad),
            false => Cell::text(aspect),
        };
        vec![aspect, Cell::text(baseline), Cell::text(candidate)]
    };
    Grid::new(&["What differs", "Baseline", "Candidate"], verdict.differences.iter().map(row))
}
