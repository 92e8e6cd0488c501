//! One chain of a session: its turns, its history, and the record of each of its requests.

use std::collections::VecDeque;

use brixbench_api::Api;
use brixbench_model::Record;

use super::exchange::Exchange;
use super::state::{self, Finished};
use super::tree::Tree;
use crate::request::{PastTurn, Place, Request};
use crate::session::{Asked, Message, Prompt, Recorded, Shared, Turn};

pub struct Chain {
    pub tree: usize,
    /// That of the turn that is in flight or comes next.
    pub place: Place,
    /// Those that are not yet sent.
    pub turns: VecDeque<Turn>,
    pub history: Vec<PastTurn>,
    /// The next turn's request, once it is made.
    pub made: Option<Made>,
    pub in_flight: Option<Box<InFlight>>,
    /// When its last request ended, or else when its session was admitted.
    pub end_ns: i64,
    history_tokens: u32,
    /// The key and the length of its last prompt.
    last_prompt: Option<(u64, u32)>,
}

pub struct Made {
    pub request: Request,
    pub scheduled_ns: i64,
    pub due_ns: i64,
}

pub struct InFlight {
    pub record: Record,
    /// What later turns repeat in their history.
    said: Option<Message>,
    recorded: Option<Recorded>,
    api: Api,
    asked: Asked,
}

impl Chain {
    pub fn new(tree: usize, place: Place, turns: Vec<Turn>, made: Option<Made>, admitted_ns: i64) -> Self {
        Self {
            tree,
            place,
            turns: turns.into(),
            history: Vec::new(),
            made,
            in_flight: None,
            end_ns: admitted_ns,
            history_tokens: 0,
            last_prompt: None,
        }
    }

    /// Gives `None` unless the next turn's request is made.
    pub fn send<'a>(&mut self, tree: &Tree, settings: &'a state::Shared) -> Option<Exchange<'a>> {
        let (Made { request, scheduled_ns, due_ns }, turn) = (self.made.take()?, self.turns.pop_front()?);
        let mut record = Record { scheduled_ns, admitted_ns: due_ns, ..self.record(&turn, tree, settings) };
        let (said, recorded) = match turn.prompt {
            Prompt::Message(said) => {
                record.requested_input_tokens = self.history_tokens.saturating_add(turn.tokens);
                record.generated_images = Some(said.images.len() as u32).filter(|images| *images > 0);
                (Some(said).filter(|_| !self.turns.is_empty()), None)
            }
            Prompt::Recorded(recorded) => (None, Some(recorded)),
            Prompt::Blocks(_) | Prompt::Batch { .. } => (None, None),
        };
        (record.shared_key, record.shared_tokens) = match turn.lineage.map(|lineage| lineage.shared) {
            Some(Shared::Prefix { key, tokens }) => (Some(key), Some(tokens)),
            Some(Shared::History) => self.last_prompt.unzip(),
            Some(Shared::Nothing) | None => (None, None),
        };
        self.last_prompt = record.prompt_key.map(|key| (key, record.requested_input_tokens));
        if self.turns.is_empty() {
            self.history = Vec::new();
        }
        settings.count_start(&record, request.asked.streams);
        let (api, asked) = (request.api, request.asked.clone());
        let exchange = Exchange::new(settings, request, &mut record);
        self.in_flight = Some(Box::new(InFlight { record, said, recorded, api, asked }));
        Some(exchange)
    }

    /// Gives `None` unless a request is in flight.
    pub fn finish_turn(&mut self, exchange: Exchange, end_ns: i64) -> Option<Finished> {
        let InFlight { mut record, said, recorded, api, asked } = *self.in_flight.take()?;
        let texts = exchange.finish(end_ns, &mut record);
        if let Some(said) = said {
            let reply = record.failure.is_none().then(|| texts.clone());
            if reply.is_some() {
                let streamed = record.itl_us.len() as u32 + 1;
                let reply_tokens = if record.tokens_estimated { streamed } else { record.output_tokens };
                self.history_tokens = record.requested_input_tokens.saturating_add(reply_tokens);
            }
            self.history.push(PastTurn { said, reply });
        }
        self.end_ns = end_ns;
        self.place.turn += 1;
        let uncounted = recorded.filter(|_| record.input_tokens == 0);
        Some(Finished { record, texts, uncounted, api, asked })
    }

    fn record(&self, turn: &Turn, tree: &Tree, settings: &state::Shared) -> Record {
        Record {
            id: self.place.id,
            phase: self.place.phase,
            client: settings.client,
            turn: self.place.turn,
            requested_input_tokens: turn.tokens,
            requested_output_tokens: turn.max_tokens.filter(|_| settings.template.sets_length),
            class: settings.class.clone().or(turn.class.as_deref().map(Into::into)),
            session: tree.name.clone(),
            chain: tree.requests.map(|_| self.place.chain),
            session_requests: tree.requests,
            hashed_tokens: turn.reuse.map(|reuse| reuse.hashed_tokens),
            ideal_cached_tokens: turn.reuse.map(|reuse| reuse.cached_tokens),
            prompt_key: turn.lineage.map(|lineage| lineage.key),
            code_word: turn.code_word,
            ..Record::default()
        }
    }
}
