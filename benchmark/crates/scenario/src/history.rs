//! One entry of `History`.

use anyhow::Result;
use brixbench_model::{DEFAULT_HISTORY, HistoryPlan, LEAST_HISTORY};

use crate::format::HistoryKeys;
use crate::gates::{self, GateKeys};
use crate::locate;
use crate::plan::Case;
use crate::yaml::Spot;

/// A test for each of its cases. The name of a matrix stands for all its points.
pub fn read(keys: &HistoryKeys, spot: &Spot, cases: &[Case]) -> Result<Vec<HistoryPlan>> {
    let runs = keys.runs.map_or(DEFAULT_HISTORY, |runs| runs as usize);
    if runs < LEAST_HISTORY {
        let expected = format!("expected {LEAST_HISTORY} or more, since fewer do not show the noise");
        return Err(spot.key("runs").error(expected));
    }
    let is_called =
        |case: &Case, name: &String| case.name == *name || case.sweep.as_ref().is_some_and(|it| it.case == *name);
    for (name, spot) in keys.cases.iter().zip(spot.key("cases").items()) {
        if !cases.iter().any(|case| is_called(case, name)) {
            return Err(gates::unknown_case(&spot, name, cases));
        }
    }
    let from = keys.from.as_deref().map(|typed| place(&spot.key("from"), typed.trim())).transpose()?;
    let differ = gates::differences(&keys.differ, spot, &["target", "scenario", "branch"])?;
    let gates = GateKeys { metrics: &keys.metrics, threshold: keys.threshold, thresholds: &keys.thresholds };
    let plan = |case: &Case| {
        Ok(HistoryPlan {
            name: format!("history-{}", case.name),
            case: case.name.clone(),
            from: from.clone(),
            runs,
            thresholds: gates.read(spot, &[case])?,
            accept: keys.accept.as_ref().map(|name| name.trim().into()),
            allow_inconclusive: keys.allow_inconclusive,
            differ: differ.clone(),
            // Known once every entry is read.
            family: 0,
        })
    };
    let is_wanted = |case: &&Case| keys.cases.is_empty() || keys.cases.iter().any(|name| is_called(case, name));
    cases.iter().filter(is_wanted).map(plan).collect()
}

/// A folder need not exist before the first run.
fn place(spot: &Spot, typed: &str) -> Result<String> {
    match typed.split_once("://") {
        Some(("s3" | "tos", _)) => Ok(typed.into()),
        Some(_) => Err(spot.expected("a folder, or a store such as s3://BUCKET/PREFIX")),
        None => Ok(locate::path(spot, typed).to_string_lossy().into()),
    }
}
