//! The inference APIs: a request's path and body, and the events of its reply. Nothing here does I/O.

pub mod chunk;
mod messages;
pub mod probe;
pub mod prompt;
mod responses;
pub mod sse;
pub mod whole;

use serde_json::{Value, json};

use self::chunk::Chunk;

/// What the load client and the readiness probe both speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Completions,
    Chat,
    /// OpenAI's `/v1/responses`.
    Responses,
    /// Anthropic's `/v1/messages`.
    Messages,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Completions, Self::Chat, Self::Responses, Self::Messages];

    /// Where requests go, unless `--endpoint` says otherwise.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }

    /// Its name as a value of `--backend`.
    pub const fn backend(self) -> &'static str {
        match self {
            Self::Completions => "openai",
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Messages => "anthropic-messages",
        }
    }

    /// The API that an endpoint's name shows, if it does.
    pub fn of_endpoint(endpoint: &str) -> Option<Self> {
        let path = endpoint.split('?').next().unwrap_or_default().trim_end_matches('/');
        if path.ends_with("/chat/completions") {
            return Some(Self::Chat);
        }
        Self::ALL.into_iter().find(|api| path.ends_with(api.path()))
    }

    /// Whether the server puts a chat template around the prompt.
    pub fn has_roles(self) -> bool {
        self != Self::Completions
    }

    /// No server was seen to take `ignore_eos` on `/v1/messages`, and Anthropic's refuses unknown keys.
    pub fn takes_ignore_eos(self) -> bool {
        self != Self::Messages
    }

    /// Whether a stream ends with an event of its own, and not with `[DONE]`.
    pub fn has_last_event(self) -> bool {
        matches!(self, Self::Responses | Self::Messages)
    }

    /// The body's key for the most tokens to generate.
    pub fn length_key(self) -> &'static str {
        match self {
            Self::Completions | Self::Messages => "max_tokens",
            Self::Chat => "max_completion_tokens",
            Self::Responses => "max_output_tokens",
        }
    }

    /// The body's keys that hold the prompt, in the order in which a model reads them. The last is required.
    pub fn prompt_keys(self) -> &'static [&'static str] {
        match self {
            Self::Completions => &["prompt"],
            Self::Chat => &["messages"],
            Self::Responses => &["instructions", "input"],
            Self::Messages => &["system", "messages"],
        }
    }

    pub fn prompt_key(self) -> &'static str {
        self.prompt_keys().last().copied().unwrap_or_default()
    }

    /// The headers that the API asks for besides a bearer token, which vLLM and most gateways want on every route.
    pub fn headers(self, key: Option<&str>) -> Vec<(&'static str, &str)> {
        match self {
            Self::Messages => {
                [("anthropic-version", "2023-06-01")].into_iter().chain(Some("x-api-key").zip(key)).collect()
            }
            Self::Completions | Self::Chat | Self::Responses => Vec::new(),
        }
    }

    pub fn read_event(self, data: &[u8]) -> Result<Chunk<'_>, String> {
        match self {
            // The two differ only in where a choice holds its text.
            Self::Completions | Self::Chat => chunk::read(data),
            Self::Responses => responses::read(data),
            Self::Messages => messages::read(data),
        }
    }

    /// The shortest reply that is worth asking for. OpenAI refuses fewer than 16 tokens on `/v1/responses`.
    pub fn fewest_tokens(self) -> u32 {
        if self == Self::Responses { 16 } else { 2 }
    }

    /// A request for a reply of up to `tokens` to the shortest of prompts.
    pub fn probe_body(self, model: &str, tokens: u32) -> Value {
        let prompt = if self.has_roles() { json!([{"role": "user", "content": "Hello"}]) } else { json!("Hello") };
        json!({"model": model, "stream": true, self.prompt_key(): prompt, self.length_key(): tokens})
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
        events.end();
        [events.event().data, body.trim_ascii()].into_iter().any(|data| has_choices(data) == Ok(true))
    }
}
