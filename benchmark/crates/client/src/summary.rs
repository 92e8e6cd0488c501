//! One case's figures for a terminal.

use brixbench_model::{Latency, Metric, Statistic, display};
use brixbench_stats::Analysis;

const TOTALS: &[(&str, Metric)] = &[
    ("Successful requests", Metric::Completed),
    ("Failed requests", Metric::Failed),
    ("Duration", Metric::Duration),
    ("Input tokens", Metric::TotalInputTokens),
    ("  cached", Metric::TotalCachedTokens),
    ("Output tokens", Metric::TotalOutputTokens),
    ("  per chunk", Metric::TokensPerChunk),
    ("Offered rate", Metric::OfferedRequestRate),
    ("Achieved rate", Metric::AchievedRequestRate),
    ("Request throughput", Metric::RequestThroughput),
    ("Goodput", Metric::RequestGoodput),
    ("  from the schedule", Metric::RequestGoodputFromSchedule),
    ("Output throughput", Metric::OutputThroughput),
    ("  in the steady state", Metric::SteadyOutputThroughput),
    ("Total token throughput", Metric::TotalTokenThroughput),
    ("Peak concurrency", Metric::MaxConcurrentRequests),
    ("Connections", Metric::Connections),
];

pub fn summary(analysis: &Analysis) -> String {
    let Analysis { metrics, header, findings, .. } = analysis;
    let mut lines = Vec::new();
    if header.simulation.is_some() {
        lines.push(display::SIMULATED.to_owned());
    }
    for &(label, metric) in TOTALS {
        if let Some(value) = metrics.number(metric) {
            lines.push(format!("{label:<28}{:>11} {}", display::number(value), metric.unit().symbol()));
        }
    }

    let percents = header.options.metric_percentiles.iter().filter(|percent| **percent != 50.0);
    let mut statistics = vec![Statistic::Mean, Statistic::Median];
    statistics.extend(percents.copied().map(Statistic::Percentile));
    let headings: String = statistics.iter().map(|statistic| format!("{:>11}", statistic.to_string())).collect();
    lines.push(format!("\n{:<28}{headings}", "Latency, ms"));
    for latency in Latency::all().filter(|latency| metrics.contains_key(&latency.mean().to_string())) {
        let values = statistics.iter().map(|&statistic| metrics.number(Metric::Latency(statistic, latency)));
        let cells: String = values.map(|value| format!("{:>11}", display::or_dash(value, display::number))).collect();
        lines.push(format!("{:<28}{cells}", latency.name()));
    }

    let errors = metrics.error_counts().into_iter();
    let mut remarks: Vec<_> = errors.map(|it| format!("{} failed ({}): {}", it.count, it.class, it.message)).collect();
    remarks.extend(findings.warnings.iter().map(|warning| format!("warning: {warning}")));
    remarks.extend(findings.invalid.iter().map(|reason| format!("INVALID: {reason}")));
    if !remarks.is_empty() {
        lines.push(String::new());
    }
    lines.extend(remarks.iter().map(|remark| display::one_line(remark)));
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}
