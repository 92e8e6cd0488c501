//! A conversation, written straight into a request's body in the form that its API takes.

use serde_json::{Value, json};

use crate::Api;

/// What every call is answered with, since servers refuse a history in which one has no result.
const TOOL_RESULT: &str = "ok";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Only as the first message.
    System,
    User,
    Assistant,
}

/// A tool call that a reply made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

/// Writes members of a JSON object, with no comma before or after them.
pub struct PromptWriter<'a> {
    api: Api,
    body: &'a mut Vec<u8>,
    /// What stands between messages in a completion's prompt, as JSON writes it.
    joiner: &'static [u8],
    is_open: bool,
}

impl<'a> PromptWriter<'a> {
    pub fn new(api: Api, joiner: &'static [u8], body: &'a mut Vec<u8>) -> Self {
        Self { api, body, joiner, is_open: false }
    }

    pub fn text(&mut self, role: Role, text: &str) {
        let quoted = Value::from(text).to_string();
        self.escaped(role, |body| body.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]));
    }

    /// `write` adds the inside of a JSON string. Every server takes a string, and only some a list of parts.
    pub fn escaped(&mut self, role: Role, write: impl FnOnce(&mut Vec<u8>)) {
        let (before, after): (&[u8], &[u8]) = match (self.api, role) {
            (Api::Completions | Api::Embeddings | Api::Rerank, _) => (b"", b""),
            (Api::Messages, Role::System) => (br#""system":""#, br#"","#),
            (_, Role::System) => (br#"{"role":"system","content":""#, br#""}"#),
            (_, Role::User) => (br#"{"role":"user","content":""#, br#""}"#),
            (_, Role::Assistant) => (br#"{"role":"assistant","content":""#, br#""}"#),
        };
        if (self.api, role) != (Api::Messages, Role::System) {
            self.next();
        }
        self.body.extend_from_slice(before);
        write(self.body);
        self.body.extend_from_slice(after);
    }

    /// A user's message of chat. Each of the `images` adds the inside of a URL's JSON string.
    pub fn with_images(&mut self, text: &str, images: impl Iterator<Item = impl FnOnce(&mut Vec<u8>)>) {
        self.next();
        let opening = format!(r#"{{"role":"user","content":[{}"#, json!({"type": "text", "text": text}));
        self.body.extend_from_slice(opening.as_bytes());
        for write in images {
            self.body.extend_from_slice(br#",{"type":"image_url","image_url":{"url":""#);
            write(self.body);
            self.body.extend_from_slice(br#""}}"#);
        }
        self.body.extend_from_slice(b"]}");
    }

    /// What the server answered, and a result for each of its calls.
    pub fn reply(&mut self, text: &str, calls: &[Call]) {
        let has_text = !text.is_empty();
        let messages: Vec<Value> = match self.api {
            _ if calls.is_empty() => return self.text(Role::Assistant, text),
            Api::Completions | Api::Embeddings | Api::Rerank => return self.text(Role::Assistant, text),
            Api::Chat => {
                let made = calls.iter().map(|call| {
                    let function = json!({"name": call.name, "arguments": call.whole_arguments()});
                    json!({"id": call.id, "type": "function", "function": function})
                });
                let reply = json!({"role": "assistant", "content": text, "tool_calls": Value::from_iter(made)});
                let result = |call: &Call| json!({"role": "tool", "tool_call_id": call.id, "content": TOOL_RESULT});
                std::iter::once(reply).chain(calls.iter().map(result)).collect()
            }
            Api::Responses => {
                let made = calls.iter().map(|call| {
                    let arguments = call.whole_arguments();
                    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments})
                });
                let result =
                    |call: &Call| json!({"type": "function_call_output", "call_id": call.id, "output": TOOL_RESULT});
                let said = has_text.then(|| json!({"role": "assistant", "content": text}));
                said.into_iter().chain(made).chain(calls.iter().map(result)).collect()
            }
            Api::Messages => {
                let made = calls.iter().map(|call| {
                    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.input().unwrap_or(json!({}))})
                });
                let result =
                    |call: &Call| json!({"type": "tool_result", "tool_use_id": call.id, "content": TOOL_RESULT});
                let said = has_text.then(|| json!({"type": "text", "text": text}));
                vec![
                    json!({"role": "assistant", "content": Value::from_iter(said.into_iter().chain(made))}),
                    json!({"role": "user", "content": Value::from_iter(calls.iter().map(result))}),
                ]
            }
        };
        for message in messages {
            self.next();
            self.body.extend_from_slice(message.to_string().as_bytes());
        }
    }

    pub fn finish(mut self) {
        if !self.is_open {
            self.next();
        }
        self.body.push(if self.api.has_roles() { b']' } else { b'"' });
    }

    fn next(&mut self) {
        if std::mem::replace(&mut self.is_open, true) {
            self.body.extend_from_slice(if self.api.has_roles() { b"," } else { self.joiner });
        } else {
            let opening = if self.api.has_roles() { '[' } else { '"' };
            self.body.extend_from_slice(format!("\"{}\":{opening}", self.api.prompt_key()).as_bytes());
        }
    }
}

impl Call {
    fn input(&self) -> Option<Value> {
        serde_json::from_str(&self.arguments).ok().filter(Value::is_object)
    }

    /// The limit on a reply may cut them short, and vLLM refuses a history whose arguments are not JSON.
    fn whole_arguments(&self) -> &str {
        if self.input().is_some() { &self.arguments } else { "{}" }
    }
}

/// The keys under which any API's messages hold what a model reads.
const TEXT_KEYS: [&str; 9] =
    ["content", "text", "thinking", "tool_calls", "function", "arguments", "input", "output", "summary"];

/// Visits what a message, or a list of them, says, in order. Roles, ids and images are left out.
pub fn visit_texts(part: &Value, visit: &mut impl FnMut(&str)) {
    match part {
        Value::String(text) => visit(text),
        Value::Array(parts) => parts.iter().for_each(|part| visit_texts(part, visit)),
        _ => TEXT_KEYS.iter().filter_map(|key| part.get(key)).for_each(|part| visit_texts(part, visit)),
    }
}

/// Gives the parts of any API's messages that are images.
pub fn images(part: &Value) -> Vec<&Value> {
    match part {
        Value::Array(parts) => parts.iter().flat_map(images).collect(),
        _ if matches!(part["type"].as_str(), Some("image_url" | "input_image" | "image")) => vec![part],
        _ => part.get("content").map(images).unwrap_or_default(),
    }
}
