//! Blocks of earlier prompts; the least recently used go first.

use std::collections::{BTreeMap, HashMap};

use crate::prompt::{BLOCK_TOKENS, Prompt};

#[derive(Debug)]
pub struct PrefixCache {
    capacity_blocks: usize,
    uses: u64,
    last_use: HashMap<u64, u64>,
    by_last_use: BTreeMap<u64, u64>,
}

impl PrefixCache {
    pub fn new(capacity_tokens: u64) -> Self {
        let capacity_blocks = (capacity_tokens / u64::from(BLOCK_TOKENS)) as usize;
        Self { capacity_blocks, uses: 0, last_use: HashMap::new(), by_last_use: BTreeMap::new() }
    }

    pub fn cached_tokens(&self, prompt: &Prompt) -> u32 {
        // The last token is always computed, since the first output comes from it.
        let usable = (prompt.tokens.saturating_sub(1) / BLOCK_TOKENS) as usize;
        let hits = prompt.blocks.iter().take(usable).take_while(|block| self.last_use.contains_key(block));
        hits.count() as u32 * BLOCK_TOKENS
    }

    pub fn insert(&mut self, prompt: &Prompt) {
        // Backwards, so that a prompt's tail is evicted before the head that makes it reachable.
        for &block in prompt.blocks.iter().take(self.capacity_blocks).rev() {
            self.uses += 1;
            if let Some(earlier) = self.last_use.insert(block, self.uses) {
                self.by_last_use.remove(&earlier);
            }
            self.by_last_use.insert(self.uses, block);
        }
        while self.last_use.len() > self.capacity_blocks
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.last_use.remove(&oldest);
        }
    }
}
