//! A comparison of KV-transfer backends, as a CSV file, for a terminal and as a page.

use std::path::Path;

use anyhow::Result;
use brixbench_model::Direction;
use brixbench_model::display::{self, csv_cell};
use brixbench_stats::backends::{BackendComparison, Pair};
use brixbench_store::files;

use crate::conclusion::Conclusion;
use crate::format;
use crate::grid::{Cell, Grid, Tone};
use crate::page::{Block, Page};

const COLUMNS: [&str; 8] = [
    "test_case_name_default",
    "test_case_name_ucx",
    "metric_type",
    "default_value",
    "ucx_value",
    "diff_pct",
    "regression_pct",
    "status",
];

pub fn write_csv(comparison: &BackendComparison, path: &Path) -> Result<()> {
    files::write_with(path, |file| {
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(file);
        csv.write_record(COLUMNS)?;
        for pair in &comparison.pairs {
            csv.serialize((names(pair).map(csv_cell), numbers(pair), status(pair)))?;
        }
        csv.flush()
    })
}

/// The CSV's columns, for a terminal.
pub fn table(comparison: &BackendComparison) -> String {
    let row = |pair: &Pair| {
        let [default, baseline, diff, regression] = numbers(pair);
        let values = [default, baseline].map(|value| format::or_dash(value, format::number));
        let percents = [diff, regression].map(|percent| format::or_dash(percent, |percent| format!("{percent:.2}")));
        names(pair).map(String::from).into_iter().chain(values).chain(percents).chain([status(pair).into()]).collect()
    };
    format::table(&COLUMNS, 3..7, comparison.pairs.iter().map(row))
}

/// Every failure, remark and skipped case, and then the counts.
pub fn summary(comparison: &BackendComparison) -> String {
    let remarkable = comparison.pairs.iter().filter(|pair| !pair.passed || pair.note.is_some());
    let remark = |pair: &Pair| {
        let note = pair.note.as_ref().map_or(String::new(), |note| format!(" ({note})"));
        let change = pair.regression_pct.filter(|percent| percent.is_finite());
        let change = change.map_or(String::new(), |percent| format!(" {percent:+.2}%"));
        format!("{}: {} {}{change}{note}", status(pair), pair.default_name, pair.metric_type)
    };
    let mut lines: Vec<_> = remarkable.map(remark).collect();
    lines.extend(comparison.skipped.iter().map(|case| format!("Skipped: {case}")));
    lines.extend(comparison.notices.iter().map(|notice| format!("Notice: {notice}")));
    let BackendComparison { default_backend, baseline_backend, threshold_pct, pairs, skipped, .. } = comparison;
    lines.push(format!(
        "{default_backend} against {baseline_backend} at {threshold_pct}%: {}, {} skipped, {} passed, {} failed",
        display::count(pairs.len(), "pair"),
        skipped.len(),
        comparison.passed(),
        comparison.failed()
    ));
    lines.iter().map(|line| display::one_line(line) + "\n").collect()
}

pub fn page(comparison: &BackendComparison) -> Result<String> {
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
    let mut totals = Vec::from(counts.map(|count| Cell::number(Some(count as f64))));
    totals.push(Cell::text(format!("{threshold_pct}%")));
    let totals = Grid::new(&["Pairs", "Pass", "Fail", "Skipped cases", "Threshold"], [totals]);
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
        conclusion: Some(Conclusion { tone, headline, reasons: [rule].into_iter().chain(notices.clone()).collect() }),
        sections: vec![
            ("Totals", vec![Block::Table(totals)]),
            ("Legend", vec![Block::Table(Grid::new(&["Colour", "Meaning"], legend)), Block::Text(sign)]),
            ("Pairs", Block::table(Grid::new(&columns, pairs.iter().map(row))).into_iter().collect()),
            ("Skipped: one backend only", Block::table(skipped).into_iter().collect()),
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
        Cell::text(status(pair)),
        Cell::text(pair.note.as_deref().unwrap_or_default()),
    ];
    cells.map(|cell| cell.toned(tone)).into()
}

fn names(pair: &Pair) -> [&str; 3] {
    [&pair.default_name, &pair.baseline_name, &pair.metric_type]
}

fn numbers(pair: &Pair) -> [Option<f64>; 4] {
    [pair.default_value, pair.baseline_value, pair.regression_pct.map(f64::abs), pair.regression_pct]
}

fn status(pair: &Pair) -> &'static str {
    if pair.passed { "Pass" } else { "Fail" }
}
