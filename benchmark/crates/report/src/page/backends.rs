//! The page of `brixbench compare-backends`.

use anyhow::Result;
use brixbench_model::Direction;
use brixbench_stats::backends::{BackendComparison, Pair};

use super::{Block, Page};
use crate::conclusion::Conclusion;
use crate::format;
use crate::grid::{Cell, Grid, Tone};

pub fn backends_page(comparison: &BackendComparison) -> Result<String> {
    let BackendComparison { threshold_pct, default_backend, baseline_backend, pairs, skipped, notices, is_unpaired } =
        comparison;
    let all_pairs = format::count(pairs.len(), "pair");
    let (tone, headline) = match comparison.failed() {
        _ if *is_unpaired => (Tone::Bad, "Invalid: both backends have rows, and none pair".into()),
        _ if pairs.is_empty() => (Tone::Unsure, "Nothing to compare".into()),
        0 => (Tone::Good, format!("Passed: {all_pairs}")),
        failed => (Tone::Bad, format!("Failed: {failed} of {all_pairs}")),
    };
    let rule = format!(
        "A pair fails where {default_backend} is more than {threshold_pct}% worse than {baseline_backend}, or a value is unusable."
    );
    let counts = [pairs.len(), comparison.passed(), comparison.failed(), skipped.len()];
    let totals = counts
        .map(|count| Cell::number(Some(count as f64)))
        .into_iter()
        .chain([Cell::text(format!("{threshold_pct}%"))]);
    let legend = [
        (Cell::text("Red").toned(Tone::Bad), "fails"),
        (Cell::text("Amber").toned(Tone::Unsure), "is worse, within the threshold"),
        (Cell::text("Green").toned(Tone::Good), "is equal or better"),
    ];
    let legend = legend.map(|(colour, meaning)| vec![colour, Cell::text(format!("{default_backend} {meaning}"))]);
    let sign = format!(
        "The change is ({default_backend} − {baseline_backend}) / {baseline_backend}. A rise is worse for a latency, and better for a throughput."
    );
    let columns = ["Case", "Baseline case", "Metric", default_backend, baseline_backend, "Change", "Status", "Note"];
    let skipped = Grid::new(&["Case"], skipped.iter().map(|name| vec![Cell::text(name)]));
    let page = Page {
        title: format!("{default_backend} against {baseline_backend}"),
        subtitle: "KV-cache transfer backends".into(),
        simulation_notice: None,
        conclusion: Some(Conclusion {
            tone,
            headline,
            reasons: std::iter::once(rule).chain(notices.clone()).collect(),
        }),
        sections: vec![
            (
                "Totals",
                vec![Block::Table(Grid::new(
                    &["Pairs", "Pass", "Fail", "Skipped cases", "Threshold"],
                    [totals.collect()],
                ))],
            ),
            ("Legend", vec![Block::Table(Grid::new(&["Colour", "Meaning"], legend)), Block::Text(sign)]),
            ("Pairs", Block::table_unless_empty(Grid::new(&columns, pairs.iter().map(row))).into_iter().collect()),
            ("Skipped: one backend only", Block::table_unless_empty(skipped).into_iter().collect()),
        ],
    };
    page.html()
}

fn row(pair: &Pair) -> Vec<Cell> {
    let rise_is_worse = pair.direction != Some(Direction::HigherIsBetter);
    let tone = match pair.regression_pct {
        _ if !pair.passed => Tone::Bad,
        Some(change) if change != 0.0 && (change > 0.0) == rise_is_worse => Tone::Unsure,
        _ => Tone::Good,
    };
    let cells = [
        Cell::text(&pair.default_name),
        Cell::text(&pair.baseline_name),
        Cell::text(&pair.metric_type),
        Cell::shown(pair.default_value, |value| value.to_string()),
        Cell::shown(pair.baseline_value, |value| value.to_string()),
        Cell::shown(pair.regression_pct, |change| format!("{change:+.2}%")),
        Cell::text(if pair.passed { "Pass" } else { "Fail" }),
        Cell::text(pair.note.as_deref().unwrap_or_default()),
    ];
    cells.map(|cell| cell.toned(tone)).into()
}
