//! The events of one reply, in the API that was asked.

use std::io;

use brixbench_api::Api;
use serde_json::{Value, json};

use crate::api::Body;
use crate::http::Wire;
use crate::reply::{Counts, Reply, Text};
use crate::typed_reply::{Form, TypedReply};

pub enum Stream {
    Chunks { reply: Reply, is_chat: bool, wants_usage: bool },
    Typed { reply: TypedReply, events: u64 },
}

impl Stream {
    pub fn new(api: Api, body: &Body, serial: u64, model: &str, says: &Text) -> Self {
        let chunks = |is_chat| Self::Chunks {
            reply: Reply::new(is_chat, body.streams(), serial, model, says.clone()),
            is_chat,
            wants_usage: body.wants_usage(),
        };
        let typed = |form| Self::Typed {
            reply: TypedReply { form, serial, model: model.into(), says: says.clone() },
            events: 0,
        };
        match api {
            Api::Completions => chunks(false),
            Api::Chat => chunks(true),
            Api::Responses => typed(Form::Responses),
            Api::Messages => typed(Form::Messages),
        }
    }

    /// What comes just before the first token.
    pub async fn open(&mut self, wire: &mut Wire, prompt_tokens: u32) -> io::Result<()> {
        match self {
            Self::Chunks { reply, is_chat: true, .. } => wire.event(None, &reply.role()).await,
            Self::Chunks { .. } => Ok(()),
            Self::Typed { reply, events } => send(wire, reply.form, events, reply.opening(prompt_tokens)).await,
        }
    }

    pub async fn token(&mut self, wire: &mut Wire, index: u32, is_last: bool) -> io::Result<()> {
        match self {
            Self::Chunks { reply, .. } => wire.event(None, &reply.text(reply.says.word(index), is_last)).await,
            Self::Typed { reply, events } => {
                send(wire, reply.form, events, [reply.token(reply.says.word(index))]).await
            }
        }
    }

    pub async fn close(&mut self, wire: &mut Wire, counts: Counts) -> io::Result<()> {
        match self {
            Self::Chunks { reply, wants_usage, .. } => {
                if *wants_usage {
                    wire.event(None, &[&reply.usage(counts)]).await?;
                }
                wire.event(None, &[DONE]).await
            }
            Self::Typed { reply, events } => send(wire, reply.form, events, reply.closing(counts)).await,
        }
    }

    /// Ends the stream with `data` in place of the rest.
    pub async fn break_off(&self, wire: &mut Wire, data: &str) -> io::Result<()> {
        wire.event(None, &[data]).await?;
        match self {
            Self::Chunks { .. } => wire.event(None, &[DONE]).await,
            Self::Typed { .. } => Ok(()),
        }
    }

    /// The reply where it is not streamed.
    pub fn whole(&self, counts: Counts, handover: Option<&Value>) -> String {
        match self {
            Self::Chunks { reply, .. } => reply.whole(counts, handover),
            Self::Typed { reply, .. } => {
                let mut whole = reply.whole(counts);
                if let Some(params) = handover {
                    whole["kv_transfer_params"] = params.clone();
                }
                whole.to_string()
            }
        }
    }
}

const DONE: &str = "[DONE]";

async fn send(wire: &mut Wire, form: Form, sent: &mut u64, events: impl IntoIterator<Item = Value>) -> io::Result<()> {
    for mut event in events {
        if let Form::Responses = form {
            event["sequence_number"] = json!(sent);
        }
        *sent += 1;
        wire.event(event["type"].as_str(), &[&event.to_string()]).await?;
    }
    Ok(())
}
