//! The rows of LiteLLM's standard logging payload and of its spend logs, as its release 1.108 writes them.

use anyhow::{Result, bail, ensure};
use brixbench_api::Api;
use brixbench_model::JsonObject;
use brixbench_store::rows::Row;
use serde_json::{Value, json};

use super::body::parsed;
use super::keys::Keys;
use crate::workload::recording::{Entry, Time};
use crate::workload::skipped::Unsendable;

/// The keys that are read here.
pub const KEYS: [&str; 6] = ["call_type", "proxy_server_request", "model_parameters", "messages", "model", "stream"];
/// What LiteLLM leaves in a prompt that it did not log whole, and the cure.
const LOSSES: [(&str, &str); 4] = [
    ("(litellm_truncated skipped", "LiteLLM shortened a text; raise its MAX_STRING_LENGTH_PROMPT_IN_DB"),
    ("...truncated by litellm", "LiteLLM's logger shortened a text"),
    ("[base64_data truncated", "LiteLLM left out an image; set its MAX_BASE64_LENGTH_FOR_LOGGING to 0"),
    ("redacted-by-litellm", "LiteLLM redacted the prompt"),
];

pub fn is_its(row: Row) -> bool {
    row.has("call_type") && row.has("startTime")
}

pub fn api_of(call_type: &str) -> Option<Api> {
    let names = [
        ("completion", Api::Chat),
        ("text_completion", Api::Completions),
        ("responses", Api::Responses),
        ("anthropic_messages", Api::Messages),
        ("embedding", Api::Embeddings),
        ("rerank", Api::Rerank),
    ];
    // The asynchronous form of a call begins with an `a`.
    names
        .into_iter()
        .find(|(name, _)| call_type == *name || call_type.strip_prefix('a') == Some(name))
        .map(|(_, api)| api)
}

/// Such a request never reached a model.
pub fn was_cached(row: Row) -> bool {
    is_its(row) && row.find("cache_hit").is_some_and(|hit| hit == true || hit == "True")
}

/// Gives the seconds after which the row's client hung up, if it did.
pub fn hung_up_after(entry: Entry, row: Row) -> Option<f64> {
    let metadata = row.find("metadata").and_then(|metadata| parsed(metadata).ok());
    let error = row.find("error_information").or(metadata.as_deref().map(|metadata| &metadata["error_information"]))?;
    let seconds = |key| entry.time(&[key]).ok()?.map(|(Time::Number(seconds, _) | Time::Date(seconds, _))| seconds);
    (error["error_code"] == "499").then_some(seconds("endTime")? - seconds("startTime")?)
}

/// Gives the body as the proxy received it.
pub fn body(row: Row, api: Option<Api>, keys: &mut Keys) -> Result<JsonObject> {
    let part = |key: &str| row.find(key).map(parsed).transpose().map(|value| value.unwrap_or_default().into_owned());
    let mut body = match part("proxy_server_request")? {
        // Older releases kept the whole HTTP request.
        Value::Object(mut request) if request.contains_key("body") => request.remove("body").unwrap_or_default(),
        Value::Object(request) if !request.is_empty() => request.into(),
        _ => {
            let body = rebuilt(row, api.unwrap_or(Api::Chat), part("model_parameters")?)?;
            keys.without_system += usize::from(api == Some(Api::Messages) && body["system"].is_null());
            body
        }
    };
    let text = body.to_string();
    if let Some((_, cure)) = LOSSES.iter().find(|(mark, _)| text.contains(mark)) {
        bail!(Unsendable((*cure).into()));
    }
    let mut body = body.as_object_mut().map(std::mem::take).unwrap_or_default();
    body.retain(|_, value| !value.is_null());
    keys.keep_the_requests(&mut body);
    Ok(body)
}

/// The standard payload has every kind of prompt as a list of messages, and the other keys apart.
fn rebuilt(row: Row, api: Api, parameters: Value) -> Result<Value> {
    let mut messages =
        match row.find("messages").map(|messages| parsed(messages).map_or(messages.clone(), |it| it.into_owned())) {
            Some(Value::Array(messages)) => messages,
            Some(Value::String(text)) => vec![json!({"role": "user", "content": text})],
            _ => Vec::new(),
        };
    ensure!(
        !messages.is_empty(),
        Unsendable("the log holds no prompt; set LiteLLM's store_prompts_in_spend_logs".into())
    );
    let is_unrouted = row.text("status").is_ok_and(|status| status == "failure")
        && parameters.as_object().is_none_or(JsonObject::is_empty);
    ensure!(
        !(is_unrouted && api != Api::Embeddings),
        Unsendable("LiteLLM refused the request before it logged the parameters".into())
    );
    let mut body = if parameters.is_object() { parameters } else { json!({}) };
    let extra = body.as_object_mut().and_then(|body| body.remove("extra_body"));
    for (key, value) in extra.iter().filter_map(Value::as_object).flatten() {
        body[key] = value.clone();
    }
    let content = |message: &Value| message.get("content").unwrap_or(message).clone();
    if api == Api::Messages && messages[0]["role"] == "system" {
        body["system"] = content(&messages.remove(0));
    }
    body[api.prompt_key()] = match &messages[..] {
        _ if api.has_roles() => messages.into(),
        [lone] => content(lone),
        several => several.iter().map(content).collect(),
    };
    // The group is the name that the client asked for.
    body["model"] =
        json!(["model_group", "model"].into_iter().find_map(|key| row.text(key).ok().filter(|name| !name.is_empty())));
    if row.find("stream").is_some_and(|stream| stream == true) {
        body["stream"] = true.into();
    }
    Ok(body)
}
