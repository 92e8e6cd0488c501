//! Finding a request's body in a row of a log, and what the body says of itself.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use brixbench_api::{Api, pooling, prompt};
use brixbench_model::text::same_key;
use brixbench_model::{Class, Field};
use brixbench_store::rows::{self, Row};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::keys::{self, Keys};
use super::litellm;
use crate::schema::Schemas;
use crate::session::{Asked, Recorded};
use crate::workload::skipped::{self, Unsendable};

const PROMPTS: [&str; 4] = ["messages", "prompt", "input", "query"];

pub struct Body {
    /// It has the model that the body names, and streams unless its API cannot.
    pub recorded: Recorded,
    pub max_tokens: Option<u32>,
    /// A body that does not say so has `None`.
    pub streams: Option<bool>,
    pub has_images: bool,
}

/// What reading one body leaves for the next.
#[derive(Default)]
pub struct Bodies {
    pub keys: Keys,
    schemas: Schemas,
}

/// A log may hold JSON as text.
pub fn parsed(value: &Value) -> Result<Cow<'_, Value>> {
    let Value::String(text) = value else { return Ok(Cow::Borrowed(value)) };
    Ok(Cow::Owned(serde_json::from_str(&rows::mend_escapes(text))?))
}

impl Bodies {
    /// Gives the row's body, if it has one. The row's other keys are noted, but for those that the caller has `used`.
    pub fn find(&mut self, raw: &RawValue, row: Row, class: &Class, used: &[&str]) -> Result<Option<Body>> {
        let holder = row.first_of(&class.options.paths_of(Field::Body));
        let (route_key, route) = route(row, class)?.unzip();
        let is_litellms = litellm::is_its(row) && holder.is_none_or(|key| litellm::KEYS.contains(&key));
        let is_used = |key: &str| {
            let own = is_litellms.then_some(litellm::KEYS).into_iter().flatten().chain(holder).chain(route_key);
            // A key that holds a field is used, whatever else it holds.
            own.chain(used.iter().copied())
                .any(|path| same_key(key, path) || path.split_once('.').is_some_and(|it| same_key(key, it.0)))
        };
        let is_itself = !is_litellms && holder.is_none() && row.first_of(&PROMPTS).is_some();
        let is_sent = |key: &str| is_itself && keys::is_of_requests(key);
        self.keys.note_unused(row.keys().filter(|key| !is_used(key) && !is_sent(key)));

        let raw: Arc<RawValue> = match holder {
            _ if is_litellms => to_raw_value(&litellm::body(row, route, &mut self.keys)?)?.into(),
            Some(holder) => match row.get(holder)? {
                Value::String(text) => RawValue::from_string(rows::mend_escapes(text).into())
                    .with_context(|| format!("`{holder}` is not JSON"))?
                    .into(),
                _ => member(raw, holder).context(holder.to_owned())?.to_owned().into(),
            },
            None if is_itself => {
                let mut members = members_of(raw)?;
                members.retain(|key, _| is_sent(key));
                to_raw_value(&members)?.into()
            }
            None => return Ok(None),
        };
        let value = Value::deserialize(&*raw)?;
        let body = Row::of(&value).with_context(|| holder.unwrap_or_default().to_owned())?;
        let usual = if holder == Some("params") { Api::Messages } else { class.api };
        let api = route.map_or_else(|| api_of(if is_itself { row } else { body }, usual), Ok)?;
        let key = api.prompt_key();
        ensure!(value.get(key).is_some(), "{} needs `{key}`, spelt just so", api.path());
        check_sendable(body, &value, api)?;

        let limit = body.first_of(&[api.length_key(), "max_tokens"]).filter(|_| api.generates());
        let max_tokens = limit.map(|key| skipped::tokens(key, Some(body.number(key)?))).transpose()?;
        let inputs = (!api.generates())
            .then(|| (pooling::inputs(api, &value).len() as u32, pooling::results_wanted(api, &value)));
        let schema = self.schemas.of_request(&value).map_err(|_| Unsendable("its JSON schema is not valid".into()))?;
        let (asked, model) =
            (Asked { streams: api.generates(), inputs, schema }, value["model"].as_str().map(Into::into));
        Ok(Some(Body {
            recorded: Recorded { api, body: raw, tag: None, model, asked },
            max_tokens,
            streams: value["stream"].as_bool().or(is_litellms.then_some(false)),
            has_images: !prompt::images(&value[key]).is_empty(),
        }))
    }
}

/// Gives the key that names the row's route, and that route's API.
fn route<'k>(row: Row, class: &'k Class) -> Result<Option<(&'k str, Api)>> {
    let paths = class.options.paths_of(Field::Route);
    // One of the usual keys may hold something else, such as the name of a host.
    let names_a_route = |(key, text): &(&str, &str)| {
        text.contains('/') || (!text.is_empty() && (*key == "call_type" || paths.len() == 1))
    };
    let Some((key, text)) = paths.iter().filter_map(|key| Some((*key, row.text(key).ok()?))).find(names_a_route) else {
        return Ok(None);
    };
    // An access log has the protocol after the path.
    let api = text.split(' ').find_map(Api::of_endpoint).or(litellm::api_of(&text.trim().to_lowercase()));
    Ok(Some((key, api.ok_or_else(|| Unsendable(format!("`{key}` is no route for text, embeddings or rerank")))?)))
}

/// Follows a path as [`Row::find`] does, so that the body keeps its bytes.
fn member<'a>(raw: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    let members = members_of(raw).ok()?;
    let find = |name: &str| members.iter().find(|(key, _)| same_key(key, name)).map(|(_, value)| *value);
    find(path).or_else(|| path.match_indices('.').find_map(|(dot, _)| member(find(&path[..dot])?, &path[dot + 1..])))
}

fn members_of(raw: &RawValue) -> Result<BTreeMap<String, &RawValue>> {
    Ok(serde_json::from_str(raw.get())?)
}

fn api_of(body: Row, usual: Api) -> Result<Api> {
    let first_tool = body.list("tools").ok().and_then(<[Value]>::first);
    let is_anthropics = body.first_of(&["system", "stop_sequences"]).is_some()
        || first_tool.is_some_and(|tool| tool.get("input_schema").is_some());
    let is_embedding = body.first_of(&["encoding_format", "dimensions"]).is_some() || usual == Api::Embeddings;
    Ok(match body.first_of(&PROMPTS) {
        Some("messages") if is_anthropics || usual == Api::Messages => Api::Messages,
        Some("messages") => Api::Chat,
        // The Responses API has a `prompt` too, which names a stored template.
        _ if body.find("input").is_some() => {
            let is_list_of_texts =
                body.list("input").is_ok_and(|inputs| inputs.first().is_some_and(|it| !it.is_object()));
            let names_an_embedder = body.text("model").is_ok_and(|name| name.to_lowercase().contains("embed"));
            if is_embedding || is_list_of_texts || names_an_embedder { Api::Embeddings } else { Api::Responses }
        }
        Some("prompt") => Api::Completions,
        Some("query") => Api::Rerank,
        _ => bail!(Unsendable("the body holds no prompt".into())),
    })
}

fn check_sendable(body: Row, value: &Value, api: Api) -> Result<()> {
    let key = api.prompt_key();
    let prompt = body.find(key).unwrap_or(&Value::Null);
    ensure!(prompt.is_array() || prompt.is_string() || prompt.is_null(), "`{key}` must be a list or text");
    let parts = prompt.as_array().map_or(&[][..], Vec::as_slice);
    let is_empty = parts.is_empty() && prompt.as_str().is_none_or(str::is_empty);
    ensure!(!is_empty, Unsendable(format!("`{key}` is empty")));
    let inputs = pooling::inputs_key(api, value);
    ensure!(api.generates() || !pooling::inputs(api, value).is_empty(), Unsendable(format!("`{inputs}` is empty")));
    let is_batch = api == Api::Completions && parts.len() > 1 && !parts[0].is_number();
    let has_choices = body.number("n").is_ok_and(|choices| choices > 1.0);
    ensure!(!is_batch && !has_choices, Unsendable("several replies are asked for at once".into()));
    let is_continued = api == Api::Responses && body.first_of(&["previous_response_id", "conversation"]).is_some();
    ensure!(!is_continued, Unsendable("the request continues a response that only the old server has".into()));
    Ok(())
}
