//! Sampling each engine's `/metrics` during the load.

use std::collections::BTreeMap;
use std::time::Duration;

use brixbench_model::engine_metrics::{EngineMetrics, EngineSample, EngineSeries};
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::pod_watch::{name_of, namespace_of};
use crate::http::{Connection, Request};

// Each quantity under the names of vLLM, SGLang and llama.cpp. A counter's `_total` is left off.
const WAITING: &[&str] = &["vllm:num_requests_waiting", "sglang:num_queue_reqs", "llamacpp:requests_deferred"];
const RUNNING: &[&str] = &["vllm:num_requests_running", "sglang:num_running_reqs", "llamacpp:requests_processing"];
const KV_USAGE: &[&str] =
    &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage", "llamacpp:kv_cache_usage_ratio"];
const HITS: &[&str] = &["vllm:prefix_cache_hits", "vllm:gpu_prefix_cache_hits", "sglang:cached_tokens"];
const QUERIES: &[&str] = &["vllm:prefix_cache_queries", "vllm:gpu_prefix_cache_queries", "sglang:prompt_tokens"];
/// The names of container ports that usually serve metrics, the likeliest first.
const PORT_NAMES: [&str; 4] = ["metrics", "system", "modelserver", "http"];

/// One server's metrics: by the `engine` label, then by name, summed over the other labels.
#[derive(Debug, Default, PartialEq)]
pub struct Scrape(pub BTreeMap<String, BTreeMap<String, f64>>);

impl Scrape {
    /// Reads Prometheus' text format, and skips what is not in it.
    pub fn parse(text: &str) -> Self {
        let mut scrape = Self::default();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            let (name, labels, rest) = match (line.split_once('{'), line.rsplit_once('}')) {
                (Some((name, labels)), Some((_, rest))) => (name, labels, rest),
                _ => line.split_once(' ').map_or((line, "", ""), |(name, rest)| (name, "", rest)),
            };
            let value = rest.split_whitespace().next().and_then(|value| value.parse::<f64>().ok());
            let Some(value) = value.filter(|value| value.is_finite()) else { continue };
            let engine = labels.split(',').find_map(|label| label.trim().strip_prefix("engine=\"")?.split('"').next());
            let values = scrape.0.entry(engine.unwrap_or_default().into()).or_default();
            *values.entry(name.trim().trim_end_matches("_total").into()).or_default() += value;
        }
        scrape
    }

    fn total(&self, name: &str) -> Option<f64> {
        self.0.values().filter_map(|values| values.get(name.trim_end_matches("_total")).copied()).reduce(|a, b| a + b)
    }
}

pub struct Source {
    /// Empty for a local server.
    name: String,
    /// Until one has answered, every port that might.
    connections: Vec<Connection>,
    first: Option<Scrape>,
    last: Option<Scrape>,
}

impl Source {
    pub(crate) fn of_server(connection: Connection) -> Self {
        Self { name: String::new(), connections: vec![connection], first: None, last: None }
    }

    pub(crate) fn of_pod(cluster: &Cluster, pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        let announced = [&metadata["annotations"]["prometheus.io/port"], &metadata["labels"]["model.aibrix.ai/port"]];
        let mut ports: Vec<u16> = announced.iter().filter_map(|port| port.as_str()?.parse().ok()).collect();
        let containers = pod["spec"]["containers"].as_array().into_iter().flatten();
        let mut declared: Vec<_> = containers.filter_map(|container| container["ports"].as_array()).flatten().collect();
        // Another port may be a KV-transfer channel, which stray HTTP can upset.
        if declared.len() > 1 {
            declared = PORT_NAMES
                .iter()
                .filter_map(|name| declared.iter().find(|port| port["name"] == *name).copied())
                .collect();
        }
        ports.extend(declared.iter().filter_map(|port| u16::try_from(port["containerPort"].as_u64()?).ok()));
        if ports.is_empty() {
            ports.push(8000);
        }
        ports.dedup();
        let connections = ports.iter().map(|&port| Connection::to_pod(cluster, namespace_of(pod), name_of(pod), port));
        Self { name: name_of(pod).into(), connections: connections.collect(), first: None, last: None }
    }

    fn rise(&self, counter: &str) -> Option<f64> {
        // Some counters appear only with their first increment.
        Some(self.last.as_ref()?.total(counter)? - self.first.as_ref()?.total(counter).unwrap_or(0.0))
    }

    async fn scrape(&mut self) -> Option<(Timestamp, Scrape)> {
        for index in 0..self.connections.len() {
            let answer = self.connections[index].send(&Request::get("/metrics"), Duration::from_secs(5)).await;
            let Some((_, body)) = answer.ok().filter(|(status, _)| status.is_success()) else { continue };
            let scrape = Scrape::parse(&String::from_utf8_lossy(&body));
            if !scrape.0.is_empty() {
                self.connections = vec![self.connections.swap_remove(index)];
                return Some((Timestamp::now(), scrape));
            }
        }
        None
    }
}

pub struct Sampler {
    sources: Vec<Source>,
    series: BTreeMap<String, Vec<(Timestamp, EngineSample)>>,
}

impl Sampler {
    /// Takes the first sample, and drops the engines that have no metrics.
    pub async fn start(sources: Vec<Source>) -> Self {
        let mut sampler = Self { sources, series: BTreeMap::new() };
        sampler.sample().await;
        // One slow answer must not cost an engine its counters.
        if sampler.sources.iter().any(|source| source.first.is_none()) {
            sampler.sample().await;
        }
        sampler.sources.retain(|source| source.first.is_some());
        sampler
    }

    pub async fn sample(&mut self) {
        let scrapes = join_all(self.sources.iter_mut().map(Source::scrape)).await;
        for (source, (at, scrape)) in self.sources.iter_mut().zip(scrapes).filter_map(|(source, s)| Some((source, s?)))
        {
            let engines: Vec<_> = scrape.0.iter().map(|(engine, values)| (engine, sample_of(values))).collect();
            let engines: Vec<_> =
                engines.into_iter().filter(|(_, sample)| *sample != EngineSample::default()).collect();
            for (engine, sample) in &engines {
                let name = match (source.name.as_str(), engine.as_str()) {
                    ("", "") => "engine".into(),
                    ("", engine) => engine.into(),
                    (pod, _) if engines.len() == 1 => pod.into(),
                    (pod, engine) => format!("{pod}/{engine}"),
                };
                self.series.entry(name).or_default().push((at, *sample));
            }
            if source.first.is_none() { source.first = Some(scrape) } else { source.last = Some(scrape) }
        }
    }

    /// How far a counter rose over all engines; `None` where none exports it.
    pub fn rise(&self, counter: &str) -> Option<f64> {
        self.sources.iter().filter_map(|source| source.rise(counter)).reduce(|a, b| a + b)
    }

    /// By the engines' own count, so with the client's warm-up and ready check.
    pub fn requests_per_pod(&self) -> BTreeMap<String, u64> {
        let pods = self.sources.iter().filter(|source| !source.name.is_empty());
        pods.filter_map(|pod| Some((pod.name.clone(), pod.rise("vllm:request_success")? as u64))).collect()
    }

    pub fn series(&self, time_zero: Timestamp, simulated: bool) -> EngineMetrics {
        let timed = |&(at, sample): &(Timestamp, EngineSample)| EngineSample {
            time_s: at.duration_since(time_zero).as_secs_f64(),
            ..sample
        };
        let engines = self
            .series
            .iter()
            .map(|(name, samples)| EngineSeries { name: name.clone(), samples: samples.iter().map(timed).collect() });
        EngineMetrics { simulated, engines: engines.collect() }
    }
}

fn sample_of(values: &BTreeMap<String, f64>) -> EngineSample {
    let value = |names: &[&str]| names.iter().find_map(|name| values.get(*name).copied());
    EngineSample {
        time_s: 0.0,
        waiting: value(WAITING),
        running: value(RUNNING),
        kv_cache_usage: value(KV_USAGE),
        prefix_cache_hits: value(HITS),
        prefix_cache_queries: value(QUERIES),
    }
}
