//! What is judged where the user names no metric.

use anyhow::Result;
use brixbench_model::CaseResult;

use super::Gate;

/// A search is judged by the load that it found, and a load with classes by each class that all the runs have.
pub fn default_gates(runs: &[&CaseResult], threshold_pct: f64) -> Result<Vec<Gate>> {
    if let Some(found) = runs.iter().find_map(|run| run.metrics.searched()) {
        return Ok(vec![Gate::new(&found.to_string(), threshold_pct, None)?]);
    }
    let classes: Vec<_> = runs.iter().map(|run| &run.metrics.classes).collect();
    let mut shared: Vec<_> = classes.iter().take(1).copied().flatten().map(|(name, _)| name.as_str()).collect();
    shared.retain(|class| classes.iter().all(|of_run| of_run.iter().any(|(name, _)| name == class)));
    Gate::defaults(threshold_pct, &shared)
}

/// Drops the gates that no run has a value for, and gives a note on each.
pub fn drop_absent(gates: &mut Vec<Gate>, runs: &[&CaseResult]) -> Vec<String> {
    let absent = gates.extract_if(.., |gate| runs.iter().all(|run| run.metrics.named(&gate.metric).is_none()));
    absent.map(|gate| format!("no result holds {}, so it was not compared", gate.metric)).collect()
}
