//! Results of SGLang's `bench_serving`. It began as a copy of vLLM's client, and its TTFT, TPOT and ITL mean the same.

use anyhow::Result;
use brixbench_model::{JsonObject, Latency, Metric, Metrics};
use serde::Deserialize;
use serde_json::Value;

use super::load::Load;
use super::reading::{Keys, Reading, measured_keys};
use crate::vllm;

const E2EL_SUFFIX: &str = "_e2e_latency_ms";

pub(super) fn wrote(keys: &Keys) -> bool {
    keys.contains_key("completed")
        && keys.keys().any(|key| key.ends_with(E2EL_SUFFIX) || key == "total_output_tokens_retokenized")
}

pub(super) fn read(json: &str) -> Result<Reading> {
    let keys: Keys = serde_json::from_str(json)?;
    let mut summary = vllm::summary(json)?;
    // It holds all the server's flags, its API key among them.
    let server = summary.remove("server_info").unwrap_or_default();
    let slo_ms = summary.remove("goodput_slos_ms");
    summary.retain(|_, value| !value.is_array());
    let names = measured_keys(&summary);
    let mut metrics =
        Metrics::from(JsonObject::from_iter(summary.into_iter().map(|(key, value)| (our_name(key), value))));

    // A router in front of prefill and decode workers reports each worker's flags.
    let flags = if server["decode"].is_array() { &server["decode"][0] } else { &server };
    if let Some(model) = ["served_model_name", "model_path"].iter().find_map(|key| flags[key].as_str()) {
        metrics.settings.insert("model_id".into(), model.into());
    }
    // Of conversations it counts no input.
    if metrics.number(Metric::TotalInputTokens) == Some(0.0) {
        metrics.set(Metric::TotalInputTokens, Value::Null);
        metrics.set(Metric::TotalTokenThroughput, Value::Null);
    }

    let count = |metric| metrics.number(metric).unwrap_or_default() as u64;
    let attempts = count(Metric::Completed) + count(Metric::Failed);
    metrics.settings.entry("num_prompts").or_insert(attempts.into());
    let mut caveats = Vec::new();
    if !["errors", "failed", "num_prompts"].iter().any(|key| keys.contains_key(*key)) {
        metrics.set(Metric::Failed, Value::Null);
        caveats.push(
            "SGLang records failed requests only with --output-details, so they are unknown, and num-prompts counts \
             those that succeeded"
                .into(),
        );
    }

    let load = load(&metrics);
    let slo_ms = slo_ms.and_then(|limits| Deserialize::deserialize(limits).ok()).unwrap_or_default();
    Ok(Reading { slo_ms, caveats, ..Reading::new("sglang", metrics, load, names) })
}

fn our_name(key: String) -> String {
    match key.strip_suffix(E2EL_SUFFIX) {
        Some(statistic) => format!("{statistic}_{}_ms", Latency::E2el.name()),
        None if key == "total_throughput" => Metric::TotalTokenThroughput.to_string(),
        None => key,
    }
}

fn load(metrics: &Metrics) -> Load {
    let mut load = Load::of_file(metrics);
    // Older releases write the lengths of every dataset, whichever was used.
    let prefix = match metrics.settings.get("dataset_name").and_then(Value::as_str) {
        Some("generated-shared-prefix") => "gsp_",
        Some("random" | "random-ids" | "image" | "mmmu") | None => "random_",
        Some(_) => "sharegpt_",
    };
    for (key, value) in metrics.settings.iter().filter(|(key, _)| key.starts_with(prefix) || *key == "dataset_name") {
        load.set(&key.replace('_', "-"), value);
    }
    load
}
