//! Whether a case's metrics can be trusted. The rules read only the metrics, so they apply to any result file.

use std::borrow::Cow;

use brixbench_api::Api;
use brixbench_model::{
    CaseResult, FailureClass, Findings, Invalid, Latency, Metric, Metrics, RecordsHeader, Simulation, Status, Warning,
    joined,
};
use brixbench_store::records_file::Tail;

/// The client's p99 lag matters once it is over this share of the median TTFT.
const LAG_SHARE: f64 = 0.1;
const LAG_WARNING_MS: f64 = 20.0;
const LAG_LIMIT_MS: f64 = 100.0;
/// A rate or a length may stray this far without remark.
const TOLERANCE: f64 = 0.05;
/// What a chat template and its default system message may add to a prompt.
const TEMPLATE_TOKENS: f64 = 100.0;
/// An error in TPOT under this is not worth naming.
const NEGLIGIBLE: f64 = 0.01;

/// The results of other tools have no error budget of their own.
const DEFAULT_MAX_ERROR_RATE: f64 = 0.01;

/// The findings of a run's assessment. Another tool's result has had none, and is checked now.
pub(crate) fn findings_of(run: &CaseResult) -> Cow<'_, Findings> {
    run.metrics.findings.as_ref().map_or_else(|| Cow::Owned(check(&run.metrics, DEFAULT_MAX_ERROR_RATE)), Cow::Borrowed)
}

/// Why a run is no sample for a verdict.
pub(crate) fn fault_of(run: &CaseResult) -> Option<String> {
    if run.status == Status::Failed {
        return Some(run.error.clone().unwrap_or_else(|| "the case failed".into()));
    }
    let Findings { invalid, unmet, .. } = &*findings_of(run);
    let reasons =
        if invalid.is_empty() && !run.metrics.misses_slo() { joined(unmet, "; ") } else { joined(invalid, "; ") };
    (!reasons.is_empty()).then_some(reasons)
}

/// Judges the metrics of a file of records, and marks them if they are partial.
pub(crate) fn of_records(metrics: &mut Metrics, header: &RecordsHeader, tail: &Tail) -> Findings {
    let causes = why_partial(metrics, header, tail);
    metrics.partial = Some(!causes.is_empty());

    // Each class is judged alone, by its own budget.
    let has_classes = !header.options.classes.is_empty();
    let mut findings = if has_classes { Findings::default() } else { check(metrics, header.options.max_error_rate) };
    if !causes.is_empty() {
        findings.invalid.insert(0, Invalid::Partial(causes));
    }
    if let Some(imported) = &header.imported {
        let counts = imported.summary.number(Metric::Completed).zip(metrics.number(Metric::Completed));
        // vLLM's client counts these as successes, and the error budget judges them.
        let doubted = [FailureClass::Empty, FailureClass::Cut].into_iter().filter_map(|class| failures(metrics, class));
        let doubted = doubted.sum::<u64>() as f64;
        if let Some((stated, found)) = counts.filter(|(stated, found)| !(*found..=found + doubted).contains(stated)) {
            findings.invalid.push(Invalid::CountsDisagree { stated, found });
        }
        if header.options.goodput.is_empty() && metrics.number(Metric::RequestGoodput).is_some() {
            findings.warnings.push(Warning::UnknownGoodputLimits);
        }
        // A result file of ours was assessed on more evidence than its arrays hold.
        let assessed = imported.summary.findings();
        if findings.invalid.is_empty() {
            findings.invalid.clone_from(&assessed.invalid);
        }
        findings.unmet.clone_from(&assessed.unmet);
    }
    findings
}

fn why_partial(metrics: &Metrics, header: &RecordsHeader, tail: &Tail) -> Vec<String> {
    let attempts =
        [Metric::Completed, Metric::Failed, Metric::Cancelled].into_iter().filter_map(|count| metrics.number(count));
    let attempts = attempts.sum::<f64>() as u64;
    let mut causes = Vec::new();
    if let Some(planned) = header.planned.filter(|planned| attempts < *planned) {
        causes.push(format!("{attempts} of {planned} requests were recorded"));
    } else if failures(metrics, FailureClass::Cancelled).is_some() {
        causes.push("it was stopped before its end".into());
    }
    if *tail != Tail::Complete {
        causes.push(format!("the records file {tail}"));
    }
    if causes.is_empty() && metrics.partial == Some(true) {
        causes.push("its result file says so".into());
    }
    causes
}

fn failures(metrics: &Metrics, class: FailureClass) -> Option<u64> {
    metrics.errors_by_class.as_ref()?.get(&class.to_string()).copied()
}

pub(crate) fn check(metrics: &Metrics, max_error_rate: f64) -> Findings {
    let mut findings = Findings::default();
    findings.invalid.extend(too_many_errors(metrics, max_error_rate));

    let unfit = metrics.number(Metric::RepliesWithSchema).zip(metrics.number(Metric::InvalidReplyShare));
    findings.invalid.extend(
        unfit
            .filter(|(_, share)| *share > max_error_rate)
            .map(|(replies, share)| Invalid::InvalidReplies { replies, share }),
    );

    // A reply that comes in one piece has only its whole latency.
    let ttft_ms = metrics.number(Latency::Ttft.median()).or(metrics.number(Latency::E2el.median())).unwrap_or(0.0);
    // A busy machine delays a client by some real milliseconds, however fast a simulation runs.
    let usual_lag_ms = LAG_WARNING_MS * Simulation::speedup_of(metrics.simulation);
    match metrics.number(Latency::ClientLag.p99()).filter(|lag| *lag > usual_lag_ms.max(LAG_SHARE * ttft_ms)) {
        Some(lag_ms) if lag_ms > LAG_LIMIT_MS && metrics.simulated != Some(true) => {
            findings.invalid.push(Invalid::ClientLag { lag_ms, limit_ms: LAG_LIMIT_MS });
        }
        Some(lag_ms) => findings.warnings.push(Warning::ClientLag { lag_ms, ttft_ms }),
        None => {}
    }
    findings.invalid.extend(failures(metrics, FailureClass::Client).map(Invalid::ClientFailures));
    findings.warnings.extend(warnings(metrics));
    crate::probes::judge(metrics, &mut findings);
    findings
}

fn too_many_errors(metrics: &Metrics, max_error_rate: f64) -> Option<Invalid> {
    let (completed, failed) = (metrics.number(Metric::Completed)?, metrics.number(Metric::Failed).unwrap_or(0.0));
    let attempts = completed + failed;
    let commonest = metrics.error_messages.iter().flatten().next().map(|error| error.message.clone());
    if attempts == 0.0 {
        // A load may be meant to cancel all its requests, to see what stays behind.
        metrics.number(Metric::Cancelled).is_none_or(|count| count == 0.0).then_some(Invalid::NoRequests)
    } else if completed == 0.0 {
        Some(Invalid::AllFailed { failed, commonest })
    } else if failed / attempts > max_error_rate {
        Some(Invalid::too_many_errors(failed, attempts, max_error_rate, commonest))
    } else {
        None
    }
}

/// The stream then has more events than tokens, so its gaps are not those between tokens.
pub(crate) fn are_tokens_split(tokens_per_chunk: f64) -> bool {
    tokens_per_chunk < 1.0 - TOLERANCE
}

fn warnings(metrics: &Metrics) -> impl Iterator<Item = Warning> {
    let number = |metric| metrics.number(metric);
    let falls_short = |part, of| number(part).zip(number(of)).filter(|(part, of)| *part < of * (1.0 - TOLERANCE));
    let late = falls_short(Metric::AchievedRequestRate, Metric::OfferedRequestRate);
    let waited = falls_short(Metric::RequestGoodputFromSchedule, Metric::RequestGoodput);
    let completed = number(Metric::Completed).unwrap_or(0.0);
    let per_request = |total| number(total).unwrap_or(0.0) / completed;
    let is_backend = |api: Api| metrics.settings.get("backend").is_some_and(|backend| backend == api.backend());
    let is_chat = Api::ALL.into_iter().any(|api| api.has_roles() && is_backend(api));
    let is_template = |share: f64| {
        is_chat && (0.0..=TEMPLATE_TOKENS).contains(&(per_request(Metric::TotalInputTokens) * share / (1.0 + share)))
    };
    let drift = number(Metric::InputLengthDrift).filter(|share| share.abs() > TOLERANCE && !is_template(*share));
    let output_drift = number(Metric::OutputLengthDrift).filter(|share| share.abs() > TOLERANCE);
    let capped = number(Metric::RequestsHeldByCap).filter(|requests| *requests > TOLERANCE * completed);
    let buffered = number(Metric::RequestsBuffered);
    let estimated = number(Metric::RequestsWithEstimatedTokens).filter(|requests| *requests > 0.0);
    let bundled = number(Metric::TokensPerChunk).filter(|tokens| *tokens >= 1.5 && buffered.is_none());
    let tpot_error = |tokens: f64| {
        let is_known = number(Metric::RequestsWithCountedFirstChunk) == Some(completed);
        let share = (tokens - 1.0) / (per_request(Metric::TotalOutputTokens) - 1.0);
        Some(share).filter(|share| !is_known && *share >= NEGLIGIBLE)
    };
    let warnings = [
        late.map(|(achieved, offered)| Warning::SentLate { achieved, offered }),
        waited.map(|(from_schedule, from_send)| Warning::GoodputHidesWait { from_schedule, from_send }),
        drift.map(|share| Warning::InputLengthDrift { share }),
        estimated.map(|requests| Warning::EstimatedTokens { requests }),
        number(Metric::RequestsWithHeldFirstTokens).map(|requests| Warning::HeldFirstTokens { requests }),
        bundled.map(|tokens| Warning::LargeChunks { tokens, tpot_error: tpot_error(tokens) }),
        number(Metric::TokensPerChunk).filter(|it| are_tokens_split(*it)).map(|tokens| Warning::SplitTokens { tokens }),
        output_drift.map(|share| Warning::OutputLengthDrift { share }),
        buffered.map(|requests| Warning::Buffered { requests, is_most: 2.0 * requests > completed }),
        number(Metric::TotalHiddenTokens).map(|tokens| Warning::HiddenReasoning { tokens }),
        number(Metric::RequestsWithEarlyRole).map(|requests| Warning::EarlyRole { requests }),
        number(Metric::QueueGrowth).map(|growth| Warning::GrowingQueue { growth }),
        capped.map(|requests| Warning::HeldByCap { requests }),
    ];
    warnings.into_iter().flatten()
}
