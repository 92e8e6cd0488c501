//! What the events of a response add up to: which are tokens, when they came, and how the reply ended.

use std::ops::ControlFlow;

use brixbench_api::Api;
use brixbench_api::chunk::{self, Choice, Chunk, Usage};
use brixbench_api::sse::{Event, Kind, Unfinished};
use brixbench_model::{Failure, FailureClass, Record};
use brixbench_store::redact;
use serde_json::Value;

use super::{failure, lossy};

const DONE: &[u8] = b"[DONE]";
/// Of a reply's text and gaps together, which a server that never stops would grow without end.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Finish reasons by which a server says that it gave up.
const ABORTS: &[&str] =
    &["abort", "aborted", "cancelled", "canceled", "error", "timeout", "insufficient_system_resource"];

/// What a reply said.
#[derive(Debug, Default, PartialEq)]
pub struct Texts {
    pub answer: String,
    /// Reasoning and tool calls.
    pub other: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Channel {
    #[default]
    Answer,
    Reasoning,
    ToolCall,
}

#[derive(Default)]
pub struct Reply {
    pub events: u64,
    pub last_token_ns: Option<i64>,
    first_chunk_ns: Option<i64>,
    first_token_ns: Option<i64>,
    first_answer_ns: Option<i64>,
    /// The sum of `itl_us`. Each gap is rounded from the first token on, so that rounding never adds up.
    elapsed_us: i64,
    itl_us: Vec<u32>,
    answer: Vec<u8>,
    other: Vec<u8>,
    has_reasoned: bool,
    finish: Option<(String, i64)>,
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cached_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
    first_chunk_tokens: Option<u32>,
    pattern: Pattern,
}

impl Reply {
    /// Breaks at `[DONE]`.
    pub fn take(&mut self, api: Api, event: Event, at_ns: i64) -> Result<ControlFlow<()>, Failure> {
        let Event { kind, data } = event;
        if kind == Kind::Error {
            return Err(failure(FailureClass::Server, chunk::message_of(data)));
        }
        if data.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        self.events += 1;
        if data == DONE {
            return Ok(ControlFlow::Break(()));
        }
        if let Some(text) = self.pattern.text_of(data) {
            self.add_text(self.pattern.channel, text);
            self.add_token(self.pattern.channel, at_ns)?;
            return Ok(ControlFlow::Continue(()));
        }
        match api.read_event(data) {
            Ok(chunk) => self.take_chunk(chunk, data, at_ns)?,
            Err(_) if kind == Kind::Other => {}
            Err(reason) => {
                let start = redact::shortened(&lossy(data), 200);
                return Err(failure(FailureClass::Malformed, format!("cannot read an event: {reason}: {start}")));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Judges a body that ended without a whole `[DONE]` event.
    pub fn check_end(&self, unfinished: Unfinished) -> Result<(), Failure> {
        let Unfinished { event: Event { kind, data }, stray } = unfinished;
        let error = if kind == Kind::Error { Some(chunk::message_of(data)) } else { chunk::error_in(data) };
        Err(match error {
            Some(message) => failure(FailureClass::Server, message),
            None if data == DONE || (data.is_empty() && self.finish.is_some()) => return Ok(()),
            None if !data.is_empty() => failure(FailureClass::Cut, "the stream ended inside an event"),
            None if self.events > 0 => {
                failure(FailureClass::Cut, "the stream ended with neither a finish reason nor [DONE]")
            }
            None if stray.is_empty() => failure(FailureClass::Empty, "the response held no event"),
            None => failure(FailureClass::Malformed, format!("the response is not an event stream: {}", lossy(stray))),
        })
    }

    /// The failure of a reply that ended properly and held nothing.
    pub fn emptiness(&self) -> Option<Failure> {
        let has_output = !self.answer.is_empty() || !self.other.is_empty() || self.output_tokens.is_some();
        let has_tokens = self.first_token_ns.or(self.silent_token_ns()).is_some();
        (!has_output || !has_tokens).then(|| failure(FailureClass::Empty, "the reply held no token"))
    }

    pub fn finish(self, record: &mut Record) -> Texts {
        record.first_chunk_ns = self.first_chunk_ns;
        record.hidden_tokens = self.hidden_tokens();
        record.first_chunk_tokens = self.first_chunk_tokens;
        record.first_token_ns = self.first_token_ns.or(self.silent_token_ns());
        record.last_token_ns = self.last_token_ns.or(self.silent_token_ns());
        record.first_answer_ns = self.first_answer_ns;
        record.itl_us = self.itl_us;
        record.input_tokens = self.input_tokens.unwrap_or(record.requested_input_tokens);
        record.output_tokens = self.output_tokens.unwrap_or(0);
        record.tokens_estimated = self.output_tokens.is_none();
        record.cached_tokens = self.cached_tokens;
        record.finish_reason = self.finish.map(|(reason, _)| reason);
        Texts { answer: lossy(&self.answer), other: lossy(&self.other) }
    }

    /// The reasoning that the server counted, where the stream has no room for it and shows none.
    fn hidden_tokens(&self) -> Option<u32> {
        let tokens = self.reasoning_tokens?;
        let has_room = self.token_events() > self.output_tokens?.checked_sub(tokens)?.into();
        let is_shown = self.has_reasoned || memchr::memmem::find(&self.answer, b"</think>").is_some();
        (!has_room && !is_shown).then_some(tokens)
    }

    pub fn token_events(&self) -> u64 {
        self.itl_us.len() as u64 + u64::from(self.first_token_ns.is_some())
    }

    /// A reply of one token that has no text, such as the end-of-text token, shows only in its last chunk.
    fn silent_token_ns(&self) -> Option<i64> {
        self.finish.as_ref().filter(|_| self.output_tokens == Some(1)).map(|(_, at_ns)| *at_ns)
    }

    fn take_chunk(&mut self, chunk: Chunk, data: &[u8], at_ns: i64) -> Result<(), Failure> {
        self.first_chunk_ns.get_or_insert(at_ns);
        if let Some(message) = chunk.error(data) {
            return Err(failure(FailureClass::Server, message));
        }
        let choice = chunk.choice.map(|first| first.0).unwrap_or_default();
        let usage = chunk.usage.or(choice.usage);
        let reason = choice.finish_reason.as_ref().map(|reason| lossy(&reason.0)).filter(|reason| !reason.is_empty());
        let is_plain = usage.is_none() && reason.is_none();
        if let Some(usage) = usage {
            self.take_usage(usage);
        }
        if let Some(reason) = reason {
            self.finish = Some((reason, at_ns));
        }
        if let Some(channel) = self.take_output(choice, is_plain.then_some(data)) {
            if self.first_token_ns.is_none() {
                self.first_chunk_tokens = usage.and(self.output_tokens);
            }
            self.add_token(channel, at_ns)?;
        }
        match &self.finish {
            Some((reason, _)) if ABORTS.iter().any(|abort| abort.eq_ignore_ascii_case(reason)) => {
                Err(failure(FailureClass::Server, format!("the server ended the request with `{reason}`")))
            }
            _ => Ok(()),
        }
    }

    /// Some servers send zeros until they know.
    fn take_usage(&mut self, usage: Usage) {
        let known = |count: Option<u32>| count.filter(|count| *count > 0);
        self.input_tokens = known(usage.prompt_tokens).or(self.input_tokens);
        self.output_tokens = known(usage.completion_tokens).or(self.output_tokens);
        let reasoning = usage.completion_tokens_details.and_then(|details| details.reasoning_tokens);
        self.reasoning_tokens = known(reasoning).or(self.reasoning_tokens);
        let cached = usage.prompt_tokens_details.and_then(|details| details.cached_tokens);
        self.cached_tokens = cached.or(usage.prompt_cache_hit_tokens).or(self.cached_tokens);
    }

    /// Keeps the choice's text, and says whether it is a token event. `plain_event` is the event, if all that
    /// matters in it is this choice's output.
    fn take_output(&mut self, choice: Choice, plain_event: Option<&[u8]>) -> Option<Channel> {
        let delta = choice.delta.unwrap_or_default();
        // An empty text is a token whose bytes are not yet a character, unless it opens or closes the reply.
        let opens_chat = delta.role.is_some() || (delta.content.is_some() && self.events == 1);
        let is_empty_token = (choice.text.is_some() || delta.content.is_some()) && !opens_chat && self.finish.is_none();
        // A server may send reasoning under several names at once.
        let reasonings = [delta.reasoning, delta.reasoning_content, delta.reasoning_details];
        let reasoning = reasonings.into_iter().flatten().find(|text| !text.0.is_empty());
        self.has_reasoned |= reasoning.is_some();
        let answer = delta.content.filter(|text| !text.0.is_empty()).or(choice.text);
        let texts = [(Channel::Reasoning, reasoning), (Channel::Answer, answer), (Channel::Answer, delta.refusal)];
        let (mut last, mut count) = (None, 0);
        for (channel, text) in &texts {
            if let Some(text) = text.as_ref().map(|text| &*text.0).filter(|text| !text.is_empty()) {
                self.add_text(*channel, text);
                (last, count) = (Some((*channel, text)), count + 1);
            }
        }
        let calls = delta.tool_calls.into_iter().flatten().filter_map(|call| call.function);
        let before_calls = self.other.len();
        for function in calls.chain(delta.function_call) {
            self.add_text(Channel::ToolCall, function.name.unwrap_or_default().as_bytes());
            match function.arguments {
                Some(Value::String(text)) => self.add_text(Channel::ToolCall, text.as_bytes()),
                Some(whole) => self.add_text(Channel::ToolCall, whole.to_string().as_bytes()),
                None => {}
            }
        }
        if self.other.len() > before_calls {
            return Some(Channel::ToolCall);
        }
        if let (Some(event), Some((channel, text)), 1) = (plain_event, last, count) {
            self.pattern.learn(event, text, channel);
        }
        // An empty token is not yet an answer.
        last.map(|(channel, _)| channel).or(is_empty_token.then_some(Channel::Reasoning))
    }

    fn add_text(&mut self, channel: Channel, text: &[u8]) {
        if channel == Channel::Answer { &mut self.answer } else { &mut self.other }.extend_from_slice(text);
    }

    fn add_token(&mut self, channel: Channel, at_ns: i64) -> Result<(), Failure> {
        match self.first_token_ns {
            None => self.first_token_ns = Some(at_ns),
            Some(first) => {
                let elapsed_us = (at_ns - first + 500) / 1000;
                self.itl_us.push((elapsed_us - self.elapsed_us).clamp(0, u32::MAX.into()) as u32);
                self.elapsed_us = elapsed_us;
            }
        }
        self.last_token_ns = Some(at_ns);
        if channel != Channel::Reasoning {
            self.first_answer_ns.get_or_insert(at_ns);
        }
        if self.answer.len() + self.other.len() + size_of_val(&self.itl_us[..]) > MAX_REPLY_BYTES {
            let message = format!("the reply is over the limit of {} MiB", MAX_REPLY_BYTES >> 20);
            return Err(failure(FailureClass::Malformed, message));
        }
        Ok(())
    }
}

/// The bytes on both sides of the text in the last event that was only a token.
///
/// Most events of a stream differ in nothing but that text. One that has the same bytes around a string without
/// escapes would parse to the same chunk with another text, so two comparisons stand in for parsing it.
#[derive(Default)]
struct Pattern {
    around: Vec<u8>,
    /// Where in `around` the text goes; 0 while nothing is learnt.
    gap: usize,
    channel: Channel,
}

impl Pattern {
    fn learn(&mut self, event: &[u8], text: &[u8], channel: Channel) {
        // A text with escapes is a copy, which does not lie within the event.
        if event.as_ptr_range().contains(&text.as_ptr()) {
            self.gap = text.as_ptr().addr() - event.as_ptr().addr();
            self.channel = channel;
            self.around.clear();
            self.around.extend_from_slice(&event[..self.gap]);
            self.around.extend_from_slice(&event[self.gap + text.len()..]);
        }
    }

    fn text_of<'a>(&self, event: &'a [u8]) -> Option<&'a [u8]> {
        let (before, after) = self.around.split_at(self.gap);
        let text = event.strip_prefix(before)?.strip_suffix(after)?;
        let is_plain = |byte: &u8| !matches!(byte, b'"' | b'\\' | ..b' ');
        (self.gap > 0 && !text.is_empty() && text.iter().all(is_plain) && std::str::from_utf8(text).is_ok())
            .then_some(text)
    }
}
