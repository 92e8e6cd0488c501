//! Brings what an earlier release stored to the current format, as it is read. Files on disk are never changed.
//!
//! Format 1 kept a sped-up simulation in the time that really passed, stored findings only as sentences, and stored no
//! evidence. Its first runs also lack the plans of their comparisons. The Go brixbench's runs are format 0.

use brixbench_model::{
    CaseResult, Evidence, FORMAT_VERSION, Fault, Findings, GroupMetrics, Invalid, JudgedHistory, Metadata, Metric,
    Metrics, RunKey, Simulation, Source, Status, Summary, Target, Verdict, Verdicts, Warning,
};
use serde::Deserialize;
use serde_json::Value;

/// The first format whose results are in the model's time, and whose findings are data.
const ASSESSED: u32 = 2;
/// These keys of the results repeat the load's rates.
const RATE_SETTINGS: [&str; 3] = ["request_rate", "ramp_up_start_rps", "ramp_up_end_rps"];

/// `verdicts` is asked only for a run that shows by nothing else which comparisons it has judged.
pub(crate) fn metadata(metadata: &mut Metadata, verdicts: impl FnOnce() -> Vec<Verdict>) {
    if metadata.format_version != 1 {
        return;
    }
    let text = metadata.target.as_str();
    let named = [Target::Unknown, Target::Simulated, Target::OwnServers].into_iter().find(|it| it.to_string() == text);
    let versioned = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (Kubernetes "));
    let (place, version) = versioned.map_or((text, None), |(place, version)| (place, Some(version.into())));
    metadata.served_by = named.unwrap_or(Target::Cluster { place: place.into(), version });
    if metadata.comparisons.is_empty() && !metadata.selected.is_empty() {
        metadata.judged = verdicts().into_iter().map(|verdict| verdict.name).collect();
        metadata.judged.dedup();
    }
    metadata.format_version = FORMAT_VERSION;
}

pub(crate) fn summary(summary: &mut Summary) {
    if summary.format_version < ASSESSED {
        summary.results.iter_mut().for_each(result);
        summary.format_version = FORMAT_VERSION;
    }
}

fn result(result: &mut CaseResult) {
    let speedup = Simulation::speedup_of(result.simulation);
    result.slo_ms.values_mut().for_each(|limit| *limit *= speedup);
    metrics(&mut result.metrics);

    // Only the error says that a proof was missing, or that the engines' counters disagreed.
    let mut other_errors = Vec::new();
    for line in result.error.iter().flat_map(|error| error.lines()) {
        match (line.strip_prefix("invalid: "), &mut result.metrics.findings) {
            (Some(reason), Some(Findings { invalid, .. })) => {
                let reason = invalid_reason(reason.into());
                invalid.extend((!invalid.contains(&reason)).then_some(reason));
            }
            _ => other_errors.push(line),
        }
    }
    if result.status == Status::Failed && (!other_errors.is_empty() || result.error.is_none()) {
        let error = if other_errors.is_empty() { "the case failed".into() } else { other_errors.join("\n") };
        result.faults = vec![Fault::Recorded(error)];
    }
    let assessed = &result.metrics.findings().warnings;
    let is_remark = |text: &&String| !assessed.contains(&Warning::Recorded((*text).clone()));
    result.remarks = result.warnings.iter().filter(is_remark).cloned().collect();
}

/// A resumed run has to know which results were the client's fault, and which count against the server.
fn invalid_reason(sentence: String) -> Invalid {
    let first_number = || sentence.split(' ').find_map(|word| word.parse::<f64>().ok());
    let typed = [
        sentence.strip_prefix("the run is partial: ").map(|causes| Invalid::Partial(vec![causes.into()])),
        first_number().map(|lag_ms| Invalid::ClientLag { lag_ms, limit_ms: 100.0 }),
        first_number().map(|count| Invalid::ClientFailures(count as u64)),
        first_number().map(Invalid::ProbeLeaks),
    ];
    typed.into_iter().flatten().find(|reason| reason.to_string() == sentence).unwrap_or(Invalid::Recorded(sentence))
}

/// Takes the results in a summary, a table or a result file. Gives the factor by which their times were multiplied.
pub fn metrics(metrics: &mut Metrics) -> f64 {
    if metrics.findings.is_some() {
        return 1.0;
    }
    let speedup = Simulation::speedup_of(metrics.simulation);
    if let Some(reasons) = metrics.settings.shift_remove("invalid_reasons") {
        let sentences = |stored: Value| Vec::deserialize(&stored).unwrap_or_else(|_| vec![stored.to_string()]);
        let warnings = metrics.settings.shift_remove("warnings").map(sentences).unwrap_or_default();
        metrics.findings = Some(Findings {
            invalid: sentences(reasons).into_iter().map(invalid_reason).collect(),
            unmet: Vec::new(),
            warnings: warnings.into_iter().map(Warning::Recorded).collect(),
        });
    }
    for (_, class) in &mut metrics.classes {
        self::metrics(class);
    }
    if speedup == 1.0 {
        return speedup;
    }
    for (metric, stored) in metrics.all().collect::<Vec<_>>() {
        let converted = stored.map(|value| metric.unit().to_model_time(value, speedup));
        if converted != stored {
            metrics.set(metric, converted);
        }
    }
    for (_, rate) in metrics.settings.iter_mut().filter(|(key, _)| RATE_SETTINGS.contains(&key.as_str())) {
        change_number(rate, |rate| rate / speedup);
    }
    let turns = metrics.by_turn.iter_mut().flatten().map(|turn| &mut turn.metrics);
    let beside = metrics.beside.iter_mut().flatten().flat_map(|beside| [&mut beside.quiet, &mut beside.busy]);
    for GroupMetrics { median_ttft_ms, p99_ttft_ms, median_tpot_ms, .. } in turns.chain(beside) {
        [median_ttft_ms, p99_ttft_ms, median_tpot_ms].into_iter().flatten().for_each(|ms| *ms *= speedup);
    }
    speedup
}

/// Stands in for the evidence of a case that stored none. It carries what the records cannot give.
pub(crate) fn evidence(result: &CaseResult, own_file: Option<Metrics>) -> Evidence {
    let mut carried = Metrics::default();
    for (metric, value) in result.metrics.all() {
        if !matches!(metric.row().source, Source::Records | Source::Limits) {
            carried.set(metric, value);
        }
    }
    carried.meets_slo = result.metrics.meets_slo;
    // The case's own file lists the reasons that its records give again.
    let mut of_records = own_file.unwrap_or_default();
    metrics(&mut of_records);
    let mut invalid = result.metrics.findings().invalid.clone();
    invalid.retain(|reason| !of_records.findings().invalid.contains(reason));
    carried.findings = Some(Findings { invalid, ..Findings::default() });
    Evidence { carried, ..Evidence::default() }
}

pub(crate) fn verdicts(file: &mut Verdicts, summary: &Summary) {
    for verdict in file.comparisons.iter_mut().filter(|_| file.format_version < ASSESSED) {
        let speedup = speedup_of(&verdict.candidate, summary);
        for gate in &mut verdict.metrics {
            for value in [&mut gate.baseline, &mut gate.candidate].into_iter().flatten() {
                *value = to_model_time(&gate.metric, *value, speedup);
            }
        }
        for split in verdict.explanation.iter_mut().flat_map(|explanation| &mut explanation.latencies) {
            for change in split.parts.iter_mut().map(|part| &mut part.change).chain([&mut split.change]) {
                (change.baseline_ms, change.candidate_ms) =
                    (change.baseline_ms * speedup, change.candidate_ms * speedup);
            }
        }
    }
}

pub(crate) fn history(history: &mut JudgedHistory, summary: &Summary) {
    if history.format_version >= ASSESSED {
        return;
    }
    // Only runs at the same speed as this one were taken into its history.
    let speedup = speedup_of(&history.plan.case, summary);
    for (metric, value) in history.history.runs.iter_mut().flat_map(|run| &mut run.values) {
        *value = to_model_time(metric, *value, speedup);
    }
    if let Some((_, reference)) = &mut history.history.reference_run {
        result(reference);
    }
    history.format_version = FORMAT_VERSION;
}

/// Takes `timeslices.json` or `engine-metrics.json` of a case of format 1.
pub(crate) fn time_series(file: &mut Value, speedup: f64) {
    if let Some(items) = file.as_array_mut() {
        items.iter_mut().for_each(|item| time_series(item, speedup));
    }
    for (key, value) in file.as_object_mut().into_iter().flatten() {
        match key.as_str() {
            "slice_duration_s" | "start_s" | "end_s" | "time_s" => change_number(value, |time| time * speedup),
            "request_throughput" | "output_throughput" | "goodput" | "goodput_from_schedule" => {
                change_number(value, |rate| rate / speedup);
            }
            "ttft_ms" | "tpot_ms" | "itl_ms" | "e2el_ms" => {
                let statistics = value.as_object_mut().into_iter().flatten().filter(|(key, _)| *key != "count");
                statistics.for_each(|(_, ms)| change_number(ms, |ms| ms * speedup));
            }
            _ => time_series(value, speedup),
        }
    }
}

fn change_number(value: &mut Value, convert: impl Fn(f64) -> f64) {
    if let Some(number) = value.as_f64() {
        *value = convert(number).into();
    }
}

fn speedup_of(case: &str, summary: &Summary) -> f64 {
    Simulation::speedup_of(summary.result(&RunKey::nth(case, 1)).and_then(|result| result.simulation))
}

fn to_model_time(key: &str, value: f64, speedup: f64) -> f64 {
    Metric::of_key(key).map_or(value, |metric| metric.unit().to_model_time(value, speedup))
}
