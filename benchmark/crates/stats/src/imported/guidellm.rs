//! guidellm's `benchmarks.json`, which holds a benchmark for each load of a profile.

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::{Latency, Metric, Metrics, Statistic, display};
use serde::Deserialize;
use serde_json::Value;

use super::load::{ARRIVALS, CONCURRENCY, DURATION, Load, MODEL, RATE, REQUESTS, STEP};
use super::node::Node;
use super::reading::{Keys, Reading, measured_keys};

/// The first step of a sweep, with one request at a time.
pub(super) const SYNCHRONOUS: &str = "synchronous";
const VERSIONS: [u64; 2] = [1, 2];

/// With the milliseconds in each one's unit. Its `inter_token_latency_ms` is one mean a request, which is our TPOT.
/// Its `time_per_output_token_ms` includes the wait for the first token, and is none of ours.
const LATENCIES: [(&str, Latency, f64); 4] = [
    ("time_to_first_token_ms", Latency::Ttft, 1.0),
    ("inter_token_latency_ms", Latency::Tpot, 1.0),
    ("request_latency", Latency::E2el, 1000.0),
    ("time_to_first_output_token_ms", Latency::FirstAnswer, 1.0),
];
/// Their keys have two digits before the point and leave the point out, as in `p05` and `p999`.
const PERCENTILES: [f64; 10] = [1.0, 5.0, 10.0, 25.0, 50.0, 75.0, 90.0, 95.0, 99.0, 99.9];
const SCALARS: [(&str, &str, Metric); 6] = [
    ("prompt_token_count", "total_sum", Metric::TotalInputTokens),
    ("output_token_count", "total_sum", Metric::TotalOutputTokens),
    ("requests_per_second", "mean", Metric::RequestThroughput),
    ("request_goodput", "mean", Metric::RequestGoodput),
    ("output_tokens_per_second", "mean", Metric::OutputThroughput),
    ("tokens_per_second", "mean", Metric::TotalTokenThroughput),
];

/// Without the samples of requests, which are most of the file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    metadata: Value,
    /// The command's arguments in version 1.
    args: Value,
    /// Version 2 has them here.
    config: Value,
    benchmarks: Vec<Benchmark>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Benchmark {
    config: Value,
    scheduler_state: Value,
    metrics: Value,
    duration: Value,
    warnings: Value,
}

pub(super) fn wrote(keys: &Keys) -> bool {
    keys.contains_key("benchmarks")
}

pub(super) fn read(json: &str) -> Result<Vec<Reading>> {
    let report: Report = serde_json::from_str(json)?;
    let version = &report.metadata["version"];
    ensure!(
        VERSIONS.iter().any(|known| version == known),
        "`metadata.version` is {version}, and the known versions of guidellm's layout are 1 and 2, from its release 0.5 on"
    );
    ensure!(!report.benchmarks.is_empty(), "`benchmarks` is empty");
    let arguments = if report.args.is_null() { &report.config["spec"] } else { &report.args };
    let benchmarks = report.benchmarks.iter().enumerate();
    benchmarks.map(|(index, benchmark)| benchmark.read(&format!("benchmarks[{index}]"), arguments)).collect()
}

impl Benchmark {
    fn read(&self, place: &str, arguments: &Value) -> Result<Reading> {
        let source = Node::new(&self.metrics, format!("{place}.metrics"));
        let config = Node::new(&self.config, format!("{place}.config"));
        let mut metrics = read_metrics(&source)?;
        if let Some(seconds) = Node::new(&self.duration, format!("{place}.duration")).number()? {
            metrics.set(Metric::Duration, seconds);
        }
        let load = if config.exists() { load(&config, arguments, &mut metrics)? } else { Load::of_file(&metrics) };

        let names = measured_keys(self.metrics.as_object().into_iter().flatten());
        let mut reading = Reading::new("guidellm", metrics, load, names);
        for latency in [Latency::Ttft, Latency::Tpot, Latency::E2el] {
            let limit = config.get("slo").get(&format!("{}_ms", latency.name())).number()?;
            reading.slo_ms.extend(limit.map(|limit| (latency.name().into(), limit)));
        }
        let incomplete = source.get("request_totals").get("incomplete").count()?;
        if let Some(count) = incomplete.filter(|count| *count > 0) {
            let requests = display::count(count as usize, "request");
            reading.caveats.push(format!("guidellm cut off {requests} at the end, which no metric includes"));
        }
        let warnings = self.warnings.as_array().into_iter().flatten().filter_map(|warning| warning["message"].as_str());
        reading.caveats.extend(warnings.map(|message| format!("guidellm warns: {message}")));
        let mut stops = self.scheduler_state["end_processing_constraints"].as_object().into_iter().flatten();
        let early = stops.find(|(name, _)| name.contains("error") || name.contains("saturation"));
        reading.failure = early.map(|(name, _)| format!("guidellm stopped it early, by the constraint {name}"));
        Ok(reading)
    }
}

fn read_metrics(source: &Node) -> Result<Metrics> {
    let mut metrics = Metrics::default();
    for (key, metric) in [("successful", Metric::Completed), ("errored", Metric::Failed)] {
        let count = source.get("request_totals").get(key);
        metrics.set(metric, count.count()?.with_context(|| format!("it has no `{}`", count.place))?);
    }
    for (key, field, metric) in SCALARS {
        let distribution = source.get(key);
        let value = distribution.get("successful").get(field);
        match value.number()? {
            Some(value) => metrics.set(metric, value),
            None if field == "mean" && distribution.exists() => bail!("it has no `{}`", value.place),
            None => {}
        }
    }
    for (key, latency, unit_ms) in LATENCIES {
        let distribution = source.get(key).get("successful");
        // It reports a latency without samples as 0.
        let is_sampled = distribution.get("mean").number()? != Some(0.0);
        let plain = [("mean", Statistic::Mean), ("median", Statistic::Median), ("std_dev", Statistic::Std)];
        let plain = plain.map(|(field, statistic)| (distribution.get(field), statistic));
        let percentile = |percent: f64| distribution.get("percentiles").get(&format!("p{percent:02}").replace('.', ""));
        let percentiles = PERCENTILES.map(|percent| (percentile(percent), Statistic::Percentile(percent)));
        for (field, statistic) in plain.into_iter().chain(percentiles) {
            if let Some(value) = field.number()? {
                metrics.set(Metric::Latency(statistic, latency), is_sampled.then_some(value * unit_ms));
            }
        }
    }
    Ok(metrics)
}

/// Also gives `metrics` the settings under which a result of any tool shows its load.
fn load(config: &Node, arguments: &Value, metrics: &mut Metrics) -> Result<Load> {
    let kind = config.get("strategy").get("type_");
    let config = config.value;
    let strategy = &config["strategy"];
    let (unlimited, one) = (Value::from("inf"), Value::from(1));
    let (rate, concurrency) = match kind.value.as_str() {
        Some(SYNCHRONOUS) => (&unlimited, &one),
        Some("concurrent") => (&unlimited, &strategy["streams"]),
        Some("throughput") => (&unlimited, &strategy["max_concurrency"]),
        Some("constant" | "poisson") => (&strategy["rate"], &strategy["max_concurrency"]),
        Some("trace") => (kind.value, &strategy["max_concurrency"]),
        _ => bail!("`{}` is {}, which is not a known strategy", kind.place, kind.value),
    };

    let mut load = Load::complete();
    load.set(RATE, rate);
    load.set(CONCURRENCY, concurrency);
    metrics.settings.extend([("request_rate".into(), rate.clone()), ("max_concurrency".into(), concurrency.clone())]);
    if rate.is_number() {
        load.set(ARRIVALS, kind.value);
    }
    for key in ["rampup_duration", "time_scale", "schedule_turn"] {
        if strategy[key].as_f64() != Some(0.0) {
            load.set(&key.replace('_', "-"), &strategy[key]);
        }
    }
    if config["profile"]["type_"] == "sweep" || config["profile"]["kind"] == "sweep" {
        // The rates come after the two steps that they are worked out from.
        let number = config["run_index"].as_u64().map(|index| Value::from(index.saturating_sub(1)));
        load.label(STEP, number.as_ref().filter(|_| rate.is_number()).unwrap_or(kind.value));
    }
    for constraint in config["constraints"].as_object().into_iter().flat_map(|all| all.values()) {
        let (option, older, newer) = match constraint["type_"].as_str() {
            Some("max_number" | "max_requests") => (REQUESTS, "max_num", "count"),
            Some("max_duration") => (DURATION, "max_duration", "seconds"),
            _ => continue,
        };
        let limit = constraint.get(older).unwrap_or(&constraint["args"][newer]);
        // A list has a limit for each benchmark, and its last holds for the rest.
        let index = config["run_index"].as_u64().unwrap_or(0) as usize;
        load.set(option, limit.as_array().and_then(|all| all.get(index).or(all.last())).unwrap_or(limit));
    }

    let backend = &config["backend"];
    if let Some(model) = [&backend["model"], &arguments["model"]].into_iter().find(|it| it.as_str() > Some("")) {
        load.set(MODEL, model);
        metrics.settings.insert("model_id".into(), model.clone());
    }
    load.set("dataset", &arguments["data"]);
    for key in ["request_format", "stream", "max_tokens"] {
        load.set(&format!("endpoint.{key}"), &backend[key]);
    }
    load.set("endpoint.extra", &backend["extras"]["body"]);
    Ok(load)
}
