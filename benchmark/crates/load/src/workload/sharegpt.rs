//! One conversation of a ShareGPT file.

use anyhow::Result;
use brixbench_model::Class;
use brixbench_store::rows::Row;

use crate::session::Turn;
use crate::tokenizer::Tokenizer;

/// vLLM's bounds on a request, in tokens.
const SHORTEST: u32 = 4;
const LONGEST_PROMPT: u32 = 1024;
const LONGEST_REQUEST: u32 = 2048;

pub fn bounds() -> String {
    format!(
        "a prompt of {SHORTEST} to {LONGEST_PROMPT} tokens and a reply of {SHORTEST} or more, {LONGEST_REQUEST} at \
         most together"
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Speaker {
    System,
    User,
    Assistant,
    Tool,
}

pub struct Conversation<'a> {
    system: Option<&'a str>,
    /// What the user said, each with the recorded reply.
    exchanges: Vec<(&'a str, &'a str)>,
}

impl<'a> Conversation<'a> {
    pub fn read(row: Row<'a>) -> Result<Self> {
        let mut conversation = Self { system: row.text("system").ok(), exchanges: Vec::new() };
        let mut question = None;
        for message in row.list("conversations")? {
            let message = Row::of(message)?;
            // A reply that only calls a tool has none.
            let text = || match (message.find("content"), message.find("value")) {
                (None, None) if message.find("tool_calls").is_some() => Ok(""),
                (content, _) => message.text(if content.is_some() { "content" } else { "value" }),
            };
            let in_turn = if question.is_some() { Speaker::Assistant } else { Speaker::User };
            match speaker(message).unwrap_or(in_turn) {
                Speaker::System => conversation.system = conversation.system.or(Some(text()?)),
                Speaker::User => question = Some(text()?),
                Speaker::Assistant => conversation.exchanges.extend(question.take().zip(Some(text()?))),
                Speaker::Tool => {}
            }
        }
        conversation.system = conversation.system.filter(|text| !text.is_empty());
        Ok(conversation)
    }

    /// The user's turns up to the first that is out of bounds, and how many that leaves out. Each asks for as many
    /// tokens as its recorded reply has.
    pub fn turns(&self, class: &Class, tokenizer: &Tokenizer) -> Result<(Vec<Turn>, usize)> {
        let wanted = &self.exchanges[..self.exchanges.len().min(class.turns() as usize)];
        let mut turns = Vec::new();
        for (text, reply) in wanted {
            let tokens = tokenizer.count(text)?;
            let max_tokens = class.prompts.output().map_or_else(|| tokenizer.count(reply), Ok)?;
            let shortest = if turns.is_empty() { SHORTEST } else { 1 };
            let reply_fits = max_tokens >= shortest || class.prompts.output().is_some();
            if !(shortest..=LONGEST_PROMPT).contains(&tokens) || !reply_fits || tokens + max_tokens > LONGEST_REQUEST {
                break;
            }
            let system = self.system.filter(|_| turns.is_empty());
            let tokens = tokens + system.map_or(Ok(0), |text| tokenizer.count(text))?;
            turns.push(Turn::said(system.map(Into::into), (*text).into(), tokens, max_tokens));
        }
        let left_out = wanted.len() - turns.len();
        Ok((turns, left_out))
    }
}

/// `None` where the file names its speakers in its own way, or not at all.
fn speaker(message: Row) -> Option<Speaker> {
    match &*message.text("from").or_else(|_| message.text("role")).ok()?.to_lowercase() {
        "system" | "developer" => Some(Speaker::System),
        "human" | "user" => Some(Speaker::User),
        "gpt" | "assistant" | "chatgpt" | "model" | "bard" | "bing" => Some(Speaker::Assistant),
        "tool" | "observation" | "function" | "function_call" => Some(Speaker::Tool),
        _ => None,
    }
}
