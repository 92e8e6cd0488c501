//! The JSON of completions and chat replies, shaped like vLLM's.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::api::Body;
use crate::prompt::BLOCK_TOKENS;

/// Of unequal length, as real tokens are.
const WORDS: [&str; 8] = [" this", " is", " simulated", " text", " from", " a", " pretend", " engine"];

/// What a reply says: stock words, of which the first gives way to the code word that a probe asked for. A reply to a
/// JSON schema is its value in the first token, and then spaces.
pub struct Text {
    /// It is given as it is, and as the inside of a JSON string.
    first: Option<[String; 2]>,
    words: &'static [&'static str],
}

impl Text {
    pub fn new(code_word: Option<u32>) -> Self {
        Self { first: code_word.map(|word| [format!(" {word}"), format!(" {word}")]), words: &WORDS }
    }

    pub fn of_json(value: &Value) -> Self {
        Self { first: Some([value.to_string(), escaped(&value.to_string())]), words: &[" "] }
    }

    pub fn word(&self, index: u32) -> &str {
        self.form(index, 0)
    }

    pub fn escaped_word(&self, index: u32) -> &str {
        self.form(index, 1)
    }

    fn form(&self, index: u32, form: usize) -> &str {
        self.first.as_ref().filter(|_| index == 0).map_or(self.words[index as usize % self.words.len()], |it| &it[form])
    }

    pub fn whole(&self, tokens: u32) -> String {
        (0..tokens).map(|index| self.word(index)).collect()
    }
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

pub fn error(message: &str, status: u16) -> String {
    json!({ "error": { "message": message, "type": "SimulatorError", "param": null, "code": status } }).to_string()
}

#[derive(Clone, Copy)]
pub struct Counts {
    pub prompt: u32,
    pub cached: u32,
    pub output: u32,
}

fn usage(counts: Counts) -> Value {
    json!({
        "prompt_tokens": counts.prompt,
        "total_tokens": counts.prompt + counts.output,
        "completion_tokens": counts.output,
        "prompt_tokens_details": { "cached_tokens": counts.cached },
    })
}

/// Where a decode engine can fetch a prompt's KV cache. No such channel is open; the decode engine only takes its time.
pub fn kv_transfer_params(prompt_tokens: u32, serial: u64) -> Value {
    let blocks: Vec<_> = (0..prompt_tokens.div_ceil(BLOCK_TOKENS).max(1)).collect();
    json!({
        "do_remote_prefill": true,
        "do_remote_decode": false,
        "remote_block_ids": [blocks],
        "remote_engine_id": "simulated",
        "remote_request_id": format!("cmpl-{serial:032x}"),
        "remote_host": "localhost",
        "remote_port": 5600,
        "tp_size": 1,
    })
}

/// One reply's JSON in pieces, so that a token's event is only copied together.
pub struct Reply {
    /// Up to the bracket that opens `choices`.
    envelope: String,
    before_text: &'static str,
    after_text: &'static str,
    wants_usage: bool,
    pub is_chat: bool,
    pub says: Text,
}

impl Reply {
    pub fn new(is_chat: bool, body: &Body, serial: u64, model: &str, says: Text) -> Self {
        let (id, object, before_text, after_text) = match (is_chat, body.streams()) {
            (false, _) => ("cmpl", "text_completion", r#""text":""#, "\""),
            (true, true) => ("chatcmpl", "chat.completion.chunk", r#""delta":{"content":""#, "\"}"),
            (true, false) => ("chatcmpl", "chat.completion", r#""message":{"role":"assistant","content":""#, "\"}"),
        };
        let created = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let model = Value::from(model);
        let envelope = format!(
            r#"{{"id":"{id}-{serial:032x}","object":"{object}","created":{created},"model":{model},"choices":["#
        );
        Self { envelope, before_text, after_text, wants_usage: body.wants_usage(), is_chat, says }
    }

    /// The chunk that opens a chat stream.
    pub fn role(&self) -> [&str; 2] {
        [
            &self.envelope,
            r#"{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]}"#,
        ]
    }

    /// `text` must need no escaping.
    pub fn text<'a>(&'a self, text: &'a str, is_last: bool) -> [&'a str; 7] {
        let finish = if is_last {
            r#","logprobs":null,"finish_reason":"length"}]"#
        } else {
            r#","logprobs":null,"finish_reason":null}]"#
        };
        [&self.envelope, r#"{"index":0,"#, self.before_text, text, self.after_text, finish, "}"]
    }

    /// The chunk that reports usage, if the request asked for it.
    pub fn usage(&self, counts: Counts) -> Option<String> {
        self.wants_usage.then(|| format!(r#"{}],"usage":{}}}"#, self.envelope, usage(counts)))
    }

    /// A reply that is not streamed.
    pub fn whole(&self, counts: Counts, handover: Option<&Value>) -> String {
        let (text, usage) = (escaped(&self.says.whole(counts.output)), usage(counts));
        let [unclosed @ .., _] = self.text(&text, true);
        let handover = handover.map(|params| format!(r#","kv_transfer_params":{params}"#)).unwrap_or_default();
        format!(r#"{},"usage":{usage}{handover}}}"#, unclosed.concat())
    }
}
