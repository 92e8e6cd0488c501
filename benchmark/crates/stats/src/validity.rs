//! Whether a case's figures can be trusted. The rules read only the figures, so they apply to any result file.

use brixbench_model::{FailureClass, Findings, Invalid, Latency, Metric, Metrics, RecordsHeader, Warning};
use brixbench_store::records_file::Tail;

/// The client's p99 lag matters once it is over this share of the median TTFT.
const LAG_SHARE: f64 = 0.1;
const LAG_WARNING_MS: f64 = 20.0;
const LAG_LIMIT_MS: f64 = 100.0;
/// A rate or a length may stray this far without remark.
const TOLERANCE: f64 = 0.05;

/// Judges the figures of a file of records, and adds the findings to them.
pub(crate) fn record(metrics: &mut Metrics, header: &RecordsHeader, tail: &Tail) -> Findings {
    let causes = why_partial(metrics, header, tail);
    metrics.insert("partial".into(), (!causes.is_empty()).into());

    let mut findings = check(metrics, header.options.max_error_rate);
    if !causes.is_empty() {
        findings.invalid.insert(0, Invalid::Partial(causes));
    }
    if let Some(imported) = &header.imported {
        let counts = imported.summary.number(Metric::Completed).zip(metrics.number(Metric::Completed));
        if let Some((stated, found)) = counts.filter(|(stated, found)| stated != found) {
            findings.invalid.push(Invalid::CountsDisagree { stated, found });
        }
        if header.options.goodput.is_empty() && metrics.number(Metric::RequestGoodput).is_some() {
            findings.warnings.push(Warning::UnknownGoodputLimits);
        }
    }
    metrics.set_findings(&findings);
    findings
}

fn why_partial(metrics: &Metrics, header: &RecordsHeader, tail: &Tail) -> Vec<String> {
    let attempts = [Metric::Completed, Metric::Failed].into_iter().filter_map(|count| metrics.number(count));
    let attempts = attempts.sum::<f64>() as u64;
    let mut causes = Vec::new();
    if let Some(planned) = header.planned.filter(|planned| attempts < *planned) {
        causes.push(format!("{attempts} of {planned} requests were recorded"));
    } else if failures(metrics, FailureClass::Cancelled).is_some() {
        causes.push("it was stopped with requests in flight".into());
    }
    if *tail != Tail::Complete {
        causes.push(format!("the records file {tail}"));
    }
    if causes.is_empty() && metrics.get("partial").is_some_and(|partial| partial == true) {
        causes.push("its result file says so".into());
    }
    causes
}

fn failures(metrics: &Metrics, class: FailureClass) -> Option<u64> {
    metrics.errors_by_class()?.get(&class.to_string())?.as_u64()
}

pub(crate) fn check(metrics: &Metrics, max_error_rate: f64) -> Findings {
    let mut findings = Findings::default();
    findings.invalid.extend(too_many_errors(metrics, max_error_rate));

    let ttft_ms = metrics.number(Latency::Ttft.median()).unwrap_or(0.0);
    match metrics.number(Latency::ClientLag.p99()).filter(|lag| *lag > LAG_WARNING_MS.max(LAG_SHARE * ttft_ms)) {
        Some(lag_ms) if lag_ms > LAG_LIMIT_MS && !metrics.is_simulated() => {
            findings.invalid.push(Invalid::ClientLag { lag_ms, limit_ms: LAG_LIMIT_MS });
        }
        Some(lag_ms) => findings.warnings.push(Warning::ClientLag { lag_ms, ttft_ms }),
        None => {}
    }
    findings.invalid.extend(failures(metrics, FailureClass::Client).map(Invalid::ClientFailures));
    findings.warnings.extend(warnings(metrics));
    findings
}

fn too_many_errors(metrics: &Metrics, max_error_rate: f64) -> Option<Invalid> {
    let (completed, failed) = (metrics.number(Metric::Completed)?, metrics.number(Metric::Failed).unwrap_or(0.0));
    let attempts = completed + failed;
    let commonest = metrics.error_counts().into_iter().next().map(|error| error.message);
    if attempts == 0.0 {
        Some(Invalid::NoRequests)
    } else if completed == 0.0 {
        Some(Invalid::AllFailed { failed, commonest })
    } else if failed / attempts > max_error_rate {
        let budget_pct = (1e6 * max_error_rate).round() / 1e4;
        Some(Invalid::TooManyErrors { failed, attempts, budget_pct, commonest })
    } else {
        None
    }
}

fn warnings(metrics: &Metrics) -> impl Iterator<Item = Warning> {
    let number = |metric| metrics.number(metric);
    let falls_short = |part, of| number(part).zip(number(of)).filter(|(part, of)| *part < of * (1.0 - TOLERANCE));
    let late = falls_short(Metric::AchievedRequestRate, Metric::OfferedRequestRate);
    let waited = falls_short(Metric::RequestGoodputFromSchedule, Metric::RequestGoodput);
    let drift = number(Metric::InputLengthDrift).filter(|share| share.abs() > TOLERANCE);
    let estimated = number(Metric::RequestsWithEstimatedTokens).filter(|requests| *requests > 0.0);
    let bundled = number(Metric::TokensPerChunk).filter(|tokens| *tokens >= 1.5);
    let warnings = [
        late.map(|(achieved, offered)| Warning::SentLate { achieved, offered }),
        waited.map(|(from_schedule, from_send)| Warning::GoodputHidesWait { from_schedule, from_send }),
        drift.map(|share| Warning::InputLengthDrift { share }),
        estimated.map(|requests| Warning::EstimatedTokens { requests }),
        number(Metric::RequestsWithHeldFirstTokens).map(|requests| Warning::HeldFirstTokens { requests }),
        bundled.map(|tokens| Warning::LargeChunks { tokens }),
    ];
    warnings.into_iter().flatten()
}
