//! The replies of `/v1/responses` and `/v1/messages`, with the events that vLLM sends and fewer of their keys.

use std::io;

use serde_json::{Value, json};

use crate::http::Wire;
use crate::reply::{Counts, Text};

pub struct TypedReply {
    pub form: Form,
    pub serial: u64,
    pub model: String,
    pub says: Text,
    pub sent_events: u64,
}

#[derive(Clone, Copy)]
pub enum Form {
    Responses,
    Messages,
}

impl TypedReply {
    /// Each event's `type` is also its name.
    pub async fn send(&mut self, wire: &mut Wire, events: impl IntoIterator<Item = Value>) -> io::Result<()> {
        for mut event in events {
            if let Form::Responses = self.form {
                event["sequence_number"] = self.sent_events.into();
            }
            self.sent_events += 1;
            wire.event(event["type"].as_str(), &[&event.to_string()]).await?;
        }
        Ok(())
    }

    pub fn opening(&self, prompt_tokens: u32) -> Vec<Value> {
        match self.form {
            Form::Responses => {
                let response = json!({"id": self.id(), "object": "response", "model": self.model, "status": "in_progress", "output": []});
                let item = json!({"id": self.item_id(), "type": "message", "role": "assistant", "status": "in_progress", "content": []});
                vec![
                    json!({"type": "response.created", "response": response}),
                    json!({"type": "response.in_progress", "response": response}),
                    json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
                    self.of_part("response.content_part.added", "part", output_text("")),
                ]
            }
            Form::Messages => {
                let message = json!({
                    "id": self.id(), "type": "message", "role": "assistant", "content": [], "model": self.model,
                    "stop_reason": null, "usage": {"input_tokens": prompt_tokens, "output_tokens": 0},
                });
                vec![
                    json!({"type": "message_start", "message": message}),
                    json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
                ]
            }
        }
    }

    pub fn token(&self, text: &str) -> Value {
        match self.form {
            Form::Responses => self.of_part("response.output_text.delta", "delta", text.into()),
            Form::Messages => {
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
            }
        }
    }

    pub fn closing(&self, counts: Counts) -> Vec<Value> {
        let whole = self.whole(counts);
        match self.form {
            Form::Responses => {
                let item = &whole["output"][0];
                vec![
                    self.of_part("response.output_text.done", "text", item["content"][0]["text"].clone()),
                    self.of_part("response.content_part.done", "part", item["content"][0].clone()),
                    json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
                    json!({"type": "response.incomplete", "response": whole}),
                ]
            }
            Form::Messages => vec![
                json!({"type": "content_block_stop", "index": 0}),
                json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": whole["usage"]}),
                json!({"type": "message_stop"}),
            ],
        }
    }

    pub fn whole(&self, counts: Counts) -> Value {
        let Counts { prompt, cached, output } = counts;
        let text = self.says.whole(output);
        match self.form {
            Form::Responses => json!({
                "id": self.id(), "object": "response", "created_at": 0, "model": self.model, "status": "incomplete",
                "incomplete_details": {"reason": "max_output_tokens"},
                "output": [{
                    "id": self.item_id(), "type": "message", "role": "assistant", "status": "incomplete",
                    "content": [output_text(&text)],
                }],
                "usage": {
                    "input_tokens": prompt, "input_tokens_details": {"cached_tokens": cached},
                    "output_tokens": output, "output_tokens_details": {"reasoning_tokens": 0},
                    "total_tokens": prompt + output,
                },
            }),
            Form::Messages => json!({
                "id": self.id(), "type": "message", "role": "assistant", "model": self.model,
                "content": [{"type": "text", "text": text}], "stop_reason": "max_tokens",
                "usage": {
                    "input_tokens": prompt - cached, "cache_read_input_tokens": cached,
                    "cache_creation_input_tokens": 0, "output_tokens": output,
                },
            }),
        }
    }

    fn of_part(&self, kind: &str, key: &str, value: Value) -> Value {
        json!({"type": kind, "item_id": self.item_id(), "output_index": 0, "content_index": 0, key: value})
    }

    fn id(&self) -> String {
        match self.form {
            Form::Responses => format!("resp_{:016x}", self.serial),
            Form::Messages => self.item_id(),
        }
    }

    fn item_id(&self) -> String {
        format!("msg_{:016x}", self.serial)
    }
}

fn output_text(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": []})
}
