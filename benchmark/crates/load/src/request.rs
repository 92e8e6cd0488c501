//! The bytes of a request.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use brixbench_api::Api;
use brixbench_model::{JsonObject, LoadJob, LoadOptions, LoraAssignment};
use brixbench_store::redact;
use percent_encoding::percent_decode_str;
use rand::RngExt;
use serde_json::json;
use url::{Position, Url};

use crate::seed::{self, Purpose};

/// The headers that every request to the job's server carries, by lower-case name.
pub fn headers(job: &LoadJob) -> Result<Vec<(String, String)>> {
    let url = Url::parse(&job.options.server())?;
    let mut headers = Vec::<(String, String)>::new();
    let mut set = |name: &str, value: &str| {
        let name = name.trim().to_lowercase();
        headers.retain(|(known, _)| *known != name);
        headers.push((name, value.trim().into()));
    };
    set("host", &url[Position::BeforeHost..Position::AfterPort]);
    set("user-agent", concat!("brixbench/", env!("CARGO_PKG_VERSION")));
    set("accept", "*/*");
    set("accept-encoding", "identity");
    set("content-type", "application/json");
    if let Some(key) = job.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty()) {
        ensure!(!key.contains(char::is_control), "the API key holds a control character");
        set("authorization", &format!("Bearer {key}"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let login: Vec<u8> = percent_decode_str(&login).collect();
        set("authorization", &format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    if job.options.connection_per_request {
        set("connection", "close");
    }
    if let Some(strategy) = &job.options.routing_strategy {
        set("routing-strategy", strategy);
    }
    for (name, value) in job.options.header.iter().filter_map(|header| header.split_once('=')) {
        set(name, value);
    }
    // Servers quote requests in their errors.
    redact::learn(&headers.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>());
    redact::options(&job.options);
    Ok(headers)
}

/// All that requests share, encoded once.
pub struct Template {
    /// The request line and the fixed headers.
    head: String,
    /// `None` where the user has set the header.
    id_prefix: Option<String>,
    pub api: Api,
    /// Where requests go.
    pub path: String,
    /// The limit on a reply is the one that [`Self::render`] is given.
    pub sets_length: bool,
    /// As JSON strings: the model, or its adapters. Empty where `--extra-body` has the key.
    models: Vec<String>,
    /// Assigns adapters at random where set, and in turn otherwise.
    adapter_seed: Option<u64>,
    /// `None` where `--extra-body` has the key.
    length_key: Option<&'static str>,
    /// The body's fixed members, each with a comma after it.
    members: String,
}

impl Template {
    pub fn new(options: &LoadOptions, model: &str, headers: &[(String, String)]) -> Result<Self> {
        let url = Url::parse(&(options.server() + &options.endpoint))?;
        let mut head = format!("POST {} HTTP/1.1\r\n", &url[Position::BeforePath..Position::AfterQuery]);
        head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let id_prefix =
            options.request_id_prefix.clone().unwrap_or_else(|| format!("bench-{:08x}-", rand::random::<u32>()));

        let api = options.api();
        let is_free = |key: &&str| options.extra_body.as_ref().is_none_or(|extra| !extra.contains_key(*key));
        let models = match &options.lora_modules[..] {
            _ if !is_free(&"model") => Vec::new(),
            [] => vec![json!(options.served_model_name.as_deref().unwrap_or(model)).to_string()],
            adapters => adapters.iter().map(|adapter| json!(adapter).to_string()).collect(),
        };
        Ok(Self {
            head,
            path: url.path().into(),
            sets_length: !options.overrides_output_len(),
            id_prefix: headers.iter().all(|(name, _)| name != "x-request-id").then_some(id_prefix),
            api,
            models,
            adapter_seed: (options.lora_assignment == LoraAssignment::Random).then_some(options.seed),
            length_key: Some(api.length_key()).filter(is_free),
            members: members(options).iter().map(|(key, value)| format!("{}:{value},", json!(key))).collect(),
        })
    }

    pub fn render(
        &self,
        position: u64,
        request_id: &str,
        system: Option<&str>,
        history: &[String],
        max_tokens: u32,
    ) -> Vec<u8> {
        let mut body = String::from("{");
        if !self.models.is_empty() {
            let count = self.models.len() as u64;
            let draw = |seed| seed::rng(Purpose::Adapter, &[seed, position]).random_range(0..count);
            let model = &self.models[self.adapter_seed.map_or(position % count, draw) as usize];
            body += &format!("\"model\":{model},");
        }
        if let Some(key) = self.length_key {
            body += &format!("\"{key}\":{max_tokens},");
        }
        body += &self.members;
        let (key, prompt) = self.api.prompt(system, history);
        body += &format!("\"{key}\":{prompt}}}");
        let id = self.id_prefix.as_ref().map(|prefix| format!("x-request-id: {prefix}{request_id}\r\n"));
        format!("{}{}content-length: {}\r\n\r\n{body}", self.head, id.unwrap_or_default(), body.len()).into_bytes()
    }
}

fn members(options: &LoadOptions) -> JsonObject {
    let default_penalty = (options.api() == Api::Completions).then_some(1.0);
    let flags = [
        ("stream", json!(true)),
        ("stream_options", json!({"include_usage": true})),
        ("ignore_eos", json!(options.ignore_eos.then_some(true))),
        ("logprobs", json!(options.logprobs)),
        ("chat_template_kwargs", json!(options.chat_template_kwargs.as_ref().filter(|_| options.api() == Api::Chat))),
        ("temperature", json!(options.temperature)),
        ("top_p", json!(options.top_p)),
        ("top_k", json!(options.top_k)),
        ("min_p", json!(options.min_p)),
        ("frequency_penalty", json!(options.frequency_penalty)),
        ("presence_penalty", json!(options.presence_penalty)),
        ("repetition_penalty", json!(options.repetition_penalty.or(default_penalty))),
    ];
    let mut members: JsonObject = flags.into_iter().map(|(key, value)| (key.into(), value)).collect();
    members.extend(options.extra_body.clone().unwrap_or_default());
    // So a null in `--extra-body` removes a key that a strict server refuses.
    members.retain(|_, value| !value.is_null());
    members
}
