//! Reads what earlier releases stored, where that takes a scenario or a new analysis.
//!
//! Whatever needs only the stored run is in [`brixbench_store::migrate`].

use std::path::Path;

use anyhow::Result;
use brixbench_model::{CaseResult, STEP, Summary, Verdict};
use brixbench_scenario::{Case, yaml};
use brixbench_store::{RunFolder, files};

use crate::inputs;

/// Computes a stored case's fingerprint from the run's copies of its files.
///
/// The first runs of format 1 need this to be resumed, since they hashed paths and their own reading of the files.
pub fn fingerprint_of_copies(case: &Case, stored: &CaseResult, run_dir: &Path) -> Result<String> {
    let scenario = yaml::File::read(&run_dir.join(files::INPUTS).join(inputs::SCENARIO))?;
    let name = case.sweep.as_ref().map_or(&case.name, |sweep| &sweep.case);
    let mut entries = scenario.only_document()?.key("Tests").items().into_iter();
    let entry = entries.find(|entry| entry.key("name").text().is_ok_and(|text| text == name));
    // A search has its copies in the folder of each step.
    let key = if case.capacity.is_some() { format!("{}{STEP}1", case.name) } else { stored.testcase.to_string() };
    let folder = run_dir.join(files::slug(key)).join(files::INPUTS);
    let copies = inputs::of_case(case).into_iter().map(|(name, _)| folder.join(name));
    inputs::hash(case, &entry.map(|entry| entry.to_json()).unwrap_or_default(), copies, &stored.provenance.workload)
}

/// Gives the stored verdicts whose metrics are unchanged in `summary`, and warns of each other one.
///
/// The first runs of format 1 need this, since they stored no plans by which they could be judged again.
pub fn verdicts_without_plans(run: &RunFolder, summary: &Summary, warn: impl Fn(String)) -> Result<Vec<Verdict>> {
    let mut verdicts = run.verdicts()?;
    let is_outdated = |verdict: &mut Verdict| {
        let is_arm = |result: &CaseResult| [&verdict.baseline, &verdict.candidate].contains(&&result.testcase.case);
        let is_changed = |then: &CaseResult| {
            let Some(now) = summary.result(&then.testcase).filter(|now| now.status == then.status) else { return true };
            let values =
                verdict.metrics.iter().map(|gate| [then, now].map(|result| result.metrics.named(&gate.metric)));
            // A value that was migrated differs by rounding from the one that is computed now.
            values.map(|[then, now]| then.zip(now)).any(|both| both.is_none_or(|(a, b)| (a - b).abs() > 1e-9 * a.abs()))
        };
        run.summary.results.iter().any(|then| is_arm(then) && is_changed(then))
    };
    for Verdict { name, candidate, .. } in verdicts.extract_if(.., is_outdated) {
        warn(format!("warning: {name} has no verdict on {candidate}: its metrics changed, and the run stores no plan"));
    }
    Ok(verdicts)
}
