//! A case's own expectations: bounds on its metrics, a search's SLO, and proof that the intended path was used.

use std::collections::BTreeMap;

use brixbench_model::{
    Bound, Criteria, Evidence, Extent, Findings, HeaderCounts, Invalid, Latency, Metric, Metrics, Searched, Side,
    Unmet, Warning,
};
use regex::Regex;

use super::slo_usage;
use crate::Analysis;

/// A concurrency cap can keep latencies low by not sending, so a step must also keep up with its rate.
const MIN_ACHIEVED_SHARE: f64 = 0.9;

/// `analysis` holds the records, where there are any.
pub(super) fn judge(criteria: &Criteria, analysis: Option<&Analysis>, metrics: &mut Metrics, findings: &mut Findings) {
    findings.unmet.extend(broken_bounds(criteria.bounds.iter().filter(|bound| !bound.is_on_capacity()), metrics));
    let Some(search) = criteria.search else { return };
    slo_usage::add(search, &criteria.bounds, analysis, metrics);

    // Nothing interrupted the step, so the client itself has ended it.
    if findings.invalid.extract_if(.., |reason| matches!(reason, Invalid::Partial(_))).count() > 0 {
        findings.unmet.push(Unmet::GivenUp);
    }
    if findings.warnings.extract_if(.., |warning| matches!(warning, Warning::GrowingQueue { .. })).count() > 0 {
        findings.unmet.push(Unmet::GrowingQueue);
    }
    // Failed requests are a sign of overload in a search, so they make a miss and not a failed step.
    let is_overloaded = matches!(&findings.invalid[..], [only] if only.is_about_failed_requests());
    let wanted_pct = search.attainment_pct;
    match metrics.number(Metric::SloAttainment) {
        Some(share) if share * 100.0 < wanted_pct => findings.unmet.push(Unmet::LowAttainment { share, wanted_pct }),
        None if criteria.has_goodput_limits && !is_overloaded => findings.invalid.push(Invalid::NoAttainment),
        _ => {}
    }
    if let Some((achieved, offered)) = achieved_and_offered(metrics)
        && search.over != Searched::Concurrency
        && achieved < MIN_ACHIEVED_SHARE * offered
    {
        findings.unmet.push(Unmet::RateNotReached { achieved, offered });
    }
    if is_overloaded || findings.invalid.is_empty() {
        metrics.meets_slo = Some(!is_overloaded && findings.unmet.is_empty());
    }
}

fn achieved_and_offered(step: &Metrics) -> Option<(f64, f64)> {
    if let Some(rates) = step.number(Metric::AchievedRequestRate).zip(step.number(Metric::OfferedRequestRate)) {
        return Some(rates);
    }
    // Older releases of vLLM's client give no queue times, so there the rate comes from the length of the run.
    let sending_s = step.number(Metric::Duration)? - step.number(Latency::E2el.p99())? / 1e3;
    Some((step.number(Metric::Completed)? / sending_s.max(1e-3), step.named("request_rate")?))
}

/// A simulation may send only a share of the load, and a bound on a total shrinks with it.
pub(crate) fn broken_bounds<'a>(bounds: impl IntoIterator<Item = &'a Bound>, metrics: &Metrics) -> Vec<Unmet> {
    let share = metrics.simulation.map_or(1.0, |it| it.requests as f64 / it.original_requests as f64);
    let broken = |Bound { metric, min, max }: &Bound| {
        let Some(value) = metrics.named(metric) else { return Some(Unmet::NoValue(metric.clone())) };
        let is_total = Metric::of_key(metric).is_ok_and(|metric| metric.row().extent == Extent::Total);
        let scale = if is_total { share } else { 1.0 };
        let (side, limit) = match (*min, *max) {
            (Some(min), _) if value < min * scale => (Side::Under, min),
            (_, Some(max)) if value > max * scale => (Side::Over, max),
            _ => return None,
        };
        Some(Unmet::OutOfBounds { metric: metric.clone(), value, side, limit, scale })
    };
    bounds.into_iter().filter_map(broken).collect()
}

/// Without its proofs, the metrics may be of another path than the case names.
pub(super) fn missing_proofs(
    evidence: &Evidence,
    counter_rises: &BTreeMap<String, f64>,
    headers: Option<&HeaderCounts>,
    completed: u64,
) -> Vec<Invalid> {
    let mut missing: Vec<_> = evidence.unmatched_logs.iter().cloned().map(Invalid::NoLogLine).collect();
    for counter in &evidence.criteria.counters {
        match counter_rises.get(counter) {
            None => missing.push(Invalid::NoCounter(counter.clone())),
            Some(rise) if *rise <= 0.0 => missing.push(Invalid::FlatCounter(counter.clone())),
            Some(_) => {}
        }
    }
    for (name, pattern) in &evidence.criteria.headers {
        let (regex, values) = (Regex::new(pattern), headers.and_then(|headers| headers.get(name)));
        let matches = |value: &str| regex.as_ref().is_ok_and(|regex| regex.is_match(value));
        let matching: u64 = values.into_iter().flatten().filter(|(value, _)| matches(value)).map(|(_, n)| n).sum();
        if matching < completed {
            let header = if pattern.is_empty() { name.clone() } else { format!("{name} like `{pattern}`") };
            missing.push(Invalid::HeaderMissing { matching, completed, header });
        }
    }
    missing
}
