//! What is judged where the user names no metric.

use anyhow::Result;
use brixbench_model::{CaseResult, default_compared};

use super::Gate;

/// Gives the `named` gates, or else the default ones that the runs have values for, with a note on each that they lack.
pub(crate) fn choose_gates(
    named: &[Gate],
    runs: &[CaseResult],
    threshold_pct: f64,
) -> Result<(Vec<Gate>, Vec<String>)> {
    if !named.is_empty() {
        return Ok((named.to_vec(), Vec::new()));
    }
    let runs: Vec<_> = runs.iter().collect();
    let mut gates = default_gates(&runs, threshold_pct)?;
    let notes = drop_absent(&mut gates, &runs);
    Ok((gates, notes))
}

/// A search is judged by the load that it found, and a load with classes by each class that all the runs have.
pub fn default_gates(runs: &[&CaseResult], threshold_pct: f64) -> Result<Vec<Gate>> {
    if let Some(found) = runs.iter().find_map(|run| run.metrics.searched()) {
        return Ok(vec![Gate::new(&found.to_string(), threshold_pct, None)?]);
    }
    let classes: Vec<_> = runs.iter().map(|run| &run.metrics.classes).collect();
    let mut shared: Vec<_> = classes.iter().take(1).copied().flatten().map(|(name, _)| name.as_str()).collect();
    shared.retain(|class| classes.iter().all(|of_run| of_run.iter().any(|(name, _)| name == class)));
    default_compared(&shared).iter().map(|metric| Gate::new(metric, threshold_pct, None)).collect()
}

/// Drops the gates that no run has a value for, and gives a note on each.
pub(super) fn drop_absent(gates: &mut Vec<Gate>, runs: &[&CaseResult]) -> Vec<String> {
    let absent = gates.extract_if(.., |gate| runs.iter().all(|run| run.metrics.named(&gate.metric).is_none()));
    absent.map(|gate| format!("no result holds {}, so it was not compared", gate.metric)).collect()
}
