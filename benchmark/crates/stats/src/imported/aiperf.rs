//! AIPerf's `profile_export_aiperf.json`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{Latency, Metric, Metrics, Statistic, Unit};
use serde_json::{Map, Value};

use super::load::{ARRIVALS, CONCURRENCY, DURATION, Load, MODEL, RATE, REQUESTS};
use super::node::Node;
use super::reading::{Keys, Reading, measured_keys};

/// The first releases state none.
/// Its minor versions only add fields.
const SCHEMA_MAJOR: &str = "1.";

/// Its inter-token latency is one mean a request, which is our TPOT. Our ITL is its inter-chunk latency.
const LATENCIES: [(&str, Latency); 5] = [
    ("time_to_first_token", Latency::Ttft),
    ("inter_token_latency", Latency::Tpot),
    ("inter_chunk_latency", Latency::Itl),
    ("request_latency", Latency::E2el),
    ("time_to_first_output_token", Latency::FirstAnswer),
];
const PERCENTILES: [f64; 9] = [1.0, 5.0, 10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0];
/// Its `total_output_tokens` leaves out reasoning, and `total_osl` does not.
const SCALARS: [(&str, Metric); 7] = [
    ("benchmark_duration", Metric::Duration),
    ("total_isl", Metric::TotalInputTokens),
    ("total_osl", Metric::TotalOutputTokens),
    ("request_throughput", Metric::RequestThroughput),
    ("goodput", Metric::RequestGoodput),
    ("output_token_throughput", Metric::OutputThroughput),
    ("total_token_throughput", Metric::TotalTokenThroughput),
];

/// Our names for the keys of a phase, and for those of the older `loadgen`.
const TIMING: [(&str, &str); 10] = [
    ("rate", RATE),
    ("request_rate", RATE),
    ("concurrency", CONCURRENCY),
    ("requests", REQUESTS),
    ("request_count", REQUESTS),
    ("duration", DURATION),
    ("benchmark_duration", DURATION),
    ("type", ARRIVALS),
    ("arrival_pattern", ARRIVALS),
    ("request_rate_mode", ARRIVALS),
];
/// How the keys begin that only say how runs are named, warmed up and repeated.
const NOT_TIMING: [&str; 9] = [
    "name",
    "kind",
    "exclude_from_results",
    "warmup",
    "parameter_sweep",
    "num_profile_runs",
    "profile_run",
    "confidence",
    "convergence",
];

pub(super) fn wrote(keys: &Keys) -> bool {
    ["aiperf_version", "request_count", "error_request_count"].iter().any(|key| keys.contains_key(*key))
}

pub(super) fn read(json: &str) -> Result<Reading> {
    let export: Value = serde_json::from_str(json)?;
    let export = Node::new(&export, "");
    ensure!(
        !export.get("metadata").get("aggregation_type").exists(),
        "it is AIPerf's aggregate of several runs; name their folder, or each run's profile_export_aiperf.json"
    );
    let version = export.get("schema_version").value;
    ensure!(
        version.is_null() || version.as_str().is_some_and(|version| version.starts_with(SCHEMA_MAJOR)),
        "`schema_version` is {version}, and the known versions of AIPerf's layout are {SCHEMA_MAJOR}x"
    );

    let mut metrics = read_metrics(&export)?;
    let config = export.get("input_config");
    let load = if config.exists() { load(&config, &mut metrics)? } else { Load::of_file(&metrics) };
    let failure = if export.value["was_cancelled"] == true {
        Some("AIPerf was cancelled before the run's end".into())
    } else if export.value["is_complete"] == false {
        let reason = export.value["incomplete_reason"].as_str().unwrap_or("no cause was recorded");
        Some(format!("AIPerf marks the run as incomplete: {reason}"))
    } else {
        None
    };
    let names = measured_keys(export.value.as_object().into_iter().flatten());
    Ok(Reading { failure, slo_ms: limits(&config), ..Reading::new("aiperf", metrics, load, names) })
}

fn read_metrics(export: &Node) -> Result<Metrics> {
    let mut metrics = Metrics::default();
    let count = |key: &str| {
        let metric = export.get(key);
        let count = || metric.get("avg").count()?.with_context(|| format!("`{key}` has no `avg`"));
        metric.exists().then(count).transpose()
    };
    // It leaves out a count of 0.
    let (completed, errors) = (count("request_count")?, count("error_request_count")?);
    let mut listed = 0;
    for (index, error) in export.value["error_summary"].as_array().into_iter().flatten().enumerate() {
        listed += Node::new(error, format!("error_summary[{index}]")).get("count").count()?.unwrap_or(0);
    }
    let failed = errors.unwrap_or(listed);
    ensure!(completed.is_some() || failed > 0, "it has no `request_count`");
    metrics.set(Metric::Completed, completed.unwrap_or(0));
    metrics.set(Metric::Failed, failed);

    for (key, metric) in SCALARS {
        copy(&export.get(key), "avg", metric, &mut metrics)?;
    }
    for (key, latency) in LATENCIES {
        let plain = [("avg", Statistic::Mean), ("p50", Statistic::Median), ("std", Statistic::Std)];
        let percentiles = PERCENTILES.map(|percent| (format!("p{percent}"), Statistic::Percentile(percent)));
        for (field, statistic) in plain.map(|(field, it)| (field.to_owned(), it)).into_iter().chain(percentiles) {
            copy(&export.get(key), &field, Metric::Latency(statistic, latency), &mut metrics)?;
        }
    }
    Ok(metrics)
}

fn copy(source: &Node, field: &str, metric: Metric, metrics: &mut Metrics) -> Result<()> {
    if !source.exists() {
        return Ok(());
    }
    let unit = source.get("unit");
    let factor = unit.value.as_str().and_then(|name| factor(name, metric.unit())).with_context(|| {
        format!("`{}` is {}, which cannot be turned into {}", unit.place, unit.value, metric.unit().symbol())
    })?;
    if let Some(value) = source.get(field).number()? {
        metrics.set(metric, value * factor);
    }
    Ok(())
}

/// What turns a value in the unit of this name into `unit`.
fn factor(name: &str, unit: Unit) -> Option<f64> {
    let times_ms = [("ns", 1e-6), ("us", 1e-3), ("ms", 1.0), ("sec", 1e3)];
    let ms = times_ms.into_iter().find(|(time, _)| *time == name).map(|(_, ms)| ms);
    match (unit, name) {
        (Unit::Milliseconds, _) => ms,
        (Unit::Seconds, _) => ms.map(|ms| ms / 1e3),
        (Unit::Tokens, "tokens")
        | (Unit::RequestsPerSecond, "requests/sec")
        | (Unit::TokensPerSecond, "tokens/sec") => Some(1.0),
        _ => None,
    }
}

/// Also gives `metrics` the settings under which a result of any tool shows its load.
fn load(config: &Node, metrics: &mut Metrics) -> Result<Load> {
    let (config, place) = (config.value, &config.place);
    let endpoint = &config["endpoint"];
    let mut load = Load::complete();
    let (models, timing, dataset): (Vec<_>, Vec<_>, _) = if let Some(phases) = config["phases"].as_array() {
        let is_warmup = |phase: &Value| {
            phase["exclude_from_results"] == true || phase["kind"] == "warmup" || phase["name"] == "warmup"
        };
        let models = config["models"]["items"].as_array().into_iter().flatten().map(|model| &model["name"]);
        (models.collect(), phases.iter().filter(|phase| !is_warmup(phase)).collect(), config["datasets"].clone())
    } else if let Some(models) = endpoint["model_names"].as_array() {
        (models.iter().collect(), vec![&config["loadgen"]], older_dataset(&config["input"], &mut load))
    } else {
        bail!("`{place}` has neither `phases` nor `endpoint.model_names`, so the load is unknown")
    };

    load.set("dataset", &dataset);
    for key in ["type", "streaming", "extra"] {
        load.set(&format!("endpoint.{key}"), &endpoint[key]);
    }
    let model = models.iter().filter_map(|model| model.as_str()).collect::<Vec<_>>().join(", ");
    if !model.is_empty() {
        load.set(MODEL, &model.as_str().into());
        metrics.settings.insert("model_id".into(), model.into());
    }
    match timing.as_slice() {
        [only] => {
            let mut options = timing_options(only);
            options.entry(RATE).or_insert("inf".into());
            options.iter().for_each(|(option, value)| load.set(option, value));
            metrics.settings.insert("request_rate".into(), options[RATE].clone());
            metrics.settings.insert("max_concurrency".into(), options.get(CONCURRENCY).cloned().into());
            metrics.settings.extend(options.get(REQUESTS).map(|count| ("num_prompts".into(), count.clone())));
        }
        several => load.set("phases", &several.iter().map(|phase| timing_options(phase)).collect()),
    }
    Ok(load)
}

fn timing_options(phase: &Value) -> Map<String, Value> {
    let entries = phase.as_object().into_iter().flatten();
    let timing = entries.filter(|(key, value)| !value.is_null() && !NOT_TIMING.iter().any(|it| key.starts_with(it)));
    let option = |key: &str| match TIMING.iter().find(|(theirs, _)| *theirs == key) {
        Some((_, ours)) => (*ours).to_owned(),
        None => key.replace('_', "-"),
    };
    timing.map(|(key, value)| (option(key), value.clone())).collect()
}

/// The older `input`, less the goodput limits. It sets the counts that follow from the load's size on `load`.
fn older_dataset(input: &Value, load: &mut Load) -> Value {
    let mut input = input.as_object().cloned().unwrap_or_default();
    input.remove("goodput");
    if let Some(Value::Object(conversation)) = input.get_mut("conversation") {
        for (key, option) in [("num", "sessions"), ("num_dataset_entries", "dataset.entries")] {
            load.set(option, &conversation.remove(key).unwrap_or_default());
        }
    }
    input.into()
}

fn limits(config: &Node) -> BTreeMap<String, f64> {
    let limits = config.value["slos"].as_object().or(config.value["input"]["goodput"].as_object());
    let name = |tag: &str| LATENCIES.iter().find(|(known, _)| *known == tag).map_or(tag, |it| it.1.name()).to_owned();
    limits.into_iter().flatten().filter_map(|(tag, limit)| Some((name(tag), limit.as_f64()?))).collect()
}
