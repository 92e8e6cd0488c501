//! The tables of a run's classes and sessions.

use brixbench_model::{Beside, CaseResult, GroupFigures, Latency, Metric, Metrics, Summary};

use crate::cases::in_natural_order;
use crate::format;
use crate::grid::{Cell, Grid};

const CLASS_COLUMNS: [(Metric, &str); 9] = [
    (Metric::Completed, "Done"),
    (Metric::Failed, "Errors"),
    (Metric::RequestThroughput, "Req/s"),
    (Metric::SloAttainment, "Within SLO"),
    (Metric::OutputThroughput, "Out tok/s"),
    (Latency::Ttft.median(), "TTFT p50 ms"),
    (Latency::Ttft.p99(), "TTFT p99 ms"),
    (Latency::Tpot.median(), "TPOT p50 ms"),
    (Latency::E2el.median(), "E2EL p50 ms"),
];
const SESSION_COLUMNS: [(Metric, &str); 6] = [
    (Metric::Sessions, "Sessions"),
    (Metric::SessionsCompleted, "Completed"),
    (Latency::Session.median(), "Session p50 ms"),
    (Latency::Session.p99(), "Session p99 ms"),
    (Metric::CachedTokenShare, "Cached share"),
    (Metric::IdealCachedTokenShare, "With an ideal cache"),
];

/// The names of a row, and its figures.
type Part = (Vec<String>, Metrics);

pub fn classes(summary: &Summary) -> Grid {
    grid(&["Case", "Class"], &CLASS_COLUMNS, of_classes(summary))
}

pub fn sessions(summary: &Summary) -> Grid {
    let whole = in_natural_order(summary).into_iter().filter(|result| result.metrics.classes().is_empty());
    let whole = whole.map(|result| (vec![label(result)], result.metrics.clone()));
    let classes = of_classes(summary).into_iter().map(|(names, metrics)| (vec![names.join(", ")], metrics));
    let parts = whole.chain(classes).filter(|(_, metrics)| metrics.number(Metric::Sessions).is_some());
    grid(&["Case"], &SESSION_COLUMNS, parts.collect())
}

/// Each class while another is quiet, and while it is busy.
pub fn interference(summary: &Summary) -> Grid {
    let mut rows = Vec::new();
    for (names, metrics) in of_classes(summary) {
        for Beside { class, quiet, busy, .. } in metrics.beside() {
            let mut row: Vec<_> = names.iter().chain([&class]).map(Cell::text).collect();
            row.extend([&quiet, &busy].map(|group| Cell::number(Some(group.completed as f64))));
            let latencies: [fn(&GroupFigures) -> Option<f64>; 2] = [|it| it.median_ttft_ms, |it| it.median_tpot_ms];
            for (quiet, busy) in latencies.map(|latency| (latency(&quiet), latency(&busy))) {
                let change = quiet.zip(busy).map(|(quiet, busy)| 100.0 * (busy / quiet - 1.0));
                row.extend([Cell::number(quiet), Cell::number(busy), Cell::shown(change, format::signed_percent)]);
            }
            rows.push(row);
        }
    }
    let columns = [
        "Case",
        "Class",
        "Beside",
        "Sent while quiet",
        "While busy",
        "TTFT p50 ms, quiet",
        "Busy",
        "Change",
        "TPOT p50 ms, quiet",
        "Busy",
        "Change",
    ];
    Grid::new(&columns, rows)
}

fn label(result: &CaseResult) -> String {
    format!("{}{}", result.testcase, if result.simulated { " (simulated)" } else { "" })
}

fn of_classes(summary: &Summary) -> Vec<Part> {
    let parts = |result: &CaseResult| {
        let case = label(result);
        result.metrics.classes().into_iter().map(move |(class, metrics)| (vec![case.clone(), class], metrics))
    };
    in_natural_order(summary).into_iter().flat_map(parts).collect()
}

/// A column is left out where no row has its metric.
fn grid(headings: &[&str], columns: &[(Metric, &str)], parts: Vec<Part>) -> Grid {
    let known = |&(key, _): &(Metric, &str)| parts.iter().any(|(_, metrics)| metrics.number(key).is_some());
    let (keys, titles): (Vec<_>, Vec<_>) = columns.iter().copied().filter(known).unzip();
    let row = |(names, metrics): &Part| {
        names.iter().map(Cell::text).chain(keys.iter().map(|&key| Cell::number(metrics.number(key)))).collect()
    };
    Grid::new(&[headings, &titles].concat(), parts.iter().map(row))
}
