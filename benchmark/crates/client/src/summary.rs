//! One case's metrics for a terminal.

use brixbench_model::{Beside, Latency, Metric, Metrics, Statistic, display};

const TOTALS: &[(&str, Metric)] = &[
    ("Successful requests", Metric::Completed),
    ("Failed requests", Metric::Failed),
    ("Cancelled requests", Metric::Cancelled),
    ("Replies to a JSON schema", Metric::RepliesWithSchema),
    ("  invalid, as a share", Metric::InvalidReplyShare),
    ("Duration", Metric::Duration),
    ("Inputs embedded or ranked", Metric::TotalInputSequences),
    ("  each second", Metric::InputSequenceThroughput),
    ("Generated images", Metric::TotalGeneratedImages),
    ("Input tokens", Metric::TotalInputTokens),
    ("  cached", Metric::TotalCachedTokens),
    ("  cached, as a share", Metric::CachedTokenShare),
    ("  by an ideal cache", Metric::IdealCachedTokenShare),
    ("  new to every pod", Metric::CacheMissUnavoidableShare),
    ("  only on other pods", Metric::CacheMissWrongPodShare),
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
    ("Speed per user", Metric::OutputTokensPerSPerUser),
    ("Output throughput per GPU", Metric::OutputThroughputPerGpu),
    ("Million output tokens cost", Metric::CostPerMillionOutputTokens),
    ("Energy per output token", Metric::JoulesPerOutputToken),
    ("Mean power of a GPU", Metric::AvgPowerW),
    ("Answer probes", Metric::Probes),
    ("  right, as a share", Metric::ProbeAccuracy),
    ("  right on the idle server", Metric::IdleProbeAccuracy),
    ("  leaked to other requests", Metric::ProbeLeaks),
    ("Peak concurrency", Metric::MaxConcurrentRequests),
    ("Connections", Metric::Connections),
    ("Sessions", Metric::Sessions),
    ("  completed", Metric::SessionsCompleted),
];

pub fn summary(metrics: &Metrics) -> String {
    let mut lines = Vec::new();
    if metrics.simulation.is_some() {
        lines.push(display::SIMULATED.to_owned());
    }
    lines.extend(table(metrics));
    for (name, class) in &metrics.classes {
        lines.push(format!("\nClass {name}"));
        lines.extend(table(class));
        for Beside { class: other, quiet, busy, .. } in class.beside.iter().flatten() {
            if let (Some(quiet), Some(busy)) = (quiet.median_ttft_ms, busy.median_ttft_ms) {
                let (quiet, busy) = (display::number(quiet), display::number(busy));
                lines.push(format!("Median TTFT is {quiet} ms while {other} is quiet, and {busy} ms while it is busy"));
            }
        }
    }

    let (errors, findings) = (metrics.error_messages.iter().flatten(), metrics.findings());
    let mut remarks: Vec<_> = errors.map(|it| format!("{} failed ({}): {}", it.count, it.class, it.message)).collect();
    remarks.extend(findings.warnings.iter().map(|warning| format!("warning: {warning}")));
    remarks.extend(findings.invalid.iter().map(|reason| format!("INVALID: {reason}")));
    if !remarks.is_empty() {
        lines.push(String::new());
    }
    lines.extend(remarks.iter().map(|remark| display::one_line(remark)));
    lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

fn table(metrics: &Metrics) -> Vec<String> {
    let mut lines = Vec::new();
    for &(label, metric) in TOTALS {
        if let Some(value) = metrics.number(metric) {
            lines.push(format!("{label:<28}{:>11} {}", display::number(value), metric.unit().symbol()));
        }
    }

    // A short run also has lower tails of other latencies, while ITL has only the statistics that were asked for.
    let plain = if metrics.has(Latency::Itl.mean()) { Latency::Itl } else { Latency::E2el };
    let shown = |(metric, _)| match metric {
        Metric::Latency(Statistic::Std | Statistic::Percentile(50.0), _) => None,
        Metric::Latency(statistic, latency) if latency == plain => Some(statistic),
        _ => None,
    };
    let statistics: Vec<_> = metrics.all().filter_map(shown).collect();
    let headings: String = statistics.iter().map(|statistic| format!("{:>11}", statistic.to_string())).collect();
    lines.push(format!("\n{:<28}{headings}", "Latency, ms"));
    for latency in Latency::all().filter(|latency| metrics.has(latency.mean())) {
        let values = statistics.iter().map(|&statistic| metrics.number(Metric::Latency(statistic, latency)));
        let cells: String = values.map(|value| format!("{:>11}", display::or_dash(value, display::number))).collect();
        lines.push(format!("{:<28}{cells}", latency.name()));
    }
    lines
}
