//! Counting tokens, and finding the tokenizer to count with.

mod hub;
mod words;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use brixbench_api::Api;
use brixbench_store::files;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use self::hub::Absent;
use self::hub::{FILE, MAX_BYTES};
pub(crate) use self::words::Words;
use crate::Control;
use crate::response::Texts;

/// The name of the tokenizer that makes one token of each word.
pub const BUILTIN: &str = "builtin";

/// The `tokenizer.json` of a file, a folder or a Hugging Face name, which is downloaded unless it is cached.
///
/// Blocks, and must not be called from an async task.
pub fn locate(name: &str) -> Result<PathBuf> {
    let path = Path::new(name);
    if path.is_dir() {
        let file = path.join(FILE);
        let advice = format!("`save_pretrained` of transformers writes one, or use `--tokenizer {BUILTIN}`");
        ensure!(file.is_file(), Absent(format!("{name} holds no {FILE}; {advice}")));
        Ok(file)
    } else if path.exists() {
        Ok(path.into())
    } else if hub::is_repository(name) {
        hub::fetch(name).with_context(|| format!("`{name}` is no file or folder, and Hugging Face did not provide it"))
    } else {
        let advice = format!("give a folder, a {FILE}, a Hugging Face name or `{BUILTIN}`");
        bail!(Absent(format!("there is no tokenizer at {name}; {advice}")))
    }
}

pub(crate) struct Tokenizer {
    pub name: String,
    /// The same wherever the file came from.
    pub identity: String,
    /// `None` is the built-in one.
    model: Option<tokenizers::Tokenizer>,
}

impl Tokenizer {
    /// The tokenizer that was asked for, or else the model's, or else the built-in one with a warning.
    ///
    /// A hub that fails is an error: falling back would make the prompts depend on its luck.
    pub fn choose(asked: Option<&str>, model: &str, control: &Control) -> Result<Self> {
        if let Some(name) = asked {
            return Self::load(name).context("--tokenizer");
        }
        // A bare name is nearly always a server's alias, which on the hub would be somebody else's model.
        let of_model = if model.contains('/') || Path::new(model).is_dir() {
            Self::load(model)
        } else {
            Err(Absent(format!("`{}` is neither a folder nor a Hugging Face name", model.escape_debug())).into())
        };
        match of_model {
            Err(error) if error.is::<Absent>() => {
                control.warn(format!(
                    "using the built-in tokenizer, so the server may count other prompt lengths; \
                     set --tokenizer to the model's ({error:#})"
                ));
                Self::load(BUILTIN)
            }
            other => other.context(format!("cannot load the model's tokenizer; name one, or `--tokenizer {BUILTIN}`")),
        }
    }

    fn load(name: &str) -> Result<Self> {
        if name == BUILTIN {
            return Ok(Self { name: name.into(), identity: BUILTIN.into(), model: None });
        }
        let path = locate(name)?;
        let parse = |json: String| -> tokenizers::Result<_> {
            let mut model: tokenizers::Tokenizer = json.parse()?;
            // Some files ask for a fixed length, which would make every count the same.
            model.with_padding(None).with_truncation(None)?;
            Ok(model)
        };
        let json = files::read_text(&path, MAX_BYTES)?;
        let identity = format!("SHA-256 {}", hex::encode(&Sha256::digest(&json)[..8]));
        let model = parse(json).map_err(|error| anyhow!("{} is not a tokenizer: {error}", path.display()))?;
        Ok(Self { name: name.into(), identity, model: Some(model) })
    }

    /// Without special tokens.
    pub fn count(&self, text: &str) -> Result<u32> {
        let count = match &self.model {
            Some(model) => model.encode_fast(text, false).map_err(|error| anyhow!("cannot tokenize: {error}"))?.len(),
            None => text.split_whitespace().count(),
        };
        Ok(count as u32)
    }

    /// The tokens, such as BOS, that a server adds to a completion's prompt.
    pub fn special_tokens(&self) -> u32 {
        let empty = self.model.as_ref().and_then(|model| model.encode_fast("", true).ok());
        empty.map_or(0, |encoding| encoding.len() as u32)
    }

    /// The length of a reply that came without usage. It is counted whole, as chunks cut across tokens.
    pub fn estimate_reply(&self, texts: &Texts, token_events: u32) -> u32 {
        let counted: Result<u32> = [&texts.answer, &texts.other].into_iter().map(|text| self.count(text)).sum();
        match counted {
            Ok(tokens) if self.model.is_some() => tokens.max(1),
            // Real tokens are shorter than words.
            words => words.unwrap_or(0).max(token_events),
        }
    }

    /// The length of a recorded prompt that the server did not count. Its chat template is not in it.
    pub fn estimate_prompt(&self, api: Api, body: &str) -> u32 {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        let mut text = body.get("tools").map(Value::to_string).unwrap_or_default();
        for key in api.prompt_keys().iter().chain(&["documents", "texts"]) {
            brixbench_api::prompt::visit_texts(&body[key], &mut |part| text.extend(["\n", part]));
        }
        let ids = body["prompt"].as_array().into_iter().flatten().filter(|id| id.is_number()).count();
        self.count(text.trim_start()).unwrap_or(0) + ids as u32
    }

    pub fn words(&self) -> Result<Words> {
        match &self.model {
            Some(model) => Words::of(model).with_context(|| {
                format!("cannot make prompts of exact length with {}; use --tokenizer {BUILTIN}", self.name)
            }),
            None => Ok(Words::builtin()),
        }
    }
}
