//! The inference APIs: a request's path and body, and the events of its reply. Nothing here does I/O.
//!
//! Internal to brixbench: this API may change in any release.

pub mod chunk;
pub mod sse;

use serde_json::{Value, json};

use self::chunk::Chunk;

/// What the load client and the readiness probe both speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Completions,
    Chat,
}

impl Api {
    /// Where requests go, unless `--endpoint` says otherwise.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
        }
    }

    /// The API that an endpoint's name shows, if it does.
    pub fn of_endpoint(endpoint: &str) -> Option<Self> {
        let path = endpoint.split('?').next().unwrap_or_default().trim_end_matches('/');
        if path.ends_with("/chat/completions") {
            return Some(Self::Chat);
        }
        path.ends_with(Self::Completions.path()).then_some(Self::Completions)
    }

    /// The body's key for the most tokens to generate.
    pub fn length_key(self) -> &'static str {
        match self {
            Self::Completions => "max_tokens",
            Self::Chat => "max_completion_tokens",
        }
    }

    /// The body's key and value for `history`, which alternates between user and assistant, and ends with the user.
    pub fn prompt(self, system: Option<&str>, history: &[String]) -> (&'static str, Value) {
        let turns = ["user", "assistant"].into_iter().cycle().zip(history.iter().map(String::as_str));
        let messages = system.map(|text| ("system", text)).into_iter().chain(turns);
        match self {
            Self::Completions => ("prompt", messages.map(|(_, text)| text).collect::<Vec<_>>().join("\n").into()),
            // Every server takes a string, and only some a list of parts.
            Self::Chat => ("messages", messages.map(|(role, text)| json!({"role": role, "content": text})).collect()),
        }
    }

    pub fn read_event(self, data: &[u8]) -> Result<Chunk<'_>, String> {
        match self {
            // The two differ only in where a choice holds its text.
            Self::Completions | Self::Chat => Chunk::parse(data),
        }
    }

    /// The smallest request that makes a model generate.
    pub fn probe_body(self, model: &str) -> Value {
        let (prompt_key, prompt) = self.prompt(None, &["Hello".into()]);
        json!({"model": model, "stream": true, prompt_key: prompt, self.length_key(): 2})
    }

    /// Whether a whole response, streamed or not, is the model's reply.
    pub fn is_reply(self, body: &[u8]) -> bool {
        let has_choices = |data: &[u8]| self.read_event(data).map(|chunk| chunk.choice.is_some());
        let (mut events, mut rest) = (sse::Events::default(), body);
        while let Ok(Some(event)) = events.next(&mut rest) {
            // Waiting would not mend JSON that cannot be read, and the load will say what is wrong with it.
            if has_choices(event.data).unwrap_or(event.data.starts_with(b"{")) {
                return true;
            }
        }
        [events.unfinished().event.data, body.trim_ascii()].into_iter().any(|data| has_choices(data) == Ok(true))
    }
}
