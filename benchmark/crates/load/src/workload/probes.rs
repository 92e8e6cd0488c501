//! Answer probes: requests of the usual length that carry a fresh code word and ask for it back.

use anyhow::Result;
use brixbench_api::probe;
use rand::RngExt;

use crate::prose::{Pass, Prose};
use crate::seed::{self, Purpose};
use crate::session::Turn;
use crate::tokenizer::Tokenizer;

/// Room for nine digits after a few polite words.
const LEAST_OUTPUT_TOKENS: u32 = 24;

pub struct Probes {
    share: f64,
    /// The text around the filler has this many tokens.
    own_tokens: u32,
}

impl Probes {
    pub fn new(share: f64, tokenizer: &Tokenizer) -> Result<Self> {
        Ok(Self { share, own_tokens: tokenizer.count(&(probe::opening(*probe::CODE_WORDS.end()) + probe::QUESTION))? })
    }

    /// Puts a probe in the place of an arrival's first turn, if that arrival is one. Both arms of a pair pick the same.
    pub fn replace(&self, turn: &mut Turn, prose: &Prose, pass: Pass, id: u64) {
        let is_picked = || seed::rng(Purpose::Probe, &[prose.seed, id]).random_bool(self.share);
        if !(pass == Pass::IdleProbe || (pass == Pass::Measured && is_picked())) {
            return;
        }
        let address = [prose.seed, prose.salt, pass as u64, id];
        let word = seed::rng(Purpose::Probe, &address).random_range(probe::CODE_WORDS);
        let (mut text, filler) = (probe::opening(word), turn.tokens.saturating_sub(self.own_tokens));
        prose.write(pass, Purpose::Probe, [id, 0], filler, &mut text);
        text += probe::QUESTION;
        let max_tokens = turn.max_tokens.unwrap_or(0).max(LEAST_OUTPUT_TOKENS);
        let probe = Turn::said(None, text, filler + self.own_tokens, max_tokens);
        *turn = Turn { code_word: Some(word), due: turn.due.clone(), ..probe };
    }
}
