//! Embeddings and rerank: one vector or one score for each input.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Api;

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow, alias = "results")]
    data: Vec<Item<'a>>,
    #[serde(default)]
    usage: Value,
    /// Cohere's layout, which LiteLLM gives too, has its counts here.
    #[serde(default)]
    meta: Value,
}

#[derive(Deserialize)]
struct Item<'a> {
    index: Option<u32>,
    #[serde(borrow)]
    embedding: Option<&'a RawValue>,
    #[serde(alias = "score")]
    relevance_score: Option<f64>,
}

/// The key of a request that holds the inputs. TEI calls the documents `texts`.
pub fn inputs_key(api: Api, body: &Value) -> &'static str {
    match api {
        Api::Rerank if body.get("texts").is_some() => "texts",
        Api::Rerank => "documents",
        _ => "input",
    }
}

/// Gives the inputs of a request. A list of token ids is one input.
pub fn inputs(api: Api, body: &Value) -> &[Value] {
    match &body[inputs_key(api, body)] {
        Value::Null => &[],
        Value::Array(inputs) if !inputs.first().is_some_and(Value::is_number) => inputs,
        lone => std::slice::from_ref(lone),
    }
}

/// Counts the vectors or scores that a request asks for.
pub fn results_wanted(api: Api, body: &Value) -> u32 {
    let most = body["top_n"].as_u64().filter(|count| *count > 0).unwrap_or(u64::MAX);
    (inputs(api, body).len() as u64).min(most) as u32
}

/// Checks that a reply has a result for each of `wanted` inputs, and gives the input tokens that it counts.
pub fn read(api: Api, body: &[u8], wanted: u32) -> Result<Option<u32>, String> {
    let reply = match body.trim_ascii_start() {
        // TEI answers with a bare list.
        [b'[', ..] => serde_json::from_slice(body).map(|data| Reply { data, usage: Value::Null, meta: Value::Null }),
        _ => serde_json::from_slice(body),
    };
    let Reply { data, usage, meta } = reply.map_err(|error| format!("cannot read the reply: {error}"))?;
    let (noun, is_result): (_, fn(&Item) -> bool) = match api {
        Api::Rerank => ("score", |item| item.relevance_score.is_some()),
        _ => ("vector", |item| item.embedding.is_some_and(is_vector)),
    };
    let results = (0..).zip(&data).filter(|(_, item)| is_result(item));
    let mut indexes: Vec<_> = results.map(|(position, item)| item.index.unwrap_or(position)).collect();
    indexes.sort_unstable();
    indexes.dedup();
    if [indexes.len(), data.len()] != [wanted as usize; 2] {
        return Err(format!("the reply needs one {noun} for each of {wanted} inputs, and has {}", indexes.len()));
    }
    let counts = [&usage["prompt_tokens"], &usage["total_tokens"], &meta["tokens"]["input_tokens"]];
    Ok(counts.into_iter().find_map(|count| u32::try_from(count.as_u64()?).ok().filter(|count| *count > 0)))
}

/// It is a list of numbers or base64. JSON has null where a number was not finite.
fn is_vector(vector: &RawValue) -> bool {
    match vector.get().split_at_checked(1) {
        Some(("[", rest)) => rest.contains(|c: char| c.is_ascii_digit()) && !rest.contains(['n', '"']),
        Some(("\"", rest)) => rest.len() > 1,
        _ => false,
    }
}
