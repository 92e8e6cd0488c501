//! The keys that `Compare` and `History` share: which metrics are judged, how strictly, and what may differ.

use std::collections::BTreeMap;

use anyhow::Result;
use brixbench_model::text::suggestion;
use brixbench_model::{
    DEFAULT_THRESHOLD_PCT, Direction, Metric, Threshold, default_thresholds, drill_thresholds, split_class,
};

use crate::expect::known_metric;
use crate::plan::Case;
use crate::workload::{ANY_CLASS, flag_name, known_flags};
use crate::yaml::Spot;

pub struct GateKeys<'a> {
    pub metrics: &'a [String],
    pub threshold: Option<f64>,
    pub thresholds: &'a BTreeMap<String, f64>,
}

impl GateKeys<'_> {
    /// The default metrics follow from the kind of the `arms`. A search is judged by the metric that it finds.
    pub fn read(&self, spot: &Spot, arms: &[&Case]) -> Result<Vec<Threshold>> {
        let mut classes = arms.first().map(|arm| arm.workload.reported_classes()).unwrap_or_default();
        classes.retain(|class| arms.iter().all(|arm| arm.workload.reported_classes().contains(class)));
        let searched = arms.iter().find_map(|arm| arm.capacity).map(|search| search.over.metric());
        let defaults =
            if arms.iter().all(|arm| !arm.events.is_empty()) { drill_thresholds } else { default_thresholds };
        let percent = |spot: Spot, value: f64| {
            if value > 0.0 { Ok(value) } else { Err(spot.error("expected a percentage over 0")) }
        };
        let judged = |spot: &Spot, name: &str| {
            let name = known_metric(spot, name, &classes)?;
            match direction(&name) {
                Some(_) => Ok(name),
                None => Err(spot.error(format!("`{name}` is neither better when higher nor when lower"))),
            }
        };
        let common = percent(spot.key("threshold"), self.threshold.unwrap_or(DEFAULT_THRESHOLD_PCT))?;
        let named = |metric: String, percent: f64| Threshold { metric, percent, is_default: false };
        let mut thresholds = match searched {
            _ if !self.metrics.is_empty() => Vec::new(),
            Some(metric) => vec![named(metric.to_string(), common)],
            None => defaults(if classes == [ANY_CLASS] { &[] } else { &classes }, common),
        };
        let mut set = |metric: String, percent: f64| match thresholds.iter_mut().find(|known| known.metric == metric) {
            Some(known) => *known = named(metric, percent),
            None => thresholds.push(named(metric, percent)),
        };
        for (name, spot) in self.metrics.iter().zip(spot.key("metrics").items()) {
            set(judged(&spot, name)?, common);
        }
        for (name, &value) in self.thresholds {
            let spot = spot.key("thresholds").key(name);
            set(judged(&spot, name)?, percent(spot, value)?);
        }
        let cannot_fail = |it: &&Threshold| {
            // The default threshold of a share applies to the requests that went wrong.
            let is_of_misses = it.is_default && Metric::of_key(&it.metric).is_ok_and(Metric::is_share_of_requests);
            it.percent >= 100.0 && direction(&it.metric) == Some(Direction::HigherIsBetter) && !is_of_misses
        };
        if let Some(Threshold { metric, percent, .. }) = thresholds.iter().find(cannot_fail) {
            return Err(spot.error(format!("{metric} cannot fall by {percent}%; give it a threshold under 100")));
        }
        Ok(thresholds)
    }
}

fn direction(name: &str) -> Option<Direction> {
    Metric::of_key(name).ok()?.row().direction
}

/// `further` are aspects that only this kind of verdict knows.
pub fn differences(differ: &[String], spot: &Spot, further: &[&str]) -> Result<Vec<String>> {
    let known: Vec<_> = ["workload", "hardware", "lengths", "client", "classes", "events"]
        .into_iter()
        .chain(further.iter().copied())
        .chain(known_flags().map(|flag| -> &str { flag }))
        .collect();
    let difference = |(typed, spot): (&String, Spot)| match flag_name(typed) {
        name if known.contains(&split_class(&name).1) => Ok(name),
        name if name.strip_prefix("classes.").is_some_and(|class| !class.contains('.')) => Ok(name),
        _ => Err(spot.error(format!(
            "expected workload, hardware, lengths, client or a load option{}",
            suggestion(typed, &known)
        ))),
    };
    differ.iter().zip(spot.key("differ").items()).map(difference).collect()
}

pub fn unknown_case(spot: &Spot, name: &str, cases: &[Case]) -> anyhow::Error {
    let names: Vec<_> = cases.iter().map(|case| case.name.as_str()).collect();
    spot.error(format!("there is no case `{name}`{}", suggestion(name, &names)))
}
