//! What one arrival sends: a lone request, a conversation, or a tree of agents.

use std::sync::Arc;

use brixbench_api::Api;
use serde_json::value::RawValue;

use crate::blocks::BlockPrompt;
use crate::images::Image;
use crate::prose::SALTED_WORDS;
use crate::schema::Schema;
use crate::seed::{self, Purpose};

pub struct Session {
    /// What its file calls it.
    pub name: Option<String>,
    /// Names it to a router. No other arrival of any run has it.
    pub key: u64,
    /// They run side by side. The first is the main one, which starts the others.
    pub chains: Vec<Chain>,
}

/// Turns that go one after the other.
pub struct Chain {
    /// Over 0 where the session is joined midway.
    pub first_turn: u32,
    pub turns: Vec<Turn>,
}

#[derive(Clone)]
pub struct Turn {
    pub prompt: Prompt,
    /// Of a [`Prompt::Message`], without the history. 0 where they are not known.
    pub tokens: u32,
    pub max_tokens: Option<u32>,
    pub reuse: Option<Reuse>,
    /// `None` where it is not known what the prompt shares with others.
    pub lineage: Option<Lineage>,
    /// What it asks to hear back, if it is an answer probe.
    pub code_word: Option<u32>,
    pub due: Due,
    pub hang_up: Option<HangUp>,
    /// The class that its row of a log falls into.
    pub class: Option<Arc<str>>,
}

/// When the client disconnects.
#[derive(Clone, Copy)]
pub enum HangUp {
    AfterNs(i64),
    AfterTokens(u32),
}

#[derive(Clone)]
pub enum Prompt {
    /// The user's next message, which follows the chain's earlier ones and the server's replies to them.
    Message(Message),
    Recorded(Recorded),
    /// A whole history that a trace describes. The server's replies have no part in it.
    Blocks(BlockPrompt),
    /// Texts to embed, or documents to rank for a query.
    Batch {
        query: Option<String>,
        texts: Vec<String>,
    },
}

#[derive(Clone)]
pub struct Message {
    /// What stands before the first turn.
    pub system: Option<String>,
    pub text: String,
    pub images: Vec<Image>,
}

/// A request's body as it was written.
#[derive(Clone)]
pub struct Recorded {
    pub api: Api,
    pub body: Arc<RawValue>,
    /// Words to put before its first text.
    pub tag: Option<String>,
    /// Without one, it asks for the workload's.
    pub model: Option<Arc<str>>,
    pub asked: Asked,
}

/// What a request asks of its reply.
#[derive(Clone, Default)]
pub struct Asked {
    pub streams: bool,
    /// The texts to embed or the documents to rank, and how many vectors or scores must come back for them.
    pub inputs: Option<(u32, u32)>,
    pub schema: Option<Schema>,
}

#[derive(Clone, Copy, Default)]
pub struct Reuse {
    pub hashed_tokens: u32,
    /// Those that an endless cache would hold.
    pub cached_tokens: u32,
}

/// A prompt's place in the tree of all prompts, from which the analysis learns what each pod could have cached.
#[derive(Clone, Copy)]
pub struct Lineage {
    pub key: u64,
    pub shared: Shared,
}

/// The most that a prompt has in common with an earlier one.
#[derive(Clone, Copy)]
pub enum Shared {
    Nothing,
    Prefix {
        key: u64,
        tokens: u32,
    },
    /// All of the chain's last prompt, whose length depends on the replies before it.
    History,
}

/// Names one prompt of a load.
pub fn prompt_key(id: u64, chain: usize, turn: usize) -> u64 {
    // Short enough for the readers of JSON that hold every number as a float.
    seed::number(Purpose::Prompt, &[id, chain as u64, turn as u64]) >> 11
}

/// Puts the tag, if there is one, before each prompt that opens a history.
pub fn tagged(mut turns: Vec<Turn>, tag: Option<String>) -> Vec<Turn> {
    let Some(tag) = tag else { return turns };
    let mut opens_history = true;
    for turn in &mut turns {
        match &mut turn.prompt {
            Prompt::Message(Message { system, text, .. }) if std::mem::take(&mut opens_history) => {
                let opening = system.as_mut().unwrap_or(text);
                *opening = format!("{tag} {opening}");
                turn.tokens += SALTED_WORDS;
            }
            Prompt::Recorded(recorded) => recorded.tag = Some(tag.clone()),
            Prompt::Message(_) | Prompt::Blocks(_) | Prompt::Batch { .. } => {}
        }
    }
    turns
}

/// A turn goes once all of these have passed.
#[derive(Clone, Default)]
pub struct Due {
    /// From the end of the chain's last turn, or else from the session's admission.
    pub think_ns: i64,
    /// From the time for which the session was scheduled.
    pub at_ns: i64,
    pub cues: Vec<Cue>,
    /// The ends of children. As in AIPerf, a turn that has to wait for one does not think as well.
    pub joins: Vec<Cue>,
}

/// A time after something in another chain.
#[derive(Clone, Copy)]
pub struct Cue {
    pub chain: u32,
    pub turn: u32,
    pub moment: Moment,
    pub delay_ns: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Moment {
    Sent,
    Ended,
}

impl Session {
    pub fn requests(&self) -> u32 {
        self.chains.iter().map(|chain| chain.turns.len() as u32).sum()
    }

    /// The turn that goes as soon as the session is admitted, if there is one.
    pub fn opening(&self) -> Option<&Turn> {
        let is_at_once = |turn: &&Turn| {
            turn.due.think_ns == 0 && turn.due.at_ns == 0 && turn.due.cues.is_empty() && turn.due.joins.is_empty()
        };
        self.chains.first()?.turns.first().filter(is_at_once)
    }
}

impl Turn {
    pub fn new(prompt: Prompt, tokens: u32, max_tokens: Option<u32>) -> Self {
        let (reuse, lineage, code_word, due, hang_up, class) = Default::default();
        Self { prompt, tokens, max_tokens, reuse, lineage, code_word, due, hang_up, class }
    }

    pub fn said(system: Option<String>, text: String, tokens: u32, max_tokens: u32) -> Self {
        Self::new(Prompt::Message(Message { system, text, images: Vec::new() }), tokens, Some(max_tokens))
    }
}
