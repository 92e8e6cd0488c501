//! The events of one reply, in the API that was asked.

use std::io;

use brixbench_api::Api;
use serde_json::Value;

use crate::api::Body;
use crate::http::Wire;
use crate::reply::{Counts, Reply, Text};
use crate::typed_reply::{Form, TypedReply};

const DONE: &str = "[DONE]";

pub enum Stream {
    Chunks(Reply),
    Typed(TypedReply),
}

impl Stream {
    pub fn new(api: Api, body: &Body, serial: u64, model: &str, says: Text) -> Self {
        let form = match api {
            Api::Responses => Form::Responses,
            Api::Messages => Form::Messages,
            _ => return Self::Chunks(Reply::new(api == Api::Chat, body, serial, model, says)),
        };
        Self::Typed(TypedReply { form, serial, model: model.into(), says, sent_events: 0 })
    }

    /// What comes just before the first token.
    pub async fn open(&mut self, wire: &mut Wire, prompt_tokens: u32) -> io::Result<()> {
        match self {
            Self::Chunks(reply) if reply.is_chat => wire.event(None, &reply.role()).await,
            Self::Chunks(_) => Ok(()),
            Self::Typed(reply) => reply.send(wire, reply.opening(prompt_tokens)).await,
        }
    }

    pub async fn token(&mut self, wire: &mut Wire, index: u32, is_last: bool) -> io::Result<()> {
        match self {
            Self::Chunks(reply) => wire.event(None, &reply.text(reply.says.escaped_word(index), is_last)).await,
            Self::Typed(reply) => reply.send(wire, [reply.token(reply.says.word(index))]).await,
        }
    }

    /// Ends the stream, with `fault` in place of its closing events if there is one.
    pub async fn close(&mut self, wire: &mut Wire, counts: Counts, fault: Option<String>) -> io::Result<()> {
        match (self, fault) {
            (Self::Chunks(reply), fault) => {
                if let Some(data) = fault.or_else(|| reply.usage(counts)) {
                    wire.event(None, &[&data]).await?;
                }
                wire.event(None, &[DONE]).await?;
            }
            (Self::Typed(_), Some(data)) => wire.event(None, &[&data]).await?,
            (Self::Typed(reply), None) => reply.send(wire, reply.closing(counts)).await?,
        }
        wire.end_events().await
    }

    /// The reply where it is not streamed.
    pub fn whole(&self, counts: Counts, handover: Option<&Value>) -> String {
        match self {
            Self::Chunks(reply) => reply.whole(counts, handover),
            Self::Typed(reply) => {
                let mut whole = reply.whole(counts);
                if let Some(params) = handover {
                    whole["kv_transfer_params"] = params.clone();
                }
                whole.to_string()
            }
        }
    }
}
