//! Results of `vllm bench serve` and `vllm bench sweep`, and ours, which have the same layout.

use anyhow::Result;
use brixbench_model::{Latency, LoadOptions, Metric, Metrics, Statistic};

use super::load::Load;
use super::reading::{Keys, RUN_NUMBER, Reading, measured_keys};
use crate::vllm;

pub(super) fn wrote(keys: &Keys) -> bool {
    keys.contains_key("completed")
}

pub(super) fn read(json: &str) -> Result<Reading> {
    let summary = vllm::summary(json)?;
    let (mut metrics, _) = vllm::metrics_of(summary.clone());
    add_medians(&mut metrics);
    let mut load = Load::of_file(&metrics);

    let mut entries = summary.iter();
    let names = measured_keys(entries.by_ref().take_while(|(key, _)| *key != RUN_NUMBER));
    let client_flags = serde_json::to_value(LoadOptions::default())?;
    // A file whose keys were sorted has metrics after the run's number too.
    for (key, value) in entries.filter(|(key, _)| Metric::named(key).is_none()) {
        let flag = key.trim_start_matches(['_', '-']).replace('_', "-");
        load.label(&flag, value);
        if client_flags.get(&flag).is_some() && !["host", "port", "base-url", "label"].contains(&flag.as_str()) {
            load.set(&flag, value);
        }
    }

    // `analyze` adds keys of ours to vLLM's results too, but only our client knows how late it was.
    let is_ours = metrics.has(Latency::ClientLag.p99());
    Ok(Reading::new(if is_ours { "native" } else { "vllm-bench" }, metrics, load, names))
}

/// A 50th percentile is the median.
fn add_medians(metrics: &mut Metrics) {
    for latency in Latency::all() {
        let p50 = Metric::Latency(Statistic::Percentile(50.0), latency);
        if metrics.has(p50) && !metrics.has(latency.median()) {
            metrics.set(latency.median(), metrics.number(p50));
        }
    }
}
