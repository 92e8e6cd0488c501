//! The JSON of one event, as servers of completions and chat send it. The other APIs' events are put in this form.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::Value;

#[derive(Default, Deserialize)]
pub struct Chunk<'a> {
    #[serde(borrow, rename = "choices")]
    pub choice: Option<FirstChoice<'a>>,
    pub usage: Option<Usage>,
    pub(crate) error: Option<Value>,
    /// The reply is whole with it.
    #[serde(skip)]
    pub is_last: bool,
    /// The position of the output item or the content block that the event is about.
    #[serde(skip)]
    pub item: Option<u64>,
    /// The event may state that item, or the reply, in full. [`crate::whole::read`] gives that output.
    #[serde(skip)]
    pub may_be_whole: bool,
    /// Older vLLM and SGLang send `{"object": "error", "message": ...}`.
    pub(crate) object: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
pub struct Choice<'a> {
    #[serde(borrow)]
    pub text: Option<Text<'a>>,
    pub delta: Option<Delta<'a>>,
    /// A gateway that cannot stream sends the whole reply in one chunk.
    message: Option<IgnoredAny>,
    pub finish_reason: Option<Text<'a>>,
    /// Moonshot puts the counts here.
    pub usage: Option<Usage>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
pub struct Delta<'a> {
    pub role: Option<IgnoredAny>,
    #[serde(borrow)]
    pub content: Option<Text<'a>>,
    pub reasoning: Option<Text<'a>>,
    pub reasoning_content: Option<Text<'a>>,
    /// OpenRouter and MiniMax send a list of typed parts.
    pub reasoning_details: Option<Text<'a>>,
    pub refusal: Option<Text<'a>>,
    pub tool_calls: Option<Vec<ToolCall>>,
    pub function_call: Option<Function>,
}

#[derive(Deserialize)]
pub struct ToolCall {
    /// Which of a reply's calls this is a piece of.
    pub index: Option<Value>,
    pub id: Option<Value>,
    pub function: Option<Function>,
}

#[derive(Deserialize)]
pub struct Function {
    pub name: Option<String>,
    pub arguments: Option<Value>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Usage {
    pub prompt_tokens: Option<u32>,
    pub completion_tokens: Option<u32>,
    pub total_tokens: Option<u32>,
    pub prompt_tokens_details: Option<PromptDetails>,
    pub completion_tokens_details: Option<CompletionDetails>,
    /// DeepSeek's name for `cached_tokens`.
    pub prompt_cache_hit_tokens: Option<u32>,
    #[serde(skip)]
    pub prompt_parts: PromptParts,
}

impl Usage {
    pub fn reasoning_tokens(self) -> Option<u32> {
        self.completion_tokens_details?.reasoning_tokens
    }

    /// Includes the reasoning, which xAI and gateways in front of Gemini count beside the completion and not within it.
    pub fn output_tokens(self) -> Option<u32> {
        let (completion, reasoning) = (self.completion_tokens?, self.reasoning_tokens().unwrap_or(0));
        let both = completion.saturating_add(reasoning);
        let total_has_both =
            self.total_tokens.zip(self.prompt_tokens).is_some_and(|(all, prompt)| all.saturating_sub(prompt) == both);
        Some(if total_has_both || reasoning > completion { both } else { completion })
    }
}

/// `/v1/messages` counts a prompt in three parts, and an event may tell any of them.
#[derive(Clone, Copy, Default)]
pub struct PromptParts {
    pub uncached: Option<u32>,
    pub read_from_cache: Option<u32>,
    pub written_to_cache: Option<u32>,
}

impl PromptParts {
    pub fn sum(self) -> u32 {
        [self.uncached, self.read_from_cache, self.written_to_cache].into_iter().flatten().fold(0, u32::saturating_add)
    }

    pub fn over(self, earlier: Self) -> Self {
        Self {
            uncached: self.uncached.or(earlier.uncached),
            read_from_cache: self.read_from_cache.or(earlier.read_from_cache),
            written_to_cache: self.written_to_cache.or(earlier.written_to_cache),
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
pub struct PromptDetails {
    pub cached_tokens: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct CompletionDetails {
    #[serde(alias = "thinking_tokens")]
    pub reasoning_tokens: Option<u32>,
}

pub(crate) fn read(data: &[u8]) -> Result<Chunk<'_>, String> {
    let mut chunk: Chunk = object(data)?;
    chunk.may_be_whole = chunk.choice.as_ref().is_some_and(|choice| choice.0.message.is_some());
    Ok(chunk)
}

pub(crate) fn object<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, String> {
    let text = std::str::from_utf8(data).map_err(|_| "it is not UTF-8")?;
    // serde would take an array for the fields in order.
    if !text.starts_with('{') {
        return Err("it is not a JSON object".into());
    }
    serde_json::from_str(text).map_err(|error| error.to_string())
}

impl<'a> Choice<'a> {
    pub(crate) fn of_delta(delta: Delta<'a>) -> Self {
        Self { delta: Some(delta), ..Self::default() }
    }
}

impl<'a> Chunk<'a> {
    /// An empty text is no token in the APIs whose events are typed, since their servers hold back half a character.
    pub(crate) fn of_answer(text: Option<Text<'a>>) -> Self {
        Self::of_delta(Delta { content: text.filter(|text| !text.0.is_empty()), ..Delta::default() })
    }

    pub(crate) fn of_thought(text: Option<Text<'a>>) -> Self {
        Self::of_delta(Delta { reasoning: text, ..Delta::default() })
    }

    pub(crate) fn of_call(index: Option<Value>, id: Option<Value>, name: Option<String>) -> Self {
        let function = Some(Function { name, arguments: None });
        Self::of_delta(Delta { tool_calls: Some(vec![ToolCall { index, id, function }]), ..Delta::default() })
    }

    pub(crate) fn of_arguments(index: Option<Value>, text: Option<Text>) -> Self {
        let arguments = text.map(|text| String::from_utf8_lossy(&text.0).into());
        let function = Some(Function { name: None, arguments });
        Self::of_delta(Delta { tool_calls: Some(vec![ToolCall { index, id: None, function }]), ..Delta::default() })
    }

    pub(crate) fn of_whole() -> Self {
        Self { may_be_whole: true, ..Self::default() }
    }

    fn of_delta(delta: Delta<'a>) -> Self {
        Self { choice: Some(FirstChoice(Choice::of_delta(delta))), ..Self::default() }
    }

    pub(crate) fn of_finish(finish_reason: Option<Text<'a>>) -> Self {
        Self { choice: Some(FirstChoice(Choice { finish_reason, ..Choice::default() })), ..Self::default() }
    }

    pub(crate) fn of_error(error: Option<Value>, data: &[u8]) -> Self {
        let error = error.filter(|error| !is_blank(error)).unwrap_or_else(|| message_of(data).into());
        Self { error: Some(error), ..Self::default() }
    }

    /// The server's message, if this chunk, parsed from `data`, reports an error.
    pub fn error(&self, data: &[u8]) -> Option<String> {
        let of_choice = self.choice.as_ref().and_then(|choice| choice.0.error.as_ref());
        match self.error.iter().chain(of_choice).find(|error| !is_blank(error)) {
            Some(error) => Some(message(error)),
            None => self.object.as_ref().filter(|object| *object.0 == *b"error").map(|_| message_of(data)),
        }
    }
}

/// The server's message, if `body` is one of the usual JSON errors.
pub fn error_in(body: &[u8]) -> Option<String> {
    object::<Chunk>(body.trim_ascii()).ok()?.error(body)
}

/// The message in what is known to be an error, be it JSON or plain text.
pub fn message_of(data: &[u8]) -> String {
    match serde_json::from_slice(data) {
        Ok(error) => message(&error),
        Err(_) if data.is_empty() => "an error without a message".into(),
        Err(_) => String::from_utf8_lossy(data).into(),
    }
}

fn message(error: &Value) -> String {
    match ["error", "message", "detail"].iter().filter_map(|key| error.get(key)).find(|inner| !is_blank(inner)) {
        Some(inner) => message(inner),
        None => error.as_str().map_or_else(|| error.to_string(), Into::into),
    }
}

/// What servers that always write the key put there when all is well.
pub(crate) fn is_blank(value: &Value) -> bool {
    value.is_null() || value == false || value == ""
}

/// Reads `choices` without making a list. An empty one is a choice with nothing in it.
pub struct FirstChoice<'a>(pub Choice<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for FirstChoice<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct First;

        impl<'de> Visitor<'de> for First {
            type Value = Choice<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a list of choices")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut choices: A) -> Result<Self::Value, A::Error> {
                let Some(first) = choices.next_element()? else { return Ok(Choice::default()) };
                while choices.next_element::<IgnoredAny>()?.is_some() {}
                Ok(first)
            }
        }

        deserializer.deserialize_seq(First).map(Self)
    }
}

/// A string as bytes, since a token may be half of a surrogate pair, which no `str` holds.
///
/// One `#[serde(borrow)]` in a struct lets all of its texts borrow from the event.
pub struct Text<'a>(pub Cow<'a, [u8]>);

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl<'de> Visitor<'de> for Bytes {
            type Value = Cow<'de, [u8]>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text")
            }

            fn visit_borrowed_bytes<E>(self, text: &'de [u8]) -> Result<Self::Value, E> {
                Ok(text.into())
            }

            fn visit_bytes<E>(self, text: &[u8]) -> Result<Self::Value, E> {
                Ok(text.to_vec().into())
            }

            /// Mistral and Databricks send a list of typed parts, with text at several depths.
            fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Self::Value, A::Error> {
                let mut text = Vec::new();
                while let Some(part) = parts.next_element()? {
                    gather_text(&part, &mut text);
                }
                Ok(text.into())
            }
        }

        deserializer.deserialize_bytes(Bytes).map(Self)
    }
}

fn gather_text(part: &Value, text: &mut Vec<u8>) {
    text.extend(part["text"].as_str().or(part["summary"].as_str()).unwrap_or_default().bytes());
    for inner in ["thinking", "summary"].iter().filter_map(|key| part[key].as_array()).flatten() {
        gather_text(inner, text);
    }
}
