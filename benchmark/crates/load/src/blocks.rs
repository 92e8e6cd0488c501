//! Prompts made of blocks. A chain stores only what each turn adds, and a block's text is a slice of one sheet of
//! words, so writing a prompt is copying.

use std::collections::HashMap;
use std::sync::Arc;

use brixbench_api::prompt::{PromptWriter, Role};

use crate::prose::{Pass, Prose, SALTED_WORDS};
use crate::seed::{self, Purpose};

pub const MAX_BLOCK_TOKENS: u32 = 1 << 16;
/// The places at which a block may begin. Two blocks are the same text once in this many.
const PLACES: u32 = 1 << 18;
const FILLER_PIECE: u32 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct HashId(pub u64);

/// Counts the blocks with which both begin.
pub fn shared(a: &[HashId], b: &[HashId]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

pub struct Sheet {
    /// Letters, digits and spaces, so JSON needs no escapes in it.
    text: Vec<u8>,
    /// Where each word begins, and where one more would.
    starts: Vec<u32>,
}

impl Sheet {
    pub fn new(prose: &Prose) -> Self {
        let text = (prose.unsalted(Purpose::Sheet, PLACES + MAX_BLOCK_TOKENS) + " ").into_bytes();
        let starts = std::iter::once(0).chain(memchr::memchr_iter(b' ', &text).map(|space| space as u32 + 1)).collect();
        Self { text, starts }
    }
}

/// The prompts of one chain.
pub struct Script {
    block_tokens: u32,
    pub steps: Vec<Step>,
}

pub struct Step {
    /// The blocks that stay from the turn before.
    pub kept: u32,
    /// Those that follow them, as numbers within the session.
    pub fresh: Box<[u32]>,
    /// How many of the fresh ones are not the user's: the system's in a first turn, and the assistant's later.
    opening: u32,
    /// The tokens after the last block, which no other prompt has.
    filler: u32,
    filler_id: u32,
}

/// Numbers a session's blocks from 0, and its fillers among them.
#[derive(Default)]
pub struct Numbers {
    of_hash: HashMap<HashId, u32>,
    pub count: u32,
}

impl Numbers {
    fn of(&mut self, hash: HashId) -> u32 {
        *self.of_hash.entry(hash).or_insert_with(|| {
            self.count += 1;
            self.count - 1
        })
    }

    fn unshared(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }
}

impl Script {
    /// Each request is its hashes, and the tokens of its prompt and of its reply.
    pub fn new(
        requests: &[(&[HashId], u32, u32)],
        block_tokens: u32,
        system_blocks: u32,
        numbers: &mut Numbers,
    ) -> Self {
        let mut script = Self { block_tokens, steps: Vec::with_capacity(requests.len()) };
        let (mut last_blocks, mut last_output, mut system_blocks): (&[HashId], u32, u32) = (&[], 0, system_blocks);
        for &(hashes, input, output) in requests {
            let blocks = &hashes[..hashes.len().min((input / block_tokens) as usize)];
            let kept = shared(last_blocks, blocks) as u32;
            let fresh: Box<[u32]> = blocks[kept as usize..].iter().map(|hash| numbers.of(*hash)).collect();
            let filler = input - blocks.len() as u32 * block_tokens;
            // A prompt ends with the user, who has the filler or else the last block.
            let most = (fresh.len() as u32).saturating_sub((filler == 0).into());
            let opening = if script.steps.is_empty() {
                system_blocks = system_blocks.min(most);
                system_blocks
            } else {
                system_blocks = system_blocks.min(kept);
                if kept > system_blocks { last_output.div_ceil(block_tokens).min(most) } else { 0 }
            };
            if fresh.is_empty() && filler == 0 {
                script.give_to_user(kept - 1);
            }
            script.steps.push(Step { kept, fresh, opening, filler, filler_id: numbers.unshared() });
            (last_blocks, last_output) = (blocks, output);
        }
        script
    }

    /// The number of each prompt's first block or filler.
    pub fn openings(&self) -> impl Iterator<Item = u32> {
        self.steps.iter().filter(|step| step.kept == 0).map(|step| *step.fresh.first().unwrap_or(&step.filler_id))
    }

    /// For a block with which a later prompt ends. It changes in every turn that has it, so their prefixes stay equal.
    fn give_to_user(&mut self, block: u32) {
        if let Some(owner) = self.steps.iter_mut().rfind(|step| step.kept <= block) {
            owner.opening = owner.opening.min(block - owner.kept);
        }
    }

    /// The messages of one turn, each as its blocks.
    fn messages(&self, turn: usize) -> Vec<(Role, &[u32])> {
        let (mut messages, mut end) = (Vec::new(), u32::MAX);
        for (position, step) in self.steps[..=turn].iter().enumerate().rev() {
            let blocks = &step.fresh[..step.fresh.len().min(end.saturating_sub(step.kept) as usize)];
            let (opening, users) = blocks.split_at(blocks.len().min(step.opening as usize));
            messages.push((Role::User, users));
            messages.push((if position == 0 { Role::System } else { Role::Assistant }, opening));
            end = end.min(step.kept);
        }
        messages.retain(|(_, blocks)| !blocks.is_empty());
        messages.reverse();
        messages
    }
}

/// The text of one replay of a session.
pub struct Pen {
    sheet: Arc<Sheet>,
    key: u64,
    /// The salted words that replace the first of a prompt, by its first block.
    openings: HashMap<u32, String>,
}

impl Pen {
    pub fn new(sheet: Arc<Sheet>, prose: &Prose, pass: Pass, id: u64, openings: impl Iterator<Item = u32>) -> Self {
        let salted = |block: u32| {
            let mut words = String::new();
            prose.write(pass, Purpose::Agents, [id, block.into()], SALTED_WORDS, &mut words);
            (block, words + " ")
        };
        Self { sheet, key: seed::number(Purpose::Sheet, &[pass as u64, id]), openings: openings.map(salted).collect() }
    }

    /// Adds words with a space after each. `piece` tells apart the parts of a long filler.
    fn write(&self, block: u32, piece: u32, tokens: u32, opens_prompt: bool, body: &mut Vec<u8>) {
        let mut skipped = 0;
        if let Some(words) = opens_prompt.then(|| self.openings.get(&block)).flatten() {
            skipped = tokens.min(SALTED_WORDS);
            words.split_inclusive(' ').take(skipped as usize).for_each(|word| body.extend_from_slice(word.as_bytes()));
        }
        let first = (mix(self.key ^ (u64::from(piece) << 32 | u64::from(block))) % u64::from(PLACES)) as u32;
        let [from, to] = [skipped, tokens].map(|words| self.sheet.starts[(first + words) as usize] as usize);
        body.extend_from_slice(&self.sheet.text[from..to]);
    }
}

/// SplitMix64's last step. A generator for each of a prompt's thousands of blocks would cost more than their text.
fn mix(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

#[derive(Clone)]
pub struct BlockPrompt {
    pub script: Arc<Script>,
    pub turn: usize,
    pub pen: Arc<Pen>,
}

impl BlockPrompt {
    pub fn likely_bytes(&self, tokens: u32) -> usize {
        let Sheet { text, starts } = &*self.pen.sheet;
        (f64::from(tokens) * 1.02 * text.len() as f64 / starts.len() as f64) as usize + 64 * self.turn
    }

    pub fn write(&self, mut writer: PromptWriter) {
        let (script, step) = (&*self.script, &self.script.steps[self.turn]);
        let mut messages = script.messages(self.turn);
        if step.filler > 0 && step.fresh.len() as u32 == step.opening {
            messages.push((Role::User, &[]));
        }
        let mut opens_prompt = true;
        for (position, (role, blocks)) in messages.iter().enumerate() {
            let filler = if position + 1 == messages.len() { step.filler } else { 0 };
            writer.escaped(*role, |body| {
                let mut write = |block, piece, tokens| {
                    self.pen.write(block, piece, tokens, std::mem::take(&mut opens_prompt), body)
                };
                blocks.iter().for_each(|block| write(*block, 0, script.block_tokens));
                for piece in 0..filler.div_ceil(FILLER_PIECE) {
                    write(step.filler_id, piece, FILLER_PIECE.min(filler - piece * FILLER_PIECE));
                }
                body.pop();
            });
        }
        writer.finish();
    }
}
