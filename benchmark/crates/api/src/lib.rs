//! The inference APIs: a request's path and body, and the events of its reply. Nothing here does I/O.

pub mod chunk;
mod messages;
pub mod pooling;
pub mod probe;
pub mod prompt;
mod responses;
pub mod schema;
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
    Embeddings,
    Rerank,
}

impl Api {
    pub const ALL: [Self; 6] =
        [Self::Completions, Self::Chat, Self::Responses, Self::Messages, Self::Embeddings, Self::Rerank];

    /// Whether its replies are tokens. The others give one vector or one score for each input, and never stream.
    pub fn generates(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Rerank)
    }

    /// Where requests go, unless `--endpoint` says otherwise.
    pub const fn path(self) -> &'static str {
        match self {
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
            Self::Embeddings => "/v1/embeddings",
            Self::Rerank => "/v1/rerank",
        }
    }

    /// Its name as a value of `--backend`.
    pub const fn backend(self) -> &'static str {
        match self {
            Self::Completions => "openai",
            Self::Chat => "openai-chat",
            Self::Responses => "openai-responses",
            Self::Messages => "anthropic-messages",
            Self::Embeddings => "openai-embeddings",
            Self::Rerank => "vllm-rerank",
        }
    }

    /// The API that an endpoint's name shows, if it does.
    pub fn of_endpoint(endpoint: &str) -> Option<Self> {
        let path = endpoint.split('?').next().unwrap_or_default().trim_end_matches('/');
        // Servers and gateways offer these under several versions, or none.
        let unversioned =
            [("/chat/completions", Self::Chat), ("/embeddings", Self::Embeddings), ("/rerank", Self::Rerank)];
        let mut endings = unversioned.into_iter().chain(Self::ALL.map(|api| (api.path(), api)));
        endings.find(|(ending, _)| path.ends_with(ending)).map(|(_, api)| api)
    }

    /// Whether the server puts a chat template around the prompt.
    pub fn has_roles(self) -> bool {
        self != Self::Completions && self.generates()
    }

    /// No server was seen to take `ignore_eos` on `/v1/messages`, and Anthropic's refuses unknown keys.
    pub fn takes_ignore_eos(self) -> bool {
        self != Self::Messages && self.generates()
    }

    /// Whether a stream ends with an event of its own, and not with `[DONE]`.
    pub fn has_last_event(self) -> bool {
        matches!(self, Self::Responses | Self::Messages)
    }

    /// The body's key for the most tokens to generate.
    pub fn length_key(self) -> &'static str {
        match self {
            Self::Completions | Self::Messages | Self::Embeddings | Self::Rerank => "max_tokens",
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
            Self::Embeddings => &["input"],
            Self::Rerank => &["query"],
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
            _ => Vec::new(),
        }
    }

    pub fn read_event(self, data: &[u8]) -> Result<Chunk<'_>, String> {
        match self {
            // The two differ only in where a choice holds its text.
            Self::Completions | Self::Chat => chunk::read(data),
            Self::Responses => responses::read(data),
            Self::Messages => messages::read(data),
            Self::Embeddings | Self::Rerank => Err("this API does not stream".into()),
        }
    }

    /// Gives the events that say what an unstreamed reply says, so that one reader serves for both.
    pub fn events_of_whole(self, body: &[u8]) -> Vec<Vec<u8>> {
        let event = |kind: &str, key: &str| [format!(r#"{{"type":"{kind}","{key}":"#).as_bytes(), body, b"}"].concat();
        match self {
            Self::Responses => vec![event("response.completed", "response")],
            Self::Messages => {
                let mut message = serde_json::from_slice::<serde_json::Map<_, _>>(body).unwrap_or_default();
                let usage = message.remove("usage");
                let ending = json!({"type": "message_delta", "delta": message, "usage": usage}).to_string();
                vec![event("message_start", "message"), ending.into(), br#"{"type":"message_stop"}"#.into()]
            }
            _ => vec![body.into()],
        }
    }

    /// The shortest reply that is worth asking for. OpenAI refuses fewer than 16 tokens on `/v1/responses`.
    pub fn fewest_tokens(self) -> u32 {
        if self == Self::Responses { 16 } else { 2 }
    }

    /// A request for a reply of up to `tokens` to the shortest of prompts.
    pub fn probe_body(self, model: &str, tokens: u32) -> Value {
        let prompt = if self.has_roles() { json!([{"role": "user", "content": "Hello"}]) } else { json!("Hello") };
        match self {
            Self::Embeddings => json!({"model": model, "input": prompt}),
            Self::Rerank => json!({"model": model, "query": prompt, "documents": [prompt]}),
            _ => json!({"model": model, "stream": true, self.prompt_key(): prompt, self.length_key(): tokens}),
        }
    }

    /// Whether a whole response, streamed or not, is the model's reply.
    pub fn is_reply(self, body: &[u8]) -> bool {
        if !self.generates() {
            return pooling::read(self, body, 1).is_ok();
        }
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
