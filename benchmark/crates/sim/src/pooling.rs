//! Embeddings and rerank. Each input costs the engine what a prompt with one output token does.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use brixbench_api::{Api, pooling};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::completion::{self, MAX_MODEL_TOKENS, Pace, Refusal};
use crate::fault::Fault;
use crate::http::{JSON, Wire};
use crate::prompt::{Prompt, fnv1a, tokenize};
use crate::server::Server;

const DIMENSIONS: u64 = 64;
const MOST_DIMENSIONS: u64 = 8192;

pub struct Pooling {
    paces: Vec<Pace>,
    routing_headers: String,
    reply: String,
}

fn tokens_of(input: &Value) -> Vec<u32> {
    match input {
        Value::Array(ids) => ids.iter().filter_map(Value::as_u64).map(|id| id as u32).collect(),
        _ => tokenize(input.as_str().or(input["text"].as_str()).unwrap_or_default()).collect(),
    }
}

impl Pooling {
    pub fn start(
        server: &Server,
        api: Api,
        body: &Value,
        strategy: Option<&str>,
        arrived: Instant,
    ) -> Result<Self, Refusal> {
        let (model, inputs) = (completion::model(server, body["model"].as_str())?, pooling::inputs(api, body));
        // A separator stands between the query and a document.
        let query = if api == Api::Rerank { [tokens_of(&body["query"]), vec![0]].concat() } else { Vec::new() };
        let prompt = |input: &Value| {
            Prompt::from_tokens(query.iter().copied().chain(tokens_of(input)), body["cache_salt"].as_str())
        };
        let prompts: Vec<_> = inputs.iter().map(prompt).collect();
        if inputs.is_empty()
            || body.get(api.prompt_key()).is_none()
            || prompts.iter().any(|it| it.tokens >= MAX_MODEL_TOKENS)
        {
            return Err(Refusal::new(
                400,
                format!("{} needs `{}`, of at most {MAX_MODEL_TOKENS} tokens", api.path(), api.prompt_key()),
            ));
        }
        let (_, fault) = completion::admit(server)?;
        let wanted = pooling::results_wanted(api, body) as usize
            - usize::from(matches!(fault, Some(Fault::Empty | Fault::Midway(_))));

        let number = |input: &Value, position: u64| (fnv1a(&format!("{position} {input}")) % 1000) as f32 / 1e3;
        let result = |(index, input): (usize, &Value)| {
            let vector = (0..body["dimensions"].as_u64().unwrap_or(DIMENSIONS).min(MOST_DIMENSIONS))
                .map(|at| number(&index.into(), at));
            match (api, body["encoding_format"].as_str()) {
                (Api::Rerank, _) => {
                    json!({"index": index, "document": {"text": input}, "relevance_score": number(input, 0)})
                }
                (_, Some("base64")) => {
                    let embedding = BASE64_STANDARD.encode(Vec::from_iter(vector.flat_map(f32::to_le_bytes)));
                    json!({"index": index, "object": "embedding", "embedding": embedding})
                }
                _ => json!({"index": index, "object": "embedding", "embedding": Vec::from_iter(vector)}),
            }
        };
        let results: Vec<_> = inputs.iter().enumerate().take(wanted).map(result).collect();
        let tokens: u64 = prompts.iter().map(|prompt| u64::from(prompt.tokens)).sum();
        let (key, usage) = (
            if api == Api::Rerank { "results" } else { "data" },
            json!({"prompt_tokens": tokens, "total_tokens": tokens}),
        );
        let reply =
            json!({"id": "simulated", "object": "list", "model": model, key: results, "usage": usage}).to_string();

        let (route, routing_headers) = completion::route(server, strategy, &prompts[0], arrived)?;
        let paces = prompts.into_iter().map(|prompt| Pace::start(server, route, prompt, (1, false), arrived)).collect();
        Ok(Self { paces, routing_headers, reply })
    }

    pub async fn send(&mut self, wire: &mut Wire) -> io::Result<()> {
        for pace in &mut self.paces {
            pace.next_token_unless_closed(wire).await?;
        }
        wire.respond(200, JSON, &self.routing_headers, &self.reply).await
    }
}
