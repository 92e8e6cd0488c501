//! Whether a case's figures can be trusted. The rules read only the figures, so they apply to any result file.

use brixbench_model::record::RecordsHeader;
use brixbench_model::records_file::Tail;
use brixbench_model::run::Metrics;
use serde_json::{Value, json};

pub(crate) const INVALID_KEY: &str = "invalid_reasons";
/// The client's p99 lag matters once it is over this share of the median TTFT.
const LAG_SHARE: f64 = 0.1;
const LAG_WARNING_MS: f64 = 20.0;
const LAG_LIMIT_MS: f64 = 100.0;
/// A rate or a length may stray this far without remark.
const TOLERANCE: f64 = 0.05;

#[derive(Default)]
pub(crate) struct Findings {
    pub invalid: Vec<String>,
    pub warnings: Vec<String>,
}

fn number(metrics: &Metrics, key: &str) -> Option<f64> {
    metrics.get(key)?.as_f64()
}

/// Judges the figures of a file of records, and adds the findings to them.
pub(crate) fn record(metrics: &mut Metrics, header: &RecordsHeader, tail: &Tail) -> Findings {
    let attempts = ["completed", "failed"].iter().filter_map(|key| number(metrics, key)).sum::<f64>() as u64;
    let mut causes = Vec::new();
    if let Some(planned) = header.planned.filter(|planned| attempts < *planned) {
        causes.push(format!("{attempts} of {planned} requests were recorded"));
    }
    if causes.is_empty() && metrics.get("errors_by_class").is_some_and(|classes| classes.get("cancelled").is_some()) {
        causes.push("it was stopped with requests in flight".into());
    }
    if *tail != Tail::Complete {
        causes.push(format!("the records file {tail}"));
    }
    if causes.is_empty() && metrics.get("partial").is_some_and(|partial| partial == true) {
        causes.push("its result file says so".into());
    }
    metrics.insert("partial".into(), json!(!causes.is_empty()));

    let mut findings = check(metrics, header.options.max_error_rate);
    if !causes.is_empty() {
        findings.invalid.insert(0, format!("the run is partial: {}", causes.join(", and ")));
    }
    if let Some(imported) = &header.imported {
        let (stated, found) = (number(&imported.summary, "completed"), number(metrics, "completed"));
        if let Some((stated, found)) = stated.zip(found).filter(|(stated, found)| stated != found) {
            findings.invalid.push(format!("the file states {stated} completed requests, but its arrays hold {found}"));
        }
        if header.options.goodput.is_empty() && number(metrics, "request_goodput").is_some() {
            findings
                .warnings
                .push("the file does not state its goodput limits; give --goodput for goodput by slice".into());
        }
    }
    findings.add_to(metrics);
    findings
}

pub(crate) fn check(metrics: &Metrics, max_error_rate: f64) -> Findings {
    let mut findings = Findings::default();
    findings.invalid.extend(too_many_errors(metrics, max_error_rate));

    let simulated = metrics.get("simulated").is_some_and(|simulated| simulated == true);
    let ttft = number(metrics, "median_ttft_ms").unwrap_or(0.0);
    match number(metrics, "p99_client_lag_ms").filter(|lag| *lag > LAG_WARNING_MS.max(LAG_SHARE * ttft)) {
        Some(lag) if lag > LAG_LIMIT_MS && !simulated => findings.invalid.push(format!(
            "client-limited: the client's own p99 lag of {lag:.0} ms is over {LAG_LIMIT_MS} ms and a tenth of the median \
             TTFT; give it more CPU, or use more clients"
        )),
        Some(lag) => findings.warnings.push(format!(
            "the client's own p99 lag is {lag:.0} ms, which blurs a median TTFT of {ttft:.0} ms; give it more CPU"
        )),
        None => {}
    }
    if let Some(count) = metrics.get("errors_by_class").and_then(|classes| classes.get("client")) {
        findings.invalid.push(format!("client-limited: {count} requests failed through the client's own fault"));
    }
    findings.warnings.extend(warnings(metrics));
    findings
}

fn too_many_errors(metrics: &Metrics, max_error_rate: f64) -> Option<String> {
    let (completed, failed) = (number(metrics, "completed")?, number(metrics, "failed").unwrap_or(0.0));
    let attempts = completed + failed;
    let commonest = metrics.get("error_messages").and_then(|errors| errors[0]["message"].as_str());
    let cause = commonest.map_or(String::new(), |message| format!("; most often: {message}"));
    if attempts == 0.0 {
        Some("no request was measured".into())
    } else if completed == 0.0 {
        Some(format!("all {failed} requests failed{cause}"))
    } else if failed / attempts > max_error_rate {
        let (rate, budget) = (100.0 * failed / attempts, (1e6 * max_error_rate).round() / 1e4);
        Some(format!("{failed} of {attempts} requests failed ({rate:.1}%), over the budget of {budget}%{cause}"))
    } else {
        None
    }
}

fn warnings(metrics: &Metrics) -> Vec<String> {
    let number = |key| number(metrics, key);
    let falls_short = |key, of| number(key).zip(number(of)).filter(|(value, of)| *value < of * (1.0 - TOLERANCE));
    let mut warnings = Vec::new();
    if let Some((achieved, offered)) = falls_short("achieved_request_rate", "offered_request_rate") {
        warnings.push(format!(
            "only {achieved:.2} of the {offered:.2} requests/s on offer were sent in time, so TTFT and E2EL leave out a \
             wait; read ttft_from_schedule and e2el_from_schedule"
        ));
    }
    if let Some((from_schedule, from_send)) = falls_short("request_goodput_from_schedule", "request_goodput") {
        warnings.push(format!(
            "goodput is {from_schedule:.2} requests/s from the schedule, though {from_send:.2} from the send"
        ));
    }
    if let Some(drift) = number("input_length_drift").filter(|drift| drift.abs() > TOLERANCE) {
        warnings.push(format!(
            "prompt lengths drift by {:+.1}% in the server's count; it adds a chat template, or has another tokenizer",
            100.0 * drift
        ));
    }
    if let Some(count) = number("requests_with_estimated_tokens").filter(|count| *count > 0.0) {
        warnings.push(format!(
            "the server sent no usage for {count} requests, so their token counts and TPOT, and the throughputs, are estimates"
        ));
    }
    if let Some(count) = number(crate::delayed_ack::KEY) {
        warnings.push(format!(
            "the first tokens of {count} requests came together, so TTFT is up to 40 ms too high and TPOT too low: the \
             server likely waits for a delayed TCP acknowledgement, as it would for any client; the native client's \
             `quick-ack` measures without that wait"
        ));
    }
    if let Some(tokens) = number("tokens_per_chunk").filter(|tokens| *tokens >= 1.5) {
        warnings
            .push(format!("a chunk holds {tokens:.1} tokens, so ITL is the time between chunks; TPOT is per token"));
    }
    warnings
}

impl Findings {
    pub fn add_to(&self, metrics: &mut Metrics) {
        metrics.insert(INVALID_KEY.into(), Value::from(self.invalid.clone()));
        metrics.insert("warnings".into(), Value::from(self.warnings.clone()));
    }
}
