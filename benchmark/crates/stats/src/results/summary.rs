//! One case's figures for a terminal.

use brixbench_model::metric::{self, Statistic};
use serde_json::Value;

use crate::analysis::Analysis;
use crate::display;

const TOTALS: &[(&str, &str)] = &[
    ("Successful requests", "completed"),
    ("Failed requests", "failed"),
    ("Duration", "duration"),
    ("Input tokens", "total_input_tokens"),
    ("  cached", "total_cached_tokens"),
    ("Output tokens", "total_output_tokens"),
    ("  per chunk", "tokens_per_chunk"),
    ("Offered rate", "offered_request_rate"),
    ("Achieved rate", "achieved_request_rate"),
    ("Request throughput", "request_throughput"),
    ("Goodput", "request_goodput"),
    ("  from the schedule", "request_goodput_from_schedule"),
    ("Output throughput", "output_throughput"),
    ("  in the steady state", "steady_output_throughput"),
    ("Total token throughput", "total_token_throughput"),
    ("Peak concurrency", "max_concurrent_requests"),
];

pub(crate) fn summary(analysis: &Analysis) -> String {
    let Analysis { metrics, header, invalid, warnings, .. } = analysis;
    let number = |key: &str| metrics.get(key).and_then(Value::as_f64);
    let mut lines = Vec::new();
    if header.simulation.is_some() {
        lines.push(display::SIMULATED.to_owned());
    }
    for (label, key) in TOTALS {
        if let (Some(value), Ok(metric)) = (number(key), metric::lookup(key)) {
            lines.push(format!("{label:<28}{:>11} {}", display::number(Some(value)), metric.unit.symbol()));
        }
    }

    let percents = &header.options.metric_percentiles;
    let mut statistics = vec![("mean".to_owned(), Statistic::Mean), ("median".to_owned(), Statistic::Median)];
    statistics.extend(percents.iter().filter(|p| **p != 50.0).map(|&p| (format!("p{p}"), Statistic::Percentile(p))));
    let headings: String = statistics.iter().map(|(heading, _)| format!("{heading:>11}")).collect();
    lines.push(format!("\n{:<28}{headings}", "Latency, ms"));
    for latency in metric::LATENCIES.iter().filter(|latency| metrics.contains_key(&Statistic::Mean.key(latency))) {
        let cell =
            |(_, statistic): &(_, Statistic)| format!("{:>11}", display::number(number(&statistic.key(latency))));
        lines.push(format!("{latency:<28}{}", statistics.iter().map(cell).collect::<String>()));
    }

    let mut remarks = Vec::new();
    for error in metrics.get("error_messages").and_then(Value::as_array).into_iter().flatten() {
        let text = |key| error[key].as_str().unwrap_or_default();
        remarks.push(format!("{} failed ({}): {}", error["count"], text("class"), text("message")));
    }
    remarks.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    remarks.extend(invalid.iter().map(|reason| format!("INVALID: {reason}")));
    lines.extend((!remarks.is_empty()).then(String::new));
    lines.extend(remarks.iter().map(|remark| display::one_line(remark)));
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
