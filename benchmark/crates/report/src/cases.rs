//! The table of a run's cases.

use brixbench_model::{CaseResult, Latency, Metric, Summary};

use crate::grid::{Cell, Grid, Tone};
use crate::{format, traffic};

/// A column is left out where no case has its metric.
const COLUMNS: [(Metric, &str); 10] = [
    (Metric::Completed, "Done"),
    (Metric::Failed, "Errors"),
    (Metric::RequestThroughput, "Req/s"),
    (Metric::RequestGoodput, "Goodput"),
    (Metric::CapacityRequestRate, "Capacity"),
    (Metric::OutputThroughput, "Out tok/s"),
    (Latency::Ttft.median(), "TTFT p50 ms"),
    (Latency::Ttft.p99(), "TTFT p99 ms"),
    (Latency::Tpot.median(), "TPOT p50 ms"),
    (Latency::E2el.median(), "E2EL p50 ms"),
];

/// The cases side by side, for a terminal. It has no final newline.
pub fn case_table(summary: &Summary) -> String {
    let classes = Some(traffic::classes(summary)).filter(|classes| !classes.rows.is_empty());
    grid(summary).terminal() + &classes.map(|classes| format!("\n\n{}", classes.terminal())).unwrap_or_default()
}

pub fn grid(summary: &Summary) -> Grid {
    let results = in_natural_order(summary);
    let known = |&(key, _): &(Metric, &str)| results.iter().any(|result| measured(result, key).is_some());
    let (keys, titles): (Vec<_>, Vec<_>) = COLUMNS.into_iter().filter(known).unzip();
    let rows = results.iter().map(|result| {
        let (word, tone) = match (result.has_failed(), result.metrics.misses_slo()) {
            (true, _) => ("FAILED", Tone::Bad),
            (false, true) => ("over SLO", Tone::Unsure),
            (false, false) => ("passed", Tone::Good),
        };
        let status = Cell::text(if result.simulated { format!("{word} (simulated)") } else { word.into() }).toned(tone);
        let numbers = keys.iter().map(|&key| Cell::number(measured(result, key)));
        [Cell::text(&result.testcase), status].into_iter().chain(numbers).collect()
    });
    Grid::new(&[vec!["Case", "Status"], titles].concat(), rows)
}

pub fn in_natural_order(summary: &Summary) -> Vec<&CaseResult> {
    let mut results: Vec<_> = summary.results.iter().collect();
    results.sort_by_cached_key(|result| format::natural_key(&result.testcase.to_string()));
    results
}

pub fn failure_reason(result: &CaseResult) -> &str {
    let fallback = if result.nothing_succeeded() { "no request succeeded" } else { "no cause was recorded" };
    result.error.as_deref().unwrap_or(fallback)
}

/// A metric, unless it is one of the zeros that `vllm bench serve` writes when it has no samples.
pub fn measured(result: &CaseResult, key: Metric) -> Option<f64> {
    result.metric(key).filter(|_| matches!(key, Metric::Completed | Metric::Failed) || !result.nothing_succeeded())
}
