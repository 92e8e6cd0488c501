//! Words that are one token each, wherever they stand. Any N of them, joined by spaces, are exactly N tokens, so a
//! prompt costs no tokenizing and cannot drift.

use std::collections::HashSet;

use anyhow::{Result, anyhow, ensure};
use tokenizers::Tokenizer;

const MOST: usize = 2048;
const FEWEST: usize = 16;
/// How byte-level and SentencePiece vocabularies write the space before a word.
const SPACE_MARKS: [char; 3] = ['Ġ', '▁', ' '];
/// Common enough to be one token for nearly every model.
const BUILTIN: &str = "the of and to in is that it for on with as was at by be this from or have an they which one \
    you had not but what all were when we there can your said if do will each about how up out them then she many \
    some so these would other into has more her two like him see time could no make than first been its who now \
    people my made over did down only way find use may water long little very after words called just where most \
    know get through back much before go good new write our used me man too any day same right look think also \
    around another came come work three word must because does part even place well such here take why things help \
    put years different away again off went old number great tell men say small every found still between name \
    should home big give air line set own under read last never us left end along while might next sound below saw \
    something thought both few those always show large often together asked house world going want school important \
    until form food keep children feet land side without boy once life enough took four head above kind began almost \
    live page got earth need far hand high year mother light country father let night picture being study second";

pub struct Words(Vec<String>);

impl Words {
    pub fn builtin() -> Self {
        Self(BUILTIN.split(' ').map(Into::into).collect())
    }

    pub fn of(tokenizer: &Tokenizer) -> Result<Self> {
        let count = |text: &str| tokenizer.encode_fast(text, false).map(|encoding| encoding.len());
        let added = tokenizer.get_added_tokens_decoder();
        let mut seen = HashSet::new();
        let words: Vec<_> = (0..tokenizer.get_vocab_size(false) as u32)
            .filter(|id| !added.contains_key(id))
            .filter_map(|id| tokenizer.id_to_token(id))
            .map(|token| token.trim_start_matches(SPACE_MARKS).to_owned())
            .filter(|word| word.len() >= 3 && word.starts_with(|c: char| c.is_ascii_lowercase()))
            .filter(|word| word.bytes().all(|byte| byte.is_ascii_alphanumeric()) && seen.insert(word.clone()))
            // At the start of a prompt, and after a space.
            .filter(|word| count(&format!("{word} {word}")).is_ok_and(|tokens| tokens == 2))
            .take(MOST)
            .collect();
        ensure!(words.len() >= FEWEST, "it has only {} words that are one token", words.len());
        let tokens = count(&words.join(" ")).map_err(|error| anyhow!(error))?;
        ensure!(tokens == words.len(), "its tokens span words");
        Ok(Self(words))
    }

    /// Adds the word that a uniform `draw` picks.
    pub fn push(&self, draw: u32, text: &mut String) {
        if !text.is_empty() {
            text.push(' ');
        }
        text.push_str(&self.0[((u64::from(draw) * self.0.len() as u64) >> 32) as usize]);
    }
}
