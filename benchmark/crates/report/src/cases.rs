//! The table of a run's cases.

use brixbench_model::run::{CaseResult, Status, Summary};

use crate::format;
use crate::grid::{Cell, Grid, Tone};

/// A column is left out where no case has its metric.
const COLUMNS: [(&str, &str); 10] = [
    ("completed", "Done"),
    ("failed", "Errors"),
    ("request_throughput", "Req/s"),
    ("request_goodput", "Goodput"),
    ("capacity_request_rate", "Capacity"),
    ("output_throughput", "Out tok/s"),
    ("median_ttft_ms", "TTFT p50 ms"),
    ("p99_ttft_ms", "TTFT p99 ms"),
    ("median_tpot_ms", "TPOT p50 ms"),
    ("median_e2el_ms", "E2EL p50 ms"),
];

/// The cases side by side, for a terminal. It has no final newline.
pub fn case_table(summary: &Summary) -> String {
    grid(summary).terminal()
}

pub fn grid(summary: &Summary) -> Grid {
    let results = in_natural_order(summary);
    let known = |(key, _): &(&str, &str)| results.iter().any(|result| measured(result, key).is_some());
    let (keys, titles): (Vec<_>, Vec<_>) = COLUMNS.into_iter().filter(known).unzip();
    let rows = results.iter().map(|result| {
        let (word, tone) = match (has_failed(result), misses_slo(result)) {
            (true, _) => ("FAILED", Tone::Bad),
            (false, true) => ("over SLO", Tone::Unsure),
            (false, false) => ("passed", Tone::Good),
        };
        let status = Cell::text(if result.simulated { format!("{word} (simulated)") } else { word.into() }).toned(tone);
        let numbers = keys.iter().map(|key| Cell::number(measured(result, key)));
        [Cell::text(&result.testcase), status].into_iter().chain(numbers).collect()
    });
    Grid::new(&[vec!["Case", "Status"], titles].concat(), rows)
}

pub fn in_natural_order(summary: &Summary) -> Vec<&CaseResult> {
    let mut results: Vec<_> = summary.results.iter().collect();
    results.sort_by_cached_key(|result| format::natural_key(&result.testcase));
    results
}

/// The Go brixbench passes a case in which no request succeeded.
pub fn has_failed(result: &CaseResult) -> bool {
    result.status == Status::Failed || nothing_succeeded(result)
}

/// A step of a capacity search that was measured properly, and found too slow.
pub fn misses_slo(result: &CaseResult) -> bool {
    result.metrics.get("meets_slo").is_some_and(|meets| meets == false)
}

pub fn failure_reason(result: &CaseResult) -> &str {
    let fallback = if nothing_succeeded(result) { "no request succeeded" } else { "no cause was recorded" };
    result.error.as_deref().unwrap_or(fallback)
}

/// A metric, unless it is one of the zeros that `vllm bench serve` writes when it has no samples.
pub fn measured(result: &CaseResult, key: &str) -> Option<f64> {
    result.metric(key).filter(|_| matches!(key, "completed" | "failed") || !nothing_succeeded(result))
}

fn nothing_succeeded(result: &CaseResult) -> bool {
    result.metric("completed") == Some(0.0)
}
