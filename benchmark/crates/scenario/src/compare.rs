//! One entry of `Compare`.

use anyhow::Result;
use brixbench_model::split_class;
use brixbench_model::text::suggestion;
use brixbench_model::{DEFAULT_THRESHOLD_PCT, Direction, Metric, Plan, Threshold, default_compared};

use crate::expect::known_metric;
use crate::format::CompareKeys;
use crate::plan::Case;
use crate::workload::{flag_name, known_flags};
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
        return Err(spot
            .key("maxRepeat")
            .error(format!("expected `repeat` to {MAX_REPEAT}, with a `repeat` of 2 or more")));
    }
    if keys.candidates.is_empty() {
        return Err(spot.key("candidates").error("name at least one case"));
    }
    let differ = differences(keys, spot)?;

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
            thresholds: thresholds(keys, spot, &classes)?,
            repeat,
            max_repeat,
            allow_inconclusive: keys.allow_inconclusive,
            differ: differ.clone(),
            // Known once every comparison is read.
            family: 0,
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
        None => {
            let names: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
            Err(spot.error(format!("there is no case `{name}`{}", suggestion(&name, &names))))
        }
    }
}

/// `classes` are those that every arm has.
fn thresholds(keys: &CompareKeys, spot: &Spot, classes: &[&str]) -> Result<Vec<Threshold>> {
    let percent = |spot: Spot, value: f64| {
        if value > 0.0 { Ok(value) } else { Err(spot.error("expected a percentage over 0")) }
    };
    let judged = |spot: &Spot, name: &str| {
        let name = known_metric(spot, name, classes)?;
        match direction(&name) {
            Some(_) => Ok(name),
            None => Err(spot.error(format!("`{name}` is neither better when higher nor when lower"))),
        }
    };
    let common = percent(spot.key("threshold"), keys.threshold.unwrap_or(DEFAULT_THRESHOLD_PCT))?;
    let mut thresholds = Vec::<(String, f64)>::new();
    let mut set = |name: String, value: f64| match thresholds.iter_mut().find(|(known, _)| *known == name) {
        Some(known) => known.1 = value,
        None => thresholds.push((name, value)),
    };
    if keys.metrics.is_empty() {
        default_compared(classes).into_iter().for_each(|metric| set(metric, common));
    }
    for (name, spot) in keys.metrics.iter().zip(spot.key("metrics").items()) {
        set(judged(&spot, name)?, common);
    }
    for (name, &value) in &keys.thresholds {
        let spot = spot.key("thresholds").key(name);
        set(judged(&spot, name)?, percent(spot, value)?);
    }
    let cannot_fail =
        |(name, percent): &&(String, f64)| *percent >= 100.0 && direction(name) == Some(Direction::HigherIsBetter);
    match thresholds.iter().find(cannot_fail) {
        Some((name, percent)) => {
            Err(spot.error(format!("{name} cannot fall by {percent}%; give it a threshold under 100")))
        }
        None => Ok(thresholds.into_iter().map(|(metric, percent)| Threshold { metric, percent }).collect()),
    }
}

fn direction(name: &str) -> Option<Direction> {
    Metric::of_key(name).ok()?.direction()
}

fn differences(keys: &CompareKeys, spot: &Spot) -> Result<Vec<String>> {
    let known: Vec<_> =
        ["workload", "hardware", "lengths", "client", "classes"].into_iter().chain(known_flags()).collect();
    let difference = |(typed, spot): (&String, Spot)| match flag_name(typed) {
        name if known.contains(&split_class(&name).1) => Ok(name),
        name if name.strip_prefix("classes.").is_some_and(|class| !class.contains('.')) => Ok(name),
        _ => Err(spot.error(format!(
            "expected workload, hardware, lengths, client or a load option{}",
            suggestion(typed, &known)
        ))),
    };
    keys.differ.iter().zip(spot.key("differ").items()).map(difference).collect()
}
