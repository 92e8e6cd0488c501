//! A default metric that no result holds is left out of a verdict. That must not befall one that we failed to read.

use brixbench_model::{Latency, Metric, Metrics};

/// The words by which tools call the latencies that are compared by default.
const WORDS: [(Latency, &[&str]); 3] = [
    (Latency::Ttft, &["ttft", "first_token"]),
    (Latency::Tpot, &["tpot", "per_output_token", "inter_token"]),
    (Latency::E2el, &["e2el", "e2e", "end_to_end", "request_latency"]),
];

/// Why a median is missing from `metrics`, if one of the file's own `names` seems to hold that latency.
pub(super) fn latency(metrics: &Metrics, names: &[String]) -> Option<String> {
    WORDS.into_iter().find_map(|(latency, words)| {
        let median = latency.median();
        // A latency that is present without a value was read, and had no samples.
        if metrics.has(median) {
            return None;
        }
        if metrics.settings.contains_key(&median.to_string()) {
            return Some(format!("`{median}` is not a number"));
        }
        let name = names.iter().find(|name| is_unknown_name_for(name, words))?;
        Some(format!("it holds `{name}`, but nothing that is known to be {median}"))
    })
}

fn is_unknown_name_for(name: &str, words: &[&str]) -> bool {
    if matches!(Metric::named(name), Some(Metric::Latency(..))) {
        return false;
    }
    let name = format!("_{}_", name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "_"));
    // vLLM's probes are requests of their own, beside the load.
    !name.starts_with("_probe_") && words.iter().any(|word| name.contains(&format!("_{word}_")))
}
