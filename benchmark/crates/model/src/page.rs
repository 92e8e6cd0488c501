//! A page in Prometheus' text format, and what the engines call things on it.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::engine_metrics::EngineSample;

// Each quantity under the names of vLLM, SGLang, TensorRT-LLM and llama.cpp. A counter's `_total` is left off.
const WAITING: &[&str] = &[
    "vllm:num_requests_waiting",
    "sglang:num_queue_reqs",
    "trtllm_num_requests_waiting",
    "llamacpp:requests_deferred",
];
const RUNNING: &[&str] = &[
    "vllm:num_requests_running",
    "sglang:num_running_reqs",
    "trtllm_num_requests_running",
    "llamacpp:requests_processing",
];
const KV_USAGE: &[&str] = &[
    "vllm:kv_cache_usage_perc",
    "vllm:gpu_cache_usage_perc",
    "sglang:token_usage",
    "trtllm_kv_cache_utilization",
    "llamacpp:kv_cache_usage_ratio",
];
/// Hits and queries, which have to come from one source.
pub const CACHE_COUNTERS: &[(&str, &str)] = &[
    ("vllm:prefix_cache_hits", "vllm:prefix_cache_queries"),
    ("vllm:gpu_prefix_cache_hits", "vllm:gpu_prefix_cache_queries"),
    ("sglang:cached_tokens", "sglang:prompt_tokens"),
    ("trtllm_prompt_cached_tokens", "trtllm_prompt_tokens"),
];
const REQUESTS: &[&str] = &["vllm:request_success", "sglang:num_requests", "trtllm_request_success"];
const GENERATED_TOKENS: &[&str] =
    &["vllm:generation_tokens", "sglang:generation_tokens", "trtllm_generation_tokens", "llamacpp:tokens_predicted"];
/// Each of SGLang's ranks repeats its engine's value.
const RANKS: [&str; 3] = ["tp_rank", "pp_rank", "moe_ep_rank"];
const STARTED: &str = "process_start_time_seconds";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// By engine, then by name. A series with a `stage` label is `NAME/STAGE`.
    pub engines: BTreeMap<String, BTreeMap<String, f64>>,
    /// What vLLM's router sent to each of its workers, by URL.
    pub routed: BTreeMap<String, f64>,
    /// The requests that a Dynamo worker generated replies for. Its other endpoints serve its router.
    generated: Option<f64>,
    /// Each counter by its name and labels. They only serve to compare two pages, and are not stored.
    #[serde(skip)]
    counters: BTreeMap<String, f64>,
}

pub(crate) struct Line<'a> {
    pub name: &'a str,
    labels: &'a str,
    pub value: f64,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (name, labels, rest) = match line.split_once('{') {
            Some((name, rest)) => rest.rsplit_once('}').map(|(labels, rest)| (name, labels, rest))?,
            None => line.split_once(' ').map(|(name, rest)| (name, "", rest))?,
        };
        let value = rest.split_whitespace().next()?.parse::<f64>().ok().filter(|value| value.is_finite())?;
        let is_name = name.trim().chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | ':'));
        is_name.then_some(Self { name: name.trim(), labels, value })
    }

    pub fn label(&self, key: &str) -> Option<&'a str> {
        self.labels.split(',').find_map(|pair| pair.trim().strip_prefix(key)?.strip_prefix("=\"")?.split('"').next())
    }

    /// The name has to agree, since llama.cpp has called an average a counter.
    fn is_counter(&self, types: &HashMap<&str, &str>) -> bool {
        let is_named_so = self.name.ends_with("_total") || self.name.ends_with("_count");
        match (types.get(self.name), self.name.strip_suffix("_count")) {
            (Some(kind), _) => is_named_so && *kind == "counter",
            (None, Some(family)) => types.contains_key(family),
            (None, None) => is_named_so,
        }
    }
}

impl Page {
    /// Skips what is not in the format.
    pub fn parse(text: &str) -> Self {
        let types: HashMap<_, _> =
            text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.trim().split_once(' ')).collect();
        let (mut page, mut copies) = (Self::default(), BTreeMap::<_, f64>::new());
        for line in text.lines().filter_map(Line::parse) {
            let engine = line.label("engine").or(line.label("dp_rank")).unwrap_or_default();
            // The series with an empty priority is the total of the others.
            let copy = (RANKS.map(|rank| line.label(rank)), line.label("priority") == Some(""));
            let name = match line.label("stage") {
                Some(stage) => format!("{}/{stage}", line.name),
                None => line.name.trim_end_matches("_total").into(),
            };
            *copies.entry((engine, name, copy)).or_default() += line.value;
            if line.is_counter(&types) {
                page.counters.insert(format!("{}{{{}}}", line.name, line.labels), line.value);
            }
            match (line.name, line.label("worker"), line.label("dynamo_endpoint")) {
                ("vllm_router_processed_requests_total", Some(url), _) => {
                    _ = page.routed.insert(url.into(), line.value)
                }
                ("dynamo_component_requests_total", _, Some("generate")) => {
                    *page.generated.get_or_insert(0.0) += line.value
                }
                _ => {}
            }
        }
        for ((engine, name, _), value) in copies {
            let known = page.engines.entry(engine.into()).or_default().entry(name).or_insert(value);
            *known = known.max(value);
        }
        page
    }

    /// The sum over all engines of the page.
    pub fn total(&self, name: &str) -> Option<f64> {
        let name = name.trim_end_matches("_total");
        let is_it = |key: &str| key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        self.engines.values().flatten().filter(|(key, _)| is_it(key)).map(|(_, value)| *value).reduce(|a, b| a + b)
    }

    /// Gives the part of the page that is about some of its engines.
    pub fn of_engines(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let engines = self.engines.iter().filter(|(engine, _)| is_wanted(engine));
        Self { engines: engines.map(|(engine, values)| (engine.clone(), values.clone())).collect(), ..Self::default() }
    }

    /// Whether it says anything about serving a model. The page of a sidecar, such as Istio's, does not.
    pub fn is_about_serving(&self) -> bool {
        let has_samples = !self.engine_samples().is_empty() || self.frontend_sample().is_some();
        has_samples || self.requests().is_some() || !self.routed.is_empty()
    }

    pub fn started(&self) -> Option<f64> {
        self.total(STARTED)
    }

    /// How many the server has taken on.
    pub fn requests(&self) -> Option<f64> {
        self.generated.or_else(|| REQUESTS.iter().find_map(|name| self.total(name)))
    }

    pub fn generated_tokens(&self) -> Option<f64> {
        GENERATED_TOKENS.iter().find_map(|name| self.total(name))
    }

    /// A sample of each engine that reports a quantity which is known here.
    pub fn engine_samples(&self) -> Vec<(&str, EngineSample)> {
        let samples = self.engines.iter().map(|(engine, values)| {
            let value = |name: &str| values.get(name).copied();
            let first = |names: &[&str]| names.iter().find_map(|name| value(name));
            let cache = CACHE_COUNTERS.iter().find(|(hits, queries)| value(hits).or(value(queries)).is_some());
            let sample = EngineSample {
                time_s: 0.0,
                waiting: first(WAITING),
                running: first(RUNNING),
                kv_cache_usage: first(KV_USAGE),
                prefix_cache_hits: cache.and_then(|(hits, _)| value(hits)),
                prefix_cache_queries: cache.and_then(|(_, queries)| value(queries)),
            };
            (engine.as_str(), sample)
        });
        samples.filter(|(_, sample)| *sample != EngineSample::default()).collect()
    }

    /// What Dynamo's frontend says of all its workers together.
    pub fn frontend_sample(&self) -> Option<EngineSample> {
        let value = |name: &str| self.total(&format!("dynamo_frontend_{name}"));
        let sample = EngineSample {
            waiting: value("queued_requests"),
            running: value("inflight_requests"),
            prefix_cache_hits: value("cached_tokens_sum"),
            prefix_cache_queries: value("input_sequence_tokens_sum"),
            ..EngineSample::default()
        };
        (sample != EngineSample::default()).then_some(sample)
    }

    /// Why this page cannot come from the process that wrote `earlier`.
    pub fn contradiction(&self, earlier: &Self) -> Option<String> {
        let fallen = self.counters.iter().find_map(|(series, now)| {
            let before = earlier.counters.get(series).filter(|before| *before > now)?;
            Some(format!("{} fell from {before} to {now}", series.split('{').next()?))
        });
        fallen.or_else(|| {
            let (before, now) = earlier.started().zip(self.started())?;
            (before != now).then(|| format!("{STARTED} changed"))
        })
    }
}
