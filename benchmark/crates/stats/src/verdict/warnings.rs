//! What the runs behind a verdict warned of.

use brixbench_model::{CaseResult, Warning, display};

use super::{Arm, differences};
use crate::validity::findings_of;

/// Repeats warn of the same with other numbers, so each warning is given once, in the words of its first run.
pub(super) fn of_arm(arm: &Arm) -> Vec<String> {
    let mut found = Vec::<(Warning, Vec<&CaseResult>)>::new();
    for run in &arm.runs {
        let remarks = run.remarks.iter().cloned().map(Warning::Recorded);
        for warning in remarks.chain(findings_of(run).warnings.iter().cloned()) {
            let is_repeated = |(known, runs): &&mut (Warning, Vec<&CaseResult>)| {
                known.is_like(&warning) && !runs.iter().any(|earlier| std::ptr::eq(*earlier, run))
            };
            match found.iter_mut().find(is_repeated) {
                Some((_, runs)) => runs.push(run),
                None => found.push((warning, vec![run])),
            }
        }
    }
    let say = |(warning, runs): (Warning, Vec<&CaseResult>)| match runs.len() - 1 {
        0 => format!("{}: {warning}", runs[0].testcase),
        others => format!("{} and {}: {warning}", runs[0].testcase, display::count(others, "other run")),
    };
    let changed = differences::within(&arm.runs, &[]).filter(|(run, _)| !run.testcase.is_repeat());
    found.into_iter().map(say).chain(changed.map(|(_, change)| change).take(1)).collect()
}
