//! The JSON of a request.

use std::collections::BTreeMap;

use brixbench_api::Api;
use brixbench_api::prompt::{PromptWriter, Role};
use brixbench_model::{Class, JsonObject};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::response::Texts;
use crate::seed::{self, Purpose};
use crate::session::{Message, Prompt, Recorded, Turn};

/// Room for a request's head and its body's other keys.
const OVERHEAD_BYTES: usize = 2048;
/// Claude Code begins each request with such a text, which differs every time. vLLM drops a text that begins in this
/// way, and would keep a salted one.
const BILLING_HEADER: &str = "x-anthropic-billing-header";

/// One earlier turn of a conversation.
pub struct PastTurn {
    pub said: Message,
    /// `None` where it failed. The conversation goes on without it, so a failing server is offered no fewer requests.
    pub reply: Option<Texts>,
}

/// The keys that the flags set in each body of one API.
pub struct Members {
    api: Api,
    /// For a body of the client's own, each with a comma after it.
    written: String,
    /// What replaces a recorded body's keys. A null removes one.
    overrides: JsonObject,
}

impl Members {
    pub fn new(class @ Class { options, .. }: &Class, api: Api, streams: bool) -> Self {
        let flags = [
            ("stream", json!(streams)),
            ("stream_options", json!((streams && !api.has_last_event()).then(|| json!({"include_usage": true})))),
            ("ignore_eos", json!(options.ignore_eos.then_some(true))),
            ("logprobs", json!(options.logprobs)),
            ("chat_template_kwargs", json!(options.chat_template_kwargs.as_ref().filter(|_| api.has_roles()))),
            ("temperature", json!(options.temperature)),
            ("top_p", json!(options.top_p)),
            ("top_k", json!(options.top_k)),
            ("min_p", json!(options.min_p)),
            ("frequency_penalty", json!(options.frequency_penalty)),
            ("presence_penalty", json!(options.presence_penalty)),
            ("repetition_penalty", json!(options.repetition_penalty)),
        ];
        let set = flags.into_iter().filter(|(_, value)| api.generates() && !value.is_null());
        let mut overrides: JsonObject = set.map(|(key, value)| (key.into(), value)).collect();
        // In a log of several kinds, the extra keys are meant for the requests that are like the backend's.
        overrides.extend(
            options.extra_body.clone().filter(|_| api.generates() == class.api.generates()).unwrap_or_default(),
        );
        if !streams && api.generates() {
            overrides.insert("stream_options".into(), Value::Null);
        }

        let mut own = overrides.clone();
        match api {
            Api::Completions => _ = own.entry("repetition_penalty").or_insert(json!(1.0)),
            Api::Responses => _ = own.entry("store").or_insert(json!(false)),
            Api::Chat | Api::Messages | Api::Embeddings | Api::Rerank => {}
        }
        // So a null in `--extra-body` removes a key that a strict server refuses.
        own.retain(|_, value| !value.is_null());
        Self { api, written: own.iter().map(|(key, value)| format!("{}:{value},", json!(key))).collect(), overrides }
    }

    /// `model` is JSON.
    pub fn write(&self, model: Option<&str>, history: &[PastTurn], turn: &Turn, body: &mut Vec<u8>) {
        body.push(b'{');
        if let Some(model) = model {
            body.extend_from_slice(format!("\"model\":{model},").as_bytes());
        }
        match &turn.prompt {
            Prompt::Message(said) => {
                self.write_settings(turn, body);
                write_conversation(PromptWriter::new(self.api, br"\n", body), history, said);
            }
            Prompt::Blocks(prompt) => {
                self.write_settings(turn, body);
                prompt.write(PromptWriter::new(self.api, b" ", body));
            }
            Prompt::Batch { query, texts } => {
                self.write_settings(turn, body);
                let inputs = match (query, &texts[..]) {
                    (Some(query), _) => format!(r#""query":{},"documents":{}"#, json!(query), json!(texts)),
                    (None, [lone]) => format!(r#""input":{}"#, json!(lone)),
                    (None, _) => format!(r#""input":{}"#, json!(texts)),
                };
                body.extend_from_slice(inputs.as_bytes());
            }
            Prompt::Recorded(recorded) => self.write_recorded(recorded, turn.max_tokens, body),
        }
        body.push(b'}');
    }

    fn write_settings(&self, turn: &Turn, body: &mut Vec<u8>) {
        let key = self.api.length_key();
        if let Some(tokens) = turn.max_tokens.filter(|_| !self.overrides.contains_key(key)) {
            body.extend_from_slice(format!("\"{key}\":{tokens},").as_bytes());
        }
        body.extend_from_slice(self.written.as_bytes());
    }

    /// Whatever is not changed is copied byte for byte.
    fn write_recorded(&self, recorded: &Recorded, max_tokens: Option<u32>, body: &mut Vec<u8>) {
        // It was an object when its file was read.
        let written: BTreeMap<String, &RawValue> = serde_json::from_str(recorded.body.get()).unwrap_or_default();
        let mut changed = JsonObject::new();
        let keys = [self.api.length_key(), "max_tokens"];
        if keys.iter().any(|key| self.overrides.contains_key(*key)) {
            changed.extend(keys.map(|key| (key.into(), Value::Null)));
        } else if let Some(tokens) = max_tokens {
            let is_stated = |key: &&str| written.get(*key).is_some_and(|value| value.get() != "null");
            changed.insert(keys.into_iter().find(is_stated).unwrap_or(keys[0]).into(), tokens.into());
        }
        if let Some(tag) = &recorded.tag {
            changed.extend(self.api.prompt_keys().iter().find_map(|key| {
                let mut value: Value = serde_json::from_str(written.get(*key)?.get()).ok()?;
                let is_tagged = match &mut value {
                    // Each text to embed is a prompt of its own.
                    Value::Array(inputs) if self.api == Api::Embeddings && !inputs.first()?.is_number() => {
                        inputs.iter_mut().fold(false, |any, input| tag_first_text(input, tag) | any)
                    }
                    value => tag_first_text(value, tag),
                };
                is_tagged.then(|| ((*key).into(), value))
            }));
        }
        changed.extend(self.overrides.clone());
        if !recorded.asked.streams && !written.contains_key("stream") {
            changed.remove("stream");
        }

        let mut add = |key: &str, value: &str| {
            for piece in [&json!(key).to_string(), ":", value, ","] {
                body.extend_from_slice(piece.as_bytes());
            }
        };
        for (key, value) in written.iter().filter(|(key, _)| *key != "model" && !changed.contains_key(*key)) {
            add(key, value.get());
        }
        for (key, value) in changed.iter().filter(|(_, value)| !value.is_null()) {
            add(key, &value.to_string());
        }
        body.pop_if(|last| *last == b',');
    }
}

pub fn likely_bytes(history: &[PastTurn], turn: &Turn) -> usize {
    let of_said = |said: &Message| said.text.len() + said.system.as_ref().map_or(0, String::len);
    let of_reply = |reply: &Texts| reply.answer.len() + reply.other.len();
    let earlier = history.iter().map(|each| of_said(&each.said) + each.reply.as_ref().map_or(0, of_reply));
    OVERHEAD_BYTES
        + match &turn.prompt {
            Prompt::Message(said) => of_said(said) + earlier.sum::<usize>(),
            Prompt::Recorded(recorded) => recorded.body.get().len(),
            Prompt::Blocks(prompt) => prompt.likely_bytes(turn.tokens),
            Prompt::Batch { texts, .. } => texts.iter().map(String::len).sum(),
        }
}

fn write_conversation(mut writer: PromptWriter, history: &[PastTurn], next: &Message) {
    if let Some(system) = &history.first().map_or(next, |first| &first.said).system {
        writer.text(Role::System, system);
    }
    for PastTurn { said, reply } in history {
        if let Some(reply) = reply {
            writer.text(Role::User, &said.text);
            writer.reply(&reply.answer, &reply.calls);
        }
    }
    if next.images.is_empty() {
        writer.text(Role::User, &next.text);
    } else {
        writer.with_images(&next.text, next.images.iter().map(|image| |body: &mut Vec<u8>| image.write_url(body)));
    }
    writer.finish();
}

/// Says whether there was a text, or a prompt of token ids.
fn tag_first_text(value: &mut Value, tag: &str) -> bool {
    match value {
        Value::String(text) if text.starts_with(BILLING_HEADER) => false,
        Value::String(text) => {
            *text = format!("{tag} {text}");
            true
        }
        // Every vocabulary has the ids of single bytes, so one of those stands for each word of the tag.
        Value::Array(ids) if ids.first().is_some_and(Value::is_u64) => {
            let id = |word: &str| 32 + seed::number(Purpose::Salt, &Vec::from_iter(word.bytes().map(u64::from))) % 224;
            ids.splice(..0, tag.split_whitespace().map(|word| id(word).into()));
            true
        }
        Value::Array(parts) => parts.iter_mut().any(|part| tag_first_text(part, tag)),
        _ => ["content", "text"].iter().any(|key| value.get_mut(key).is_some_and(|part| tag_first_text(part, tag))),
    }
}
