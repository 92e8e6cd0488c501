//! The events of `/v1/messages`.

use serde::Deserialize;
use serde_json::Value;

use crate::chunk::{self, Chunk, CompletionDetails, PromptParts, Text, Usage};

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    index: Option<Value>,
    /// An object in `message_start`, and text in some errors.
    message: Option<Value>,
    #[serde(borrow, alias = "content_block")]
    delta: Option<Block<'a>>,
    /// Dynamo sends it with every token.
    usage: Option<Counts>,
    error: Option<Value>,
}

/// A block of content as it opens, or what is added to it or to the message.
#[derive(Default, Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    text: Option<Text<'a>>,
    thinking: Option<Text<'a>>,
    partial_json: Option<Text<'a>>,
    id: Option<Value>,
    name: Option<String>,
    stop_reason: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    output_tokens_details: Option<CompletionDetails>,
}

pub fn read(data: &[u8]) -> Result<Chunk<'_>, String> {
    let event: Event = chunk::object(data)?;
    let (block, mut counts) = (event.delta.unwrap_or_default(), event.usage);
    let (mut chunk, item) = (Chunk::default(), event.index.as_ref().and_then(Value::as_u64));
    let kind = event.kind.as_ref().map_or(&[][..], |kind| &kind.0);
    match kind {
        b"message_start" => {
            let usage = event.message.as_ref().map_or(&Value::Null, |message| &message["usage"]);
            let opening = Option::<Counts>::deserialize(usage).map_err(|error| error.to_string())?;
            // Its count of output tokens is a placeholder, which would pass for the whole reply's.
            counts = opening.map(|counts| Counts { output_tokens: None, ..counts });
        }
        b"content_block_start" | b"content_block_delta" => {
            chunk = match block {
                Block { name: name @ Some(_), id, .. } => Chunk::of_call(event.index, id, name),
                Block { partial_json: text @ Some(_), .. } => Chunk::of_arguments(event.index, text),
                Block { thinking: text @ Some(_), .. } => Chunk::of_thought(text),
                Block { text, .. } => Chunk::of_answer(text),
            };
        }
        b"message_delta" => chunk = Chunk::of_finish(block.stop_reason),
        b"message_stop" => chunk.is_last = true,
        b"error" => return Ok(Chunk::of_error(event.error, data)),
        _ => {}
    }
    (chunk.error, chunk.item) = (event.error, item);
    chunk.may_be_whole = matches!(kind, b"message_start" | b"content_block_start");
    chunk.usage = counts.map(|counts| Usage {
        completion_tokens: counts.output_tokens,
        completion_tokens_details: counts.output_tokens_details,
        prompt_parts: PromptParts {
            uncached: counts.input_tokens,
            read_from_cache: counts.cache_read_input_tokens,
            written_to_cache: counts.cache_creation_input_tokens,
        },
        ..Usage::default()
    });
    Ok(chunk)
}
