//! One entry of `Compare`.

use anyhow::Result;
use brixbench_model::{DEFAULT_MAX_PAIRS, MAX_PAIRS, NOISE_PCT, Plan};

use crate::format::CompareKeys;
use crate::gates::{self, GateKeys};
use crate::plan::Case;
use crate::yaml::Spot;

/// Arms that are whole matrices give one comparison for each point.
pub fn read(keys: &CompareKeys, spot: &Spot, cases: &[Case]) -> Result<Vec<Plan>> {
    let repeat = keys.repeat.unwrap_or(1);
    let max_repeat = keys.max_repeat.or(keys.repeat).unwrap_or(DEFAULT_MAX_PAIRS);
    for (key, count) in [("repeat", repeat), ("loads", keys.loads.unwrap_or(1))] {
        if !(1..=MAX_PAIRS).contains(&count) {
            return Err(spot.key(key).error(format!("expected 1 to {MAX_PAIRS}")));
        }
    }
    if !(repeat..=MAX_PAIRS).contains(&max_repeat) {
        return Err(spot.key("maxRepeat").error(format!("expected {repeat} to {MAX_PAIRS}")));
    }
    if keys.noise.is_some_and(|percent| !NOISE_PCT.contains(&percent)) {
        return Err(spot.key("noise").expected("a percentage from 0 to 100"));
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
        let is_interleaved = keys.share_engines || arms().all(|arm| !arm.serving.starts_engines());
        let drill = arms().find(|arm| !arm.events.is_empty());
        if let Some(Case { name, .. }) = drill.filter(|_| keys.share_engines || keys.loads > Some(1)) {
            let key = if keys.share_engines { "shareEngines" } else { "loads" };
            return Err(spot
                .key(key)
                .error(format!("the events of `{name}` change its engines, so each load needs new ones")));
        }
        let repeats_prompts = arms().find(|arm| arm.workload.repeats_its_prompts(arm.workload.kind));
        let loads = match (keys.loads, repeats_prompts) {
            (Some(2..), Some(Case { name, .. })) => {
                return Err(spot.key("loads").error(format!(
                    "`{name}` needs `kind: native` for this, since `vllm bench serve` would meet its own prompts in the \
                     engines' caches"
                )));
            }
            (None, None) if drill.is_none() && keys.repeat.is_none() && keys.noise.is_none() => None,
            (loads, _) => loads.or(Some(1)),
        };
        let thresholds = gates.read(spot, &Vec::from_iter(arms()))?;
        Ok(Plan {
            name: keys.name.as_ref().map_or_else(|| format!("compare-{baseline}"), |name| format!("{name}{suffix}")),
            baseline,
            candidates,
            thresholds,
            repeat,
            max_repeat,
            loads,
            is_interleaved,
            allow_inconclusive: keys.allow_inconclusive,
            differ: differ.clone(),
            // Known once every comparison is read.
            family: 0,
            noise: Vec::new(),
            stated_noise_pct: keys.noise,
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
