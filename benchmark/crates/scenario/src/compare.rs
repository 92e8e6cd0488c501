//! One entry of `Compare`.

use anyhow::Result;
use brixbench_model::{Plan, default_compared};

use crate::format::CompareKeys;
use crate::gates::{self, GateKeys};
use crate::plan::Case;
use crate::yaml::Spot;

const MAX_REPEAT: u32 = 100;

/// Arms that are whole matrices give one comparison for each point.
pub fn read(keys: &CompareKeys, spot: &Spot, cases: &[Case]) -> Result<Vec<Plan>> {
    let repeat = keys.repeat.unwrap_or(1);
    let max_repeat = keys.max_repeat.unwrap_or(repeat);
    if !(1..=MAX_REPEAT).contains(&repeat) {
        return Err(spot.key("repeat").error(format!("expected 1 to {MAX_REPEAT}")));
    }
    if !(repeat..=MAX_REPEAT).contains(&max_repeat) || (repeat == 1 && max_repeat > 1) {
        let expected = format!("expected `repeat` to {MAX_REPEAT}, with a `repeat` of 2 or more");
        return Err(spot.key("maxRepeat").error(expected));
    }
    if keys.candidates.is_empty() {
        return Err(spot.key("candidates").error("name at least one case"));
    }
    let differ = gates::differences(&keys.differ, spot, &[])?;
    let gates = GateKeys { metrics: &keys.metrics, threshold: keys.threshold, thresholds: &keys.thresholds };

    let is_matrix = |case: &&Case| case.sweep.as_ref().is_some_and(|sweep| sweep.case == keys.baseline);
    let mut suffixes: Vec<_> = cases.iter().filter(is_matrix).map(|case| &case.name[keys.baseline.len()..]).collect();
    if suffixes.is_empty() {
        suffixes.push("");
    }
    let comparison_at = |suffix: &str| {
        let baseline = arm(&spot.key("baseline"), format!("{}{suffix}", keys.baseline), cases)?;
        let mut candidates = Vec::new();
        for (name, spot) in keys.candidates.iter().zip(spot.key("candidates").items()) {
            let candidate = arm(&spot, format!("{name}{suffix}"), cases)?;
            if candidate == baseline || candidates.contains(&candidate) {
                return Err(spot.error(format!("`{candidate}` is already an arm of this comparison")));
            }
            candidates.push(candidate);
        }
        let arms = || cases.iter().filter(|case| case.name == baseline || candidates.contains(&case.name));
        let mut classes = arms().next().map(|arm| arm.workload.class_names()).unwrap_or_default();
        classes.retain(|class| arms().all(|arm| arm.workload.class_names().contains(class)));
        Ok(Plan {
            name: keys.name.as_ref().map_or_else(|| format!("compare-{baseline}"), |name| format!("{name}{suffix}")),
            baseline,
            candidates,
            thresholds: gates.read(spot, &classes, default_compared(&classes))?,
            repeat,
            max_repeat,
            allow_inconclusive: keys.allow_inconclusive,
            differ: differ.clone(),
            // Known once every comparison is read.
            family: 0,
            noise: Vec::new(),
        })
    };
    suffixes.into_iter().map(comparison_at).collect()
}

fn arm(spot: &Spot, name: String, cases: &[Case]) -> Result<String> {
    match cases.iter().find(|case| case.name == name) {
        Some(Case { capacity: Some(_), .. }) => {
            Err(spot.error("a capacity search cannot be an arm, since its load varies"))
        }
        Some(_) => Ok(name),
        None => Err(gates::unknown_case(spot, &name, cases)),
    }
}
