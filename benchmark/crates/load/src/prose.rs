//! Random text of an exact length, and the salt that keeps one run from finding another's prompts in a cache.

use std::sync::Arc;

use rand::Rng;

use crate::seed::{self, Purpose};
use crate::tokenizer::Words;

/// Enough that no two salts begin alike, and fewer than any cache's block.
pub const SALTED_WORDS: u32 = 4;

/// No prompt of one pass begins like a prompt of another.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Measured,
    Warmup,
    ReadyCheck,
    /// Answer probes, one at a time, before the load.
    IdleProbe,
}

pub struct Prose {
    pub words: Arc<Words>,
    pub seed: u64,
    pub salt: u64,
}

impl Prose {
    /// A further copy of a recorded arrival stands for other users, so it must not find the original in a cache.
    pub fn of_copy(&self, copy: u32) -> Self {
        let salt = if copy == 0 { self.salt } else { seed::number(Purpose::Copies, &[self.salt, copy.into()]) };
        Self { words: self.words.clone(), seed: self.seed, salt }
    }

    /// Adds `tokens` words, which are the same for the same `purpose` and `key`. Those that open `text` are salted.
    pub fn write(&self, pass: Pass, purpose: Purpose, key: [u64; 2], tokens: u32, text: &mut String) {
        let mut words = seed::rng(purpose, &[self.seed, pass as u64, key[0], key[1]]);
        let salted = if text.is_empty() { SALTED_WORDS.min(tokens) } else { 0 };
        let mut salt = seed::rng(Purpose::Salt, &[self.salt]);
        text.reserve(tokens as usize * 6);
        for _ in 0..salted {
            self.words.push(words.next_u32() ^ salt.next_u32(), text);
        }
        for _ in salted..tokens {
            self.words.push(words.next_u32(), text);
        }
    }

    /// Gives words that no salt changes.
    pub fn unsalted(&self, purpose: Purpose, tokens: u32) -> String {
        let (mut words, mut text) = (seed::rng(purpose, &[self.seed]), String::new());
        (0..tokens).for_each(|_| self.words.push(words.next_u32(), &mut text));
        text
    }

    /// Gives the few words that go before each written prompt, unless it is measured without a salt.
    pub fn tag(&self, pass: Pass) -> Option<String> {
        (pass != Pass::Measured || self.salt != 0).then(|| {
            let mut tag = String::new();
            self.write(pass, Purpose::Prefix, [0, 0], SALTED_WORDS, &mut tag);
            tag
        })
    }
}
