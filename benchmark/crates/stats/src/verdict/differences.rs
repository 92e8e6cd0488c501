//! What differed between two arms, and whether that bars comparing them.

use std::collections::{BTreeMap, BTreeSet};

use brixbench_model::{CaseResult, Difference, Metric, display};
use serde_json::Value;

/// A difference in an aspect that begins with one of these must be announced.
const GUARDED: [&str; 3] = ["workload", "hardware", "lengths"];
/// How far the arms' tokens per request may differ.
const LENGTH_TOLERANCE: f64 = 0.05;
/// The options that a bare result file shows, by key and flag.
const RESULT_OPTIONS: [(&str, &str); 7] = [
    ("num_prompts", "num-prompts"),
    ("request_rate", "request-rate"),
    ("burstiness", "burstiness"),
    ("max_concurrency", "max-concurrency"),
    ("ramp_up_strategy", "ramp-up-strategy"),
    ("ramp_up_start_rps", "ramp-up-start-rps"),
    ("ramp_up_end_rps", "ramp-up-end-rps"),
];
/// Options that only time the requests, and so are no reason for other lengths.
const TIMING: [&str; 3] = ["workload.request-rate", "workload.max-concurrency", "workload.burstiness"];

type Facts = BTreeMap<String, String>;

pub(super) fn between(baseline: &[CaseResult], candidate: &[CaseResult], announced: &[String]) -> Vec<Difference> {
    let mut found = BTreeMap::new();
    for (old, new) in baseline.iter().zip(candidate) {
        let (old_facts, new_facts) = (facts(old, new), facts(new, old));
        for aspect in old_facts.keys().chain(new_facts.keys()) {
            let [old, new] = [&old_facts, &new_facts].map(|facts| facts.get(aspect).map_or("none", String::as_str));
            if old != new {
                found.entry(aspect.clone()).or_insert_with(|| (old.to_owned(), new.to_owned()));
            }
        }
    }
    let other_prompts = found.keys().any(|aspect| is_within(aspect, "workload") && !TIMING.contains(&aspect.as_str()));
    for (aspect, key) in [("lengths.input", Metric::TotalInputTokens), ("lengths.output", Metric::TotalOutputTokens)] {
        if let (Some(old), Some(new)) = (tokens_per_request(baseline, key), tokens_per_request(candidate, key))
            && (new - old).abs() > LENGTH_TOLERANCE * old
        {
            let show = |tokens| display::quantity(tokens, "tokens");
            found.insert(aspect.into(), (show(old), show(new)));
        }
    }

    let invalidates = |aspect: &str| {
        GUARDED.iter().any(|group| is_within(aspect, group))
            && !announced.iter().any(|name| is_within(aspect, name) || aspect.strip_prefix("workload.") == Some(name))
            && !(other_prompts && is_within(aspect, "lengths"))
    };
    let difference = |(aspect, (baseline, candidate)): (String, _)| Difference {
        invalidates: invalidates(&aspect),
        aspect,
        baseline,
        candidate,
    };
    found.into_iter().map(difference).collect()
}

fn is_within(aspect: &str, group: &str) -> bool {
    aspect.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn tokens_per_request(runs: &[CaseResult], key: Metric) -> Option<f64> {
    let total = |key| runs.iter().map(|run| run.metric(key)).sum::<Option<f64>>();
    Some(total(key)? / total(Metric::Completed).filter(|completed| *completed > 0.0)?)
}

/// What is known of `run`, as far as the same is known of `other`.
fn facts(run: &CaseResult, other: &CaseResult) -> Facts {
    let mut facts = Facts::new();
    let both = |known: &dyn Fn(&CaseResult) -> bool| known(run) && known(other);
    let provenance = &run.provenance;
    let mut add = |aspect: &str, value: Option<String>| facts.extend(value.map(|value| (aspect.to_owned(), value)));

    if both(&|run| !run.provenance.workload.is_empty()) {
        for (flag, value) in &provenance.workload {
            add(&format!("workload.{flag}"), show(value));
        }
        if provenance.workload == other.provenance.workload {
            add("workload.hash", Some(provenance.workload_hash.clone()));
        }
    } else {
        for (key, flag) in RESULT_OPTIONS {
            // Older clients lack some keys, but a ramp's are absent only where there was none.
            if both(&|run| run.metrics.contains_key(key)) || key.starts_with("ramp_up") {
                add(&format!("workload.{flag}"), run.metrics.get(key).and_then(show));
            }
        }
    }
    if both(&|run| run.metrics.get("model_id").is_some_and(Value::is_string)) {
        add("workload.model", show(&run.metrics["model_id"]));
    }
    if both(&|run| !run.provenance.pods.is_empty()) {
        let pods = &provenance.pods;
        add("hardware.gpus", Some(pods.iter().map(|pod| u64::from(pod.gpus)).sum::<u64>().to_string()));
        add("hardware.gpu-type", list(pods.iter().filter(|pod| pod.gpus > 0).filter_map(|pod| pod.gpu_type.clone())));
        add("images", list(pods.iter().flat_map(|pod| pod.images.keys().cloned())));
        add("image-digests", list(pods.iter().flat_map(|pod| pod.images.values().cloned())));
    }
    if both(&|run| !run.provider.is_empty()) {
        add("provider", Some(run.provider.clone()));
        add("client", run.benchmark_kind.clone());
        add("version", run.version.clone());
        add("commit", run.resolved_commit.clone());
        provenance.stack.iter().for_each(|(key, value)| add(&format!("stack.{key}"), Some(value.clone())));
    }
    if let Some(topology) = provenance.topology.as_ref().filter(|_| other.provenance.topology.is_some()) {
        add("routing", topology.routing.clone());
        add("roles", list(topology.roles.iter().map(|role| format!("{} x {}", role.replicas, role.name))));
        add("kv-backend", list(topology.roles.iter().filter_map(|role| role.kv_backend.clone())));
    }
    facts
}

/// `8` and `8.0` read the same.
fn show(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|number| number.to_string()),
        other => Some(other.to_string()),
    }
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.collect::<BTreeSet<_>>().into_iter().collect();
    (!items.is_empty()).then(|| items.join(", "))
}
