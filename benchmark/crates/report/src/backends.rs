//! A comparison of KV-transfer backends, as a CSV file and for a terminal.

use std::path::Path;

use anyhow::Result;
use brixbench_model::display::{self, csv_cell};
use brixbench_stats::backends::{BackendComparison, Pair};
use brixbench_store::files;

use crate::format;
pub use crate::page::backends::backends_page as page;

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
        let [default_name, baseline_name, metric] = names(pair).map(String::from);
        let [default, baseline, diff, regression] = numbers(pair);
        let percent = |percent: Option<f64>| format::or_dash(percent, |percent| format!("{percent:.2}"));
        let (default, baseline) = (format::or_dash(default, format::number), format::or_dash(baseline, format::number));
        [
            default_name,
            baseline_name,
            metric,
            default,
            baseline,
            percent(diff),
            percent(regression),
            status(pair).into(),
        ]
    };
    format::table(&COLUMNS, 3..7, comparison.pairs.iter().map(|pair| row(pair).into()))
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

fn names(pair: &Pair) -> [&str; 3] {
    [&pair.default_name, &pair.baseline_name, &pair.metric_type]
}

fn numbers(pair: &Pair) -> [Option<f64>; 4] {
    [pair.default_value, pair.baseline_value, pair.regression_pct.map(f64::abs), pair.regression_pct]
}

fn status(pair: &Pair) -> &'static str {
    if pair.passed { "Pass" } else { "Fail" }
}
