//! What the runs behind a verdict warned of.

use brixbench_model::{CaseResult, display};

use super::{Arm, DEFAULT_MAX_ERROR_RATE, differences};
use crate::validity;

pub(super) fn of_arms(arms: [&Arm; 2]) -> Vec<String> {
    arms.into_iter().flat_map(of_arm).collect()
}

/// Repeats say the same with other figures, so each warning is given once.
pub(super) fn of_arm(arm: &Arm) -> Vec<String> {
    let without_figures = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    let mut found = Vec::<(&CaseResult, String, usize)>::new();
    for run in &arm.runs {
        for warning in of_run(run) {
            let is_same = |(first, known, _): &&mut (&CaseResult, String, usize)| {
                !std::ptr::eq(*first, run) && without_figures(known) == without_figures(&warning)
            };
            match found.iter_mut().find(is_same) {
                Some((_, _, others)) => *others += 1,
                None => found.push((run, warning, 0)),
            }
        }
    }
    let say = |(run, warning, others): (&CaseResult, String, usize)| match others {
        0 => format!("{}: {warning}", run.testcase),
        _ => format!("{} and {}: {warning}", run.testcase, display::count(others, "other run")),
    };
    let changed = differences::within(&arm.runs).filter(|(run, _)| !run.testcase.is_repeat());
    found.into_iter().map(say).chain(changed.map(|(_, change)| change).take(1)).collect()
}

/// A result file has only those of its figures, and another tool's has not been checked yet.
fn of_run(run: &CaseResult) -> Vec<String> {
    if !run.warnings.is_empty() {
        return run.warnings.clone();
    }
    run.metrics.warnings().unwrap_or_else(|| {
        validity::check(&run.metrics, DEFAULT_MAX_ERROR_RATE).warnings.iter().map(ToString::to_string).collect()
    })
}
