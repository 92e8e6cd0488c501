//! Whether the answers were right: the answer probes' metrics, and what they say of a result.

use std::collections::HashMap;

use brixbench_model::{Findings, Invalid, Metric, Metrics, RequestPhase};
use statrs::distribution::{DiscreteCDF, Hypergeometric};

use crate::columns::{CodeWords, Columns, quotient};

/// The chance that a sound server is called broken.
const RISK: f64 = 0.005;
/// Under this on the idle server, the model cannot do the task.
const LEAST_IDLE_ACCURACY: f64 = 0.5;
/// With fewer, even half of the answers may be wrong unnoticed.
const LEAST_PROBES: f64 = 5.0;

/// The metrics are those of one class, or of all. A failed request is the error budget's matter, and no wrong answer.
pub(crate) fn add_metrics(columns: &Columns, class: Option<u8>, metrics: &mut Metrics) {
    // A conversation may well repeat its own word in a later turn.
    let owner = |row: usize| (columns.phase[row], columns.details[row].session());
    let owners: HashMap<_, _> =
        columns.code_words.iter().filter_map(|(row, words)| Some((words.asked?, owner(*row)))).collect();
    let rows = || {
        columns.code_words.iter().filter(|(row, _)| class.is_none() || columns.details[**row].reported_class == class)
    };
    let is_leak = |(row, words): &(&usize, &CodeWords)| {
        let is_foreign =
            |word: &u32| words.asked != Some(*word) && owners.get(word).is_some_and(|it| *it != owner(**row));
        words.heard.iter().any(is_foreign)
    };
    let leaks = rows().filter(is_leak).count();
    if leaks == 0 && rows().all(|(_, words)| words.asked.is_none()) {
        return;
    }
    for (phase, count, accuracy) in [
        (RequestPhase::Measured, Metric::Probes, Metric::ProbeAccuracy),
        (RequestPhase::Warmup, Metric::IdleProbes, Metric::IdleProbeAccuracy),
    ] {
        let answered = rows().filter(|(row, _)| columns.phase[**row] == phase && columns.succeeded[**row]);
        let marks: Vec<_> = answered.filter_map(|(_, words)| Some(words.heard.contains(&words.asked?))).collect();
        metrics.set(count, marks.len());
        metrics.set(accuracy, quotient(marks.iter().filter(|right| **right).count() as f64, marks.len() as f64));
    }
    metrics.set(Metric::ProbeLeaks, leaks);
}

pub(crate) fn judge(metrics: &Metrics, findings: &mut Findings) {
    let number = |metric| metrics.number(metric);
    findings.invalid.extend(number(Metric::ProbeLeaks).filter(|leaks| *leaks > 0.0).map(Invalid::ProbeLeaks));
    let (Some(probes), Some(idle_probes)) = (number(Metric::Probes), number(Metric::IdleProbes)) else { return };
    let idle = number(Metric::IdleProbeAccuracy).unwrap_or(0.0);
    // Probes that were asked for and prove nothing would let wrong answers pass.
    if idle < LEAST_IDLE_ACCURACY && probes + idle_probes > 0.0 {
        findings.invalid.push(Invalid::ProbesUnanswered { idle });
    } else if probes < LEAST_PROBES && idle_probes > 0.0 {
        findings.invalid.push(Invalid::FewProbes(probes));
    }
    if let Some(accuracy) = number(Metric::ProbeAccuracy)
        && chance_of_so_few((probes, accuracy), (idle_probes, idle)).is_some_and(|chance| chance < RISK)
    {
        findings.invalid.push(Invalid::ProbesFail { probes, accuracy, idle });
    }
}

/// Fisher's exact test, one-sided. Each side is a count and the share of it that was right.
fn chance_of_so_few(loaded: (f64, f64), idle: (f64, f64)) -> Option<f64> {
    // Counting the wrong ones among the few idle probes keeps the sum short.
    let wrong = |(count, accuracy): (f64, f64)| (count * (1.0 - accuracy)).round();
    let all = Hypergeometric::new((loaded.0 + idle.0) as u64, (wrong(loaded) + wrong(idle)) as u64, idle.0 as u64);
    Some(all.ok()?.cdf(wrong(idle) as u64))
}
