//! The parts of a request that the simulator heeds.

use brixbench_api::{Api, probe, prompt, schema};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::images::Image;
use crate::prompt::{Prompt, tokenize};

#[derive(Deserialize)]
pub struct Body {
    pub model: Option<String>,
    prompt: Option<Input>,
    /// `system` in `/v1/messages`, and `instructions` in `/v1/responses`.
    #[serde(alias = "instructions")]
    system: Option<Value>,
    tools: Option<Value>,
    messages: Option<Vec<Value>>,
    input: Option<Value>,
    max_tokens: Option<u32>,
    max_completion_tokens: Option<u32>,
    max_output_tokens: Option<u32>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    cache_salt: Option<String>,
    kv_transfer_params: Option<KvTransferParams>,
    /// As vLLM does now, it ignores the older `guided_json`.
    response_format: Option<Value>,
    text: Option<Value>,
    output_config: Option<Value>,
    structured_outputs: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`prompt` must be one text or one list of token ids")]
enum Input {
    Text(String),
    Tokens(Vec<u32>),
    Batch([String; 1]),
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// The handshake of vLLM's NixlConnector. A router sets the first key for the prefill engine, and gives the decode
/// engine what that one answered.
#[derive(Deserialize)]
struct KvTransferParams {
    do_remote_decode: Option<bool>,
    do_remote_prefill: Option<bool>,
    remote_block_ids: Option<Vec<IgnoredAny>>,
    remote_engine_id: Option<IgnoredAny>,
    remote_host: Option<IgnoredAny>,
    remote_port: Option<IgnoredAny>,
}

impl Prompt {
    /// Gives the prompt of a request in any of the APIs.
    pub fn from_request_body(body: &[u8]) -> serde_json::Result<Self> {
        let body: Body = serde_json::from_slice(body)?;
        Ok(body.prompt(&body.images()))
    }
}

impl Body {
    pub fn tokens(&self) -> Vec<u32> {
        let mut tokens = match &self.prompt {
            Some(Input::Tokens(tokens)) => tokens.clone(),
            _ => Vec::new(),
        };
        self.visit_texts(|text| tokens.extend(tokenize(text)));
        tokens
    }

    /// `None` unless its last text is an answer probe.
    pub fn code_word(&self) -> Option<u32> {
        let mut word = None;
        self.visit_texts(|text| word = probe::asked_for(text));
        word
    }

    fn visit_texts(&self, mut visit: impl FnMut(&str)) {
        if let Some(Input::Text(text) | Input::Batch([text])) = &self.prompt {
            visit(text);
        }
        if let Some(tools) = &self.tools {
            visit(&tools.to_string());
        }
        for part in self.system.iter().chain(self.messages.iter().flatten()).chain(&self.input) {
            prompt::visit_texts(part, &mut |text| visit(text));
        }
    }

    pub fn images(&self) -> Vec<Image> {
        self.messages.iter().flatten().chain(&self.input).flat_map(prompt::images).map(Image::of).collect()
    }

    pub fn prompt(&self, images: &[Image]) -> Prompt {
        Prompt::from_tokens(
            self.tokens().into_iter().chain(images.iter().flat_map(Image::tokens)),
            self.cache_salt.as_deref(),
        )
    }

    pub fn schema(&self) -> Option<Value> {
        let Self { response_format, text, output_config, structured_outputs, .. } = self;
        schema::of_request(&json!({
            "response_format": response_format, "text": text, "output_config": output_config,
            "structured_outputs": structured_outputs,
        }))
    }

    pub fn has(&self, api: Api) -> bool {
        match api {
            Api::Completions => self.prompt.is_some(),
            Api::Chat | Api::Messages => self.messages.is_some(),
            Api::Responses | Api::Embeddings | Api::Rerank => self.input.is_some(),
        }
    }

    pub fn max_tokens(&self) -> u32 {
        self.max_completion_tokens.or(self.max_output_tokens).or(self.max_tokens).unwrap_or(16)
    }

    pub fn streams(&self) -> bool {
        self.stream == Some(true)
    }

    pub fn wants_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub fn is_decoded_elsewhere(&self) -> bool {
        self.kv_transfer_params.as_ref().is_some_and(|params| params.do_remote_decode == Some(true))
    }

    /// As in vLLM, a request that does not say where its blocks are is computed here, with no transfer.
    pub fn is_prefilled_elsewhere(&self) -> bool {
        self.kv_transfer_params.as_ref().is_some_and(|params| {
            params.do_remote_prefill == Some(true)
                && params.remote_block_ids.as_ref().is_some_and(|blocks| !blocks.is_empty())
                && [params.remote_engine_id, params.remote_host, params.remote_port].iter().all(Option::is_some)
        })
    }
}
