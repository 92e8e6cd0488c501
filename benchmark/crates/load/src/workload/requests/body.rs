//! Finding a request's body in a row of a log, and what the body says of itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use brixbench_api::Api;
use brixbench_model::text::same_key;
use brixbench_store::rows::Row;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::session::Recorded;
use crate::workload::skipped::{self, Unsendable};

/// Where a row holds its body: in OpenAI's batches, in AIPerf's rows, and in Anthropic's batches.
const HOLDERS: [&str; 3] = ["body", "payload", "params"];
const PROMPTS: [&str; 3] = ["messages", "prompt", "input"];
/// Keys of a row that is its own body which are about the request, and not for the server.
const NOTES: [&str; 9] = [
    "timestamp",
    "delay",
    "session_id",
    "output_length",
    "output_tokens",
    "input_length",
    "custom_id",
    "method",
    "url",
];

/// Gives the row's body, if it has one, and the limit on the reply that the body states.
///
/// `usual` settles which API a list of messages is in, if nothing else does.
pub fn find(raw: &RawValue, row: Row, usual: Api) -> Result<Option<(Recorded, Option<u32>)>> {
    let mut members = members_of(raw)?;
    let parsed: Value;
    let (body, raw): (Row, Arc<RawValue>) = match row.first_of(&HOLDERS) {
        Some(holder) => match row.get(holder)? {
            // A log may hold it as text.
            Value::String(text) => {
                parsed = serde_json::from_str(text).with_context(|| format!("`{holder}` is not JSON"))?;
                (Row::of(&parsed).context(holder)?, RawValue::from_string(text.clone())?.into())
            }
            value => {
                let raw = members.iter().find(|(key, _)| same_key(key, holder)).context(holder)?.1;
                (Row::of(value).context(holder)?, (*raw).to_owned().into())
            }
        },
        None if row.first_of(&PROMPTS).is_some() => {
            members.retain(|key, _| !NOTES.iter().any(|note| same_key(key, note)));
            (row, to_raw_value(&members)?.into())
        }
        None => return Ok(None),
    };
    let api = match row.text("url") {
        Ok(url) => Api::of_endpoint(url).ok_or_else(|| Unsendable("`url` is no route that generates text".into()))?,
        Err(_) => api_of(body, if row.find("params").is_some() { Api::Messages } else { usual })?,
    };
    let key = api.prompt_key();
    ensure!(members_of(&raw)?.contains_key(key), "{} needs `{key}`, spelt just so", api.path());
    check_sendable(body, api)?;
    let limit = body.first_of(&[api.length_key(), "max_tokens"]);
    let max_tokens = limit.map(|key| skipped::tokens(key, Some(body.number(key)?))).transpose()?;
    Ok(Some((Recorded { api, body: raw, tag: None }, max_tokens)))
}

fn members_of(raw: &RawValue) -> Result<BTreeMap<String, &RawValue>> {
    Ok(serde_json::from_str(raw.get())?)
}

fn api_of(body: Row, usual: Api) -> Result<Api> {
    let first_tool = body.list("tools").ok().and_then(<[Value]>::first);
    let is_anthropics = body.first_of(&["system", "stop_sequences"]).is_some()
        || first_tool.is_some_and(|tool| tool.get("input_schema").is_some());
    let is_embedding = body.first_of(&["encoding_format", "dimensions"]).is_some();
    Ok(match body.first_of(&PROMPTS) {
        Some("messages") if is_anthropics || usual == Api::Messages => Api::Messages,
        Some("messages") => Api::Chat,
        // The Responses API has a `prompt` too, which names a stored template.
        _ if body.find("input").is_some() && !is_embedding => Api::Responses,
        Some("prompt") => Api::Completions,
        _ => bail!(Unsendable("the body asks for no text to be generated".into())),
    })
}

fn check_sendable(body: Row, api: Api) -> Result<()> {
    let key = api.prompt_key();
    let prompt = body.find(key).unwrap_or(&Value::Null);
    ensure!(prompt.is_array() || prompt.is_string() || prompt.is_null(), "`{key}` must be a list or text");
    let parts = prompt.as_array().map_or(&[][..], Vec::as_slice);
    let is_empty = parts.is_empty() && prompt.as_str().is_none_or(str::is_empty);
    ensure!(!is_empty, Unsendable(format!("`{key}` is empty")));
    let is_batch = api == Api::Completions && parts.len() > 1 && !parts[0].is_number();
    let has_choices = body.number("n").is_ok_and(|choices| choices > 1.0);
    ensure!(!is_batch && !has_choices, Unsendable("several replies are asked for at once".into()));
    let is_continued = api == Api::Responses && body.first_of(&["previous_response_id", "conversation"]).is_some();
    ensure!(!is_continued, Unsendable("the request continues a response that only the old server has".into()));
    Ok(())
}
