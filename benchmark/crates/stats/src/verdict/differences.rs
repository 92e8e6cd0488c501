//! What differed between two arms, and whether that bars comparing them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use brixbench_model::{CaseResult, Difference, Metric, OPTIONS, Property, display, properties_of, split_class};
use serde_json::Value;

/// A difference in an aspect that begins with one of these must be announced.
const GUARDED: [&str; 4] = ["workload", "hardware", "lengths", "client"];
/// What makes the runs of one arm samples of one thing.
const IDENTITY: [&str; 7] =
    ["file", "version", "commit", "image-digests", "engine.manifest", "hardware", "workload.tokenizer"];
/// How far the arms' tokens per request may differ.
const LENGTH_TOLERANCE: f64 = 0.05;

pub(super) const NONE: &str = "none";

/// The options that a result file shows, each by its key there and its flag.
static IN_RESULT: LazyLock<Vec<(String, &str)>> = LazyLock::new(|| {
    let shown = OPTIONS.iter().filter(|option| option.properties.contains(&Property::InResult));
    shown.map(|option| (option.flag.replace('-', "_"), &*option.flag)).collect()
});

type Facts = BTreeMap<String, String>;

pub(crate) fn between(baseline: &[CaseResult], candidate: &[CaseResult], announced: &[String]) -> Vec<Difference> {
    let mut found = BTreeMap::new();
    for (old, new) in baseline.iter().zip(candidate) {
        for (aspect, values) in of_pair(old, new) {
            found.entry(aspect).or_insert(values);
        }
    }
    // Each class is held to its own lengths, since a faster arm may well complete another mix of them.
    let classes = baseline.first().map(|run| &run.metrics.classes[..]).unwrap_or_default();
    let scopes = classes.iter().map(|(name, _)| format!("classes.{name}.")).chain(classes.is_empty().then(String::new));
    let mut explained = BTreeSet::new();
    for scope in scopes {
        let own_flags = format!("workload.{scope}");
        let changes_prompts = |flag| !properties_of(flag).contains(&Property::SamePrompts);
        let other_prompts = found
            .keys()
            .any(|aspect| aspect == "workload.model" || aspect.strip_prefix(&own_flags).is_some_and(changes_prompts));
        for (side, key) in [("input", Metric::TotalInputTokens), ("output", Metric::TotalOutputTokens)] {
            if let [Some(old), Some(new)] = [baseline, candidate].map(|runs| tokens_per_request(runs, &scope, key))
                && (new - old).abs() > LENGTH_TOLERANCE * old
            {
                let (aspect, show) = (format!("lengths.{scope}{side}"), |tokens| display::quantity(tokens, "tokens"));
                explained.extend(other_prompts.then(|| aspect.clone()));
                found.insert(aspect, (show(old), show(new)));
            }
        }
    }

    let other_model = found.contains_key("workload.model");
    let invalidates = |aspect: &str| {
        let is_expected = announced.iter().any(|name| announces(name, aspect))
            || explained.contains(aspect)
            || (other_model && aspect == "workload.tokenizer");
        GUARDED.iter().any(|group| is_within(aspect, group)) && !is_expected
    };
    let difference = |(aspect, (baseline, candidate)): (String, _)| Difference {
        invalidates: invalidates(&aspect),
        aspect,
        baseline,
        candidate,
    };
    found.into_iter().map(difference).collect()
}

/// Each later run of an arm that did not run what its first did, with the change.
pub(super) fn within<'a>(
    runs: &'a [CaseResult],
    announced: &[String],
) -> impl Iterator<Item = (&'a CaseResult, String)> {
    runs.iter().skip(1).filter_map(|run| {
        let mut changes = of_pair(&runs[0], run).into_iter();
        let (aspect, (old, new)) = changes.find(|(aspect, (old, new))| {
            // The scheduler may put the repeats on unlike nodes, which the user can accept.
            let is_accepted = is_within(aspect, "hardware") && announced.iter().any(|name| announces(name, aspect));
            // What one run failed to record has not changed.
            old != NONE && new != NONE && !is_accepted && IDENTITY.iter().any(|group| is_within(aspect, group))
        })?;
        Some((run, format!("{} differs from {} in {aspect} ({new} against {old})", run.testcase, runs[0].testcase)))
    })
}

fn of_pair(old: &CaseResult, new: &CaseResult) -> BTreeMap<String, (String, String)> {
    let (old, new) = (facts(old, new), facts(new, old));
    let value = |facts: &Facts, aspect: &String| facts.get(aspect).map_or(NONE.into(), String::clone);
    let aspects = old.keys().chain(new.keys()).filter(|aspect| value(&old, aspect) != value(&new, aspect));
    aspects.map(|aspect| (aspect.clone(), (value(&old, aspect), value(&new, aspect)))).collect()
}

/// A flag's name also stands for that flag of any class.
fn announces(name: &str, aspect: &str) -> bool {
    let names_flag = |flag| is_within(flag, name) || split_class(flag).1 == name;
    is_within(aspect, name) || aspect.strip_prefix("workload.").is_some_and(names_flag)
}

fn is_within(aspect: &str, group: &str) -> bool {
    aspect.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn tokens_per_request(runs: &[CaseResult], scope: &str, key: Metric) -> Option<f64> {
    let total = |key: Metric| runs.iter().map(|run| run.metrics.named(&format!("{scope}{key}"))).sum::<Option<f64>>();
    Some(total(key)? / total(Metric::Completed).filter(|completed| *completed > 0.0)?)
}

/// What is known of `run`, as far as the same is known of `other`.
fn facts(run: &CaseResult, other: &CaseResult) -> Facts {
    let mut facts = Facts::new();
    let both = |known: &dyn Fn(&CaseResult) -> bool| known(run) && known(other);
    let provenance = &run.provenance;
    let mut add = |aspect: &str, value: Option<String>| facts.extend(value.map(|value| (aspect.to_owned(), value)));

    if both(&|run| !run.provenance.workload.is_empty()) {
        // Only the native client says which tokenizer it had.
        let is_comparable = |flag: &str| flag != "tokenizer" || other.provenance.workload.contains_key(flag);
        for (flag, value) in provenance.workload.iter().filter(|(flag, _)| is_comparable(flag)) {
            let others_have = |class| other.provenance.workload.keys().any(|flag| split_class(flag).0 == Some(class));
            match split_class(flag).0.filter(|class| !others_have(*class)) {
                Some(class) => add(&format!("workload.classes.{class}"), Some("on".into())),
                None => add(&format!("workload.{flag}"), show(value)),
            }
        }
        if provenance.workload == other.provenance.workload {
            add("workload.hash", Some(provenance.workload_hash.clone()));
        }
    } else {
        for (key, flag) in IN_RESULT.iter() {
            // Older releases of vLLM's client lack some keys, but a ramp's are absent only where there was none.
            if both(&|run| run.metrics.settings.contains_key(key)) || key.starts_with("ramp_up") {
                add(&format!("workload.{flag}"), run.metrics.settings.get(key).and_then(show));
            }
        }
    }
    if both(&|run| run.metrics.settings.get("model_id").is_some_and(Value::is_string)) {
        add("workload.model", show(&run.metrics.settings["model_id"]));
    }
    let is_known_of_other = |aspect: &str| other.provenance.hardware.facts().any(|(known, _)| known == aspect);
    for (aspect, value) in provenance.hardware.facts().filter(|(aspect, _)| is_known_of_other(aspect)) {
        add(aspect, Some(value));
    }
    // What the pods asked for comes before what an exporter saw, which may be only some of their GPUs.
    if both(&|run| !run.provenance.pods.is_empty()) {
        let pods = &provenance.pods;
        add("hardware.gpus", Some(pods.iter().map(|pod| u64::from(pod.gpus)).sum::<u64>().to_string()));
        add("hardware.gpu-type", list(pods.iter().filter(|pod| pod.gpus > 0).filter_map(|pod| pod.gpu_type.clone())));
        add("images", list(pods.iter().flat_map(|pod| pod.images.keys().cloned())));
        add("image-digests", list(pods.iter().flat_map(|pod| pod.images.values().cloned())));
    }
    add("ran-beside", list(provenance.ran_beside.iter().cloned()));
    if both(&|run| run.benchmark_kind.is_some()) {
        add("client", run.benchmark_kind.clone());
    }
    if both(&|run| !run.provenance.setup.is_empty()) {
        provenance.setup.iter().for_each(|(key, value)| add(&format!("engine.{key}"), Some(value.clone())));
    }
    for (file, hash) in provenance.files.iter().filter(|(file, _)| other.provenance.files.contains_key(*file)) {
        add(&format!("file.{file}"), Some(hash.clone()));
    }
    if both(&|run| !run.provider.is_empty()) {
        add("provider", Some(run.provider.clone()));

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
