//! The events of `/v1/responses`.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::chunk::{self, Chunk, CompletionDetails, PromptDetails, Text, Usage};

/// Only the type says what the other keys hold, so they are read after it.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    delta: Option<&'a RawValue>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    output_index: Option<Value>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Item {
    #[serde(rename = "type")]
    kind: Option<String>,
    call_id: Option<Value>,
    name: Option<String>,
}

#[derive(Default, Deserialize)]
struct Outcome<'a> {
    #[serde(borrow)]
    status: Option<Text<'a>>,
    incomplete_details: Option<Details<'a>>,
    usage: Option<Counts>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Details<'a> {
    #[serde(borrow)]
    reason: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    total_tokens: Option<u32>,
    input_tokens_details: Option<PromptDetails>,
    output_tokens_details: Option<CompletionDetails>,
}

pub fn read(data: &[u8]) -> Result<Chunk<'_>, String> {
    let event: Event = chunk::object(data)?;
    let item = event.output_index.as_ref().and_then(Value::as_u64);
    let chunk = match event.kind.as_ref().map_or(&[][..], |kind| &kind.0) {
        b"response.output_text.delta" | b"response.refusal.delta" | b"response.audio.transcript.delta" => {
            Chunk::of_answer(part(event.delta)?)
        }
        b"response.reasoning_text.delta" | b"response.reasoning.delta" | b"response.reasoning_summary_text.delta" => {
            Chunk::of_thought(part(event.delta)?)
        }
        b"response.function_call_arguments.delta"
        | b"response.custom_tool_call_input.delta"
        | b"response.mcp_call_arguments.delta"
        | b"response.shell_call_command.delta"
        | b"response.code_interpreter_call_code.delta" => Chunk::of_arguments(event.output_index, part(event.delta)?),
        b"response.output_item.added" => match part::<Item>(event.item)?.unwrap_or_default() {
            Item { kind: Some(kind), call_id, name } if kind == "function_call" => {
                Chunk::of_call(event.output_index, call_id, name)
            }
            _ => Chunk::default(),
        },
        b"response.completed" | b"response.incomplete" => last(part(event.response)?.unwrap_or_default()),
        b"response.failed" => failed(part::<Outcome>(event.response)?.unwrap_or_default().error),
        b"error" => Chunk::of_error(event.error, data),
        kind if kind.ends_with(b".done") => Chunk { error: event.error, ..Chunk::of_whole() },
        _ => Chunk { error: event.error, ..Chunk::default() },
    };
    Ok(Chunk { item, ..chunk })
}

fn part<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Result<Option<T>, String> {
    raw.map(|raw| serde_json::from_str(raw.get())).transpose().map_err(|error| error.to_string())
}

fn failed(error: Option<Value>) -> Chunk<'static> {
    Chunk::of_error(error, b"the response failed")
}

fn last(outcome: Outcome) -> Chunk {
    if outcome.status.as_ref().is_some_and(|status| *status.0 == *b"failed") {
        return failed(outcome.error);
    }
    let reason = outcome.incomplete_details.and_then(|details| details.reason).or(outcome.status);
    let usage = outcome.usage.map(|counts| Usage {
        prompt_tokens: counts.input_tokens,
        completion_tokens: counts.output_tokens,
        total_tokens: counts.total_tokens,
        prompt_tokens_details: counts.input_tokens_details,
        completion_tokens_details: counts.output_tokens_details,
        ..Usage::default()
    });
    Chunk { usage, error: outcome.error, is_last: true, may_be_whole: true, ..Chunk::of_finish(reason) }
}
