//! The tables of a run's classes and sessions.

use brixbench_model::{Beside, GroupMetrics, Latency, Metric, Metrics};

use crate::format;
use crate::grid::{Cell, Grid};
use crate::run::{Arm, Run};
use crate::span::Span;

const CLASS_COLUMNS: [(Metric, &str); 13] = [
    (Metric::Completed, "Done"),
    (Metric::Failed, "Errors"),
    (Metric::Cancelled, "Cancelled"),
    (Metric::InvalidReplyShare, "Share invalid"),
    (Metric::RequestThroughput, "Req/s"),
    (Metric::InputSequenceThroughput, "Inputs/s"),
    (Metric::SloAttainment, "Share in SLO"),
    (Metric::OutputThroughput, "Out tok/s"),
    (Latency::Ttft.median(), "TTFT p50 ms"),
    (Latency::Ttft.p99(), "TTFT p99 ms"),
    (Latency::Tpot.median(), "TPOT p50 ms"),
    (Latency::E2el.median(), "E2EL p50 ms"),
    (Latency::E2el.p99(), "E2EL p99 ms"),
];
const SESSION_COLUMNS: [(Metric, &str); 6] = [
    (Metric::Sessions, "Sessions"),
    (Metric::SessionsCompleted, "Completed"),
    (Latency::Session.median(), "Session p50 ms"),
    (Latency::Session.p99(), "Session p99 ms"),
    (Metric::CachedTokenShare, "Cached share"),
    (Metric::IdealCachedTokenShare, "With an ideal cache"),
];

/// The names of a row, and the metrics of each of its runs.
type Part = (Vec<String>, Vec<Metrics>);

pub fn classes(run: &Run) -> Grid {
    grid(&["Case", "Class"], &CLASS_COLUMNS, of_classes(run))
}

pub fn sessions(run: &Run) -> Grid {
    let whole = run.arms().into_iter().filter(|arm| arm.first.result.metrics.classes.is_empty());
    let whole = whole.map(|arm| (vec![label(&arm)], arm.counted().map(|run| run.result.metrics.clone()).collect()));
    let classes = of_classes(run).into_iter().map(|(names, runs)| (vec![names.join(", ")], runs));
    let parts = whole.chain(classes).filter(|(_, runs): &Part| span(runs, Metric::Sessions).is_some());
    grid(&["Case"], &SESSION_COLUMNS, parts.collect())
}

/// Each class while another is quiet, and while it is busy, in an arm's first run.
pub fn interference(run: &Run) -> Grid {
    let mut rows = Vec::new();
    for (names, runs) in of_classes(run) {
        for Beside { class, quiet, busy, .. } in runs.first().and_then(|run| run.beside.clone()).unwrap_or_default() {
            if quiet.median_ttft_ms.or(busy.median_ttft_ms).is_none() {
                continue;
            }
            let mut row: Vec<_> = names.iter().chain([&class]).map(Cell::text).collect();
            row.extend([&quiet, &busy].map(|group| Cell::number(Some(group.completed as f64))));
            let latencies: [fn(&GroupMetrics) -> Option<f64>; 2] = [|it| it.median_ttft_ms, |it| it.median_tpot_ms];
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

fn label(arm: &Arm) -> String {
    let result = &arm.first.result;
    format!("{}{}", result.testcase, if result.simulated { " (simulated)" } else { "" })
}

fn of_classes(run: &Run) -> Vec<Part> {
    let mut parts = Vec::<Part>::new();
    for arm in run.arms() {
        for (class, metrics) in arm.counted().flat_map(|run| run.result.metrics.classes.clone()) {
            let names = vec![label(&arm), class];
            match parts.iter_mut().find(|(known, _)| *known == names) {
                Some((_, runs)) => runs.push(metrics),
                None => parts.push((names, vec![metrics])),
            }
        }
    }
    parts
}

fn span(runs: &[Metrics], key: Metric) -> Option<Span> {
    Span::of(runs.iter().filter_map(|metrics| metrics.number(key)))
}

/// A column is left out where no row has its metric.
fn grid(headings: &[&str], columns: &[(Metric, &str)], parts: Vec<Part>) -> Grid {
    let known = |&(key, _): &(Metric, &str)| parts.iter().any(|(_, runs)| span(runs, key).is_some());
    let (keys, titles): (Vec<_>, Vec<_>) = columns.iter().copied().filter(known).unzip();
    let row = |(names, runs): &Part| {
        names.iter().map(Cell::text).chain(keys.iter().map(|&key| Cell::span(span(runs, key)))).collect()
    };
    Grid::new(&[headings, &titles].concat(), parts.iter().map(row))
}
