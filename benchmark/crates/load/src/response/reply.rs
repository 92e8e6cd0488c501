//! What the events of a response add up to: which are tokens, when they came, and how the reply ended.

use std::ops::ControlFlow;

use brixbench_api::chunk::{self, Choice, Chunk, PromptParts, ToolCall, Usage};
use brixbench_api::prompt::Call;
use brixbench_api::sse::{Event, Events, Kind};
use brixbench_api::{Api, whole};
use brixbench_model::{Failure, FailureClass, Record};
use brixbench_store::redact;

use super::calls::Calls;
use super::failure::{failure, lossy};
use super::pattern::{Channel, Pattern};
use crate::prefetch::prefetch;

const DONE: &[u8] = b"[DONE]";
/// Of a reply's text and gaps together, which a server that never stops would grow without end.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Finish reasons by which a server says that it gave up.
const ABORTS: &[&str] =
    &["abort", "aborted", "cancelled", "canceled", "error", "timeout", "insufficient_system_resource"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Texts {
    pub answer: String,
    /// Reasoning and tool calls.
    pub other: String,
    pub calls: Vec<Call>,
    /// The body of a reply of vectors or scores.
    pub unread: Vec<u8>,
}

#[derive(Default)]
pub struct Reply {
    /// It counts the events so far, of any kind.
    pub events: u64,
    last_event_ns: i64,
    pub last_token_ns: Option<i64>,
    first_chunk_ns: Option<i64>,
    first_token_ns: Option<i64>,
    first_answer_ns: Option<i64>,
    /// The sum of `itl_us`. Each gap is rounded from the first token on, so that rounding never adds up.
    elapsed_us: i64,
    itl_us: Vec<u32>,
    answer: Vec<u8>,
    other: Vec<u8>,
    calls: Calls,
    /// When a call was named, which only the older APIs count as a token.
    call_ns: Option<i64>,
    has_reasoned: bool,
    finish: Option<(String, i64)>,
    input_tokens: Option<u32>,
    prompt_parts: PromptParts,
    output_tokens: Option<u32>,
    cached_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
    first_chunk_tokens: Option<u32>,
    /// This many token events without any text came before the first that had some.
    leading_empty_events: usize,
    /// Output has come for the items up to this position. Output without a position may be of any item.
    last_item: Option<u64>,
    pattern: Pattern,
}

impl Reply {
    /// Breaks at the end of the reply.
    pub fn take(&mut self, api: Api, event: Event, at_ns: i64) -> Result<ControlFlow<()>, Failure> {
        let Event { kind, data } = event;
        if kind == Kind::Error {
            return Err(failure(FailureClass::Server, chunk::message_of(data)));
        }
        if data.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        self.events += 1;
        self.last_event_ns = at_ns;
        if data == DONE {
            return if api.has_last_event() { Err(unended(api)) } else { Ok(ControlFlow::Break(())) };
        }
        if let Some(text) = self.pattern.text_of(data) {
            self.add_text(self.pattern.channel, text);
            self.add_token(self.pattern.channel, at_ns)?;
            return Ok(ControlFlow::Continue(()));
        }
        match api.read_event(data) {
            Ok(chunk) => self.take_chunk(api, chunk, data, at_ns),
            // Where events have no names, one that has is not part of the reply.
            Err(_) if kind == Kind::Other && !(api.has_last_event() && data.starts_with(b"{")) => {
                Ok(ControlFlow::Continue(()))
            }
            Err(reason) => {
                let start = redact::shortened(&lossy(data), 200);
                Err(failure(FailureClass::Malformed, format!("cannot read an event: {reason}: {start}")))
            }
        }
    }

    /// Takes a reply that was not streamed.
    pub fn take_whole(&mut self, api: Api, body: &[u8], at_ns: i64) -> Result<(), Failure> {
        if let Some(message) = chunk::error_in(body) {
            return Err(failure(FailureClass::Server, message));
        }
        if body.starts_with(b"data:") || body.starts_with(b"event:") {
            return Err(failure(FailureClass::Malformed, "the reply is a stream, which was not asked for"));
        }
        let mut events = api.events_of_whole(body).into_iter();
        events.try_for_each(|data| self.take(api, Event { kind: Kind::Message, data: &data }, at_ns).map(drop))
    }

    /// Judges a body that ended before a whole last event.
    pub fn check_end(&mut self, api: Api, events: &Events) -> Result<(), Failure> {
        let (Event { kind, data }, stray) = (events.event(), events.stray());
        // It lacks only the blank line.
        if let Ok(chunk @ Chunk { is_last: true, .. }) = api.read_event(data) {
            return self.take_chunk(api, chunk, data, self.last_event_ns).map(drop);
        }
        let error = if kind == Kind::Error { Some(chunk::message_of(data)) } else { chunk::error_in(data) };
        let is_whole = data == DONE || (data.is_empty() && self.finish.is_some());
        Err(match error {
            Some(message) => failure(FailureClass::Server, message),
            None if is_whole && !api.has_last_event() => return Ok(()),
            None if !data.is_empty() => failure(FailureClass::Cut, "the stream ended inside an event"),
            None if self.events > 0 => unended(api),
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

    pub fn finish(mut self, record: &mut Record) -> Texts {
        self.forget_keep_alives();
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
        Texts {
            answer: into_text(self.answer),
            other: into_text(self.other),
            calls: self.calls.finish(),
            unread: Vec::new(),
        }
    }

    /// Empty events before the first text were no tokens, where the server's count has no room for them.
    fn forget_keep_alives(&mut self) {
        let surplus = self.output_tokens.map_or(0, |tokens| self.token_events().saturating_sub(tokens.into()));
        let gaps = self.itl_us.drain(..(surplus as usize).min(self.leading_empty_events));
        let waited_ns = 1000 * gaps.map(i64::from).sum::<i64>();
        // The gaps are rounded, and the times are not.
        let latest = self.first_answer_ns.or(self.last_token_ns);
        self.first_token_ns = self.first_token_ns.map(|first| first + waited_ns).min(latest);
    }

    /// The reasoning that the server counted, where the stream has no room for it and shows none.
    fn hidden_tokens(&self) -> Option<u32> {
        let tokens = self.reasoning_tokens?;
        let has_room = self.token_events() > self.output_tokens?.checked_sub(tokens)?.into();
        let is_shown = self.has_reasoned || memchr::memmem::find(&self.answer, b"</think>").is_some();
        (!has_room && !is_shown).then_some(tokens)
    }

    /// Asks for the buffers that the next token will need.
    pub fn prefetch(&self) {
        self.pattern.prefetch();
        self.answer.last().inspect(|last| prefetch(*last));
        self.itl_us.last().inspect(|last| prefetch(*last));
    }

    pub fn token_events(&self) -> u64 {
        self.itl_us.len() as u64 + u64::from(self.first_token_ns.is_some())
    }

    /// A reply of one token that has no text, such as the end-of-text token, shows only in its last chunk. A call
    /// without arguments shows only in its name.
    fn silent_token_ns(&self) -> Option<i64> {
        self.finish.as_ref().filter(|_| self.output_tokens == Some(1)).map(|(_, at_ns)| *at_ns).or(self.call_ns)
    }

    fn take_chunk(&mut self, api: Api, chunk: Chunk, data: &[u8], at_ns: i64) -> Result<ControlFlow<()>, Failure> {
        self.first_chunk_ns.get_or_insert(at_ns);
        if let Some(message) = chunk.error(data) {
            return Err(failure(FailureClass::Server, message));
        }
        let choice = chunk.choice.map(|first| first.0).unwrap_or_default();
        let usage = chunk.usage.or(choice.usage);
        let reason = choice.finish_reason.as_ref().map(|reason| lossy(&reason.0)).filter(|reason| !reason.is_empty());
        let is_plain = usage.is_none() && reason.is_none();
        // A running count that has not risen shows that an empty text is no token.
        let counted = usage.and_then(Usage::output_tokens);
        let may_be_token = counted.is_none_or(|tokens| tokens > self.output_tokens.unwrap_or(0));
        if let Some(usage) = usage {
            self.take_usage(usage);
        }
        if let Some(reason) = reason {
            self.finish = Some((reason, at_ns));
        }
        let mut channel = self.take_output(api, choice, is_plain.then_some(data), may_be_token);
        if channel.is_none() && chunk.may_be_whole && self.last_item < chunk.item.or(Some(0)) {
            channel = self.take_output(api, whole::read(data, chunk.item), None, false);
        }
        if let Some(channel) = channel {
            self.last_item = self.last_item.max(chunk.item.or(Some(u64::MAX)));
            if self.first_token_ns.is_none() {
                self.first_chunk_tokens = usage.and(self.output_tokens);
            }
            self.add_token(channel, at_ns)?;
        }
        match &self.finish {
            Some((reason, _)) if ABORTS.iter().any(|abort| abort.eq_ignore_ascii_case(reason)) => {
                Err(failure(FailureClass::Server, format!("the server ended the request with `{reason}`")))
            }
            // vLLM ends the replies that its shutdown cuts off in this way.
            None if chunk.is_last && api == Api::Messages => {
                Err(failure(FailureClass::Cut, "the message ended without a stop reason"))
            }
            _ => Ok(if chunk.is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }),
        }
    }

    /// Some servers send zeros until they know.
    fn take_usage(&mut self, usage: Usage) {
        let known = |count: Option<u32>| count.filter(|count| *count > 0);
        self.input_tokens = known(usage.prompt_tokens).or(self.input_tokens);
        self.output_tokens = known(usage.output_tokens()).or(self.output_tokens);
        self.reasoning_tokens = known(usage.reasoning_tokens()).or(self.reasoning_tokens);
        let cached = usage.prompt_tokens_details.and_then(|details| details.cached_tokens);
        self.cached_tokens = cached.or(usage.prompt_cache_hit_tokens).or(self.cached_tokens);
        if usage.prompt_parts.sum() > 0 {
            self.prompt_parts = usage.prompt_parts.over(self.prompt_parts);
            self.input_tokens = Some(self.prompt_parts.sum());
            self.cached_tokens = self.prompt_parts.read_from_cache;
        }
    }

    /// Keeps the choice's text, and says whether it is a token event. `plain_event` is the event, if all that
    /// matters in it is this choice's output.
    fn take_output(
        &mut self,
        api: Api,
        choice: Choice,
        plain_event: Option<&[u8]>,
        may_be_token: bool,
    ) -> Option<Channel> {
        let delta = choice.delta.unwrap_or_default();
        // An empty text is a token whose bytes are not yet a character, unless it opens or closes the reply.
        let opens_chat = delta.role.is_some() || (delta.content.is_some() && self.events == 1);
        let is_empty_token =
            may_be_token && (choice.text.is_some() || delta.content.is_some()) && !opens_chat && self.finish.is_none();
        let had_text = !self.answer.is_empty() || !self.other.is_empty();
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
        let lone_call =
            delta.function_call.map(|function| ToolCall { index: None, id: None, function: Some(function) });
        let mut has_called = false;
        for call in delta.tool_calls.into_iter().flatten().chain(lone_call) {
            let (name, arguments) = self.calls.add(call);
            self.other.extend(name.bytes().chain(arguments.bytes()));
            if !name.is_empty() {
                self.call_ns.get_or_insert(self.last_event_ns);
            }
            has_called |= !arguments.is_empty() || (!name.is_empty() && !api.has_last_event());
        }
        if has_called {
            return Some(Channel::ToolCall);
        }
        if let (Some(event), Some((channel, text)), 1) = (plain_event, last, count) {
            self.pattern.learn(event, text, channel);
        }
        self.leading_empty_events += usize::from(is_empty_token && last.is_none() && !had_text);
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

fn into_text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| lossy(error.as_bytes()))
}

fn unended(api: Api) -> Failure {
    let missing = match api {
        Api::Responses => "without response.completed or response.incomplete",
        Api::Messages => "without message_stop",
        _ => "with neither a finish reason nor [DONE]",
    };
    failure(FailureClass::Cut, format!("the stream ended {missing}"))
}
