//! Written prompts: the `sharegpt` and `custom` datasets.

use std::path::Path;

use anyhow::{Result, ensure};
use brixbench_model::{Dataset, LoadOptions};
use rayon::prelude::*;

use super::Turn;
use super::rows::{File, Row};
use crate::Control;
use crate::tokenizer::Tokenizer;

/// vLLM's bounds on a ShareGPT request, in tokens.
const SHORTEST: u32 = 4;
const LONGEST_PROMPT: u32 = 1024;
const LONGEST_REQUEST: u32 = 2048;
/// Rows are tokenized this many at a time, until there are enough.
const BATCH: usize = 256;

/// The conversations in the order of sending; at least one.
pub fn read(path: &Path, options: &LoadOptions, tokenizer: &Tokenizer, control: &Control) -> Result<Vec<Vec<Turn>>> {
    let file = File::read(path)?;
    let mut rows = file.rows()?;
    let is_custom = options.dataset_name == Dataset::Custom;
    if is_custom {
        // A bad row is reported whatever the seed and the count.
        rows.iter().try_for_each(|raw| file.parse(raw, |row| custom(row, options).map(drop)))?;
    }
    super::shuffle(&mut rows, options);
    let wanted = match options.duration {
        None => options.num_prompts as usize,
        Some(_) if options.is_paced() => crate::schedule::arrivals(options, 0).count().max(1),
        Some(_) => usize::MAX,
    };
    let conversation = |row: Row| -> Result<Vec<Turn>> {
        if !is_custom {
            return sharegpt(row, options, tokenizer);
        }
        let (prompt, max_tokens) = custom(row, options)?;
        Ok(vec![Turn { text: prompt.into(), tokens: tokenizer.count(prompt)?, max_tokens }])
    };
    let mut kept = Vec::new();
    for batch in rows.chunks(BATCH) {
        if kept.len() >= wanted || control.is_stopped() && !kept.is_empty() {
            break;
        }
        for turns in batch.par_iter().map(|raw| file.parse(raw, conversation)).collect::<Vec<_>>() {
            kept.extend(Some(turns?).filter(|turns| !turns.is_empty()));
        }
    }
    kept.truncate(wanted);
    let path = path.display();
    ensure!(
        !kept.is_empty(),
        "{path} holds no conversation with a prompt of {SHORTEST} to {LONGEST_PROMPT} tokens and a reply of \
         {SHORTEST} or more, {LONGEST_REQUEST} at most together"
    );
    if kept.len() < wanted {
        let next = if options.no_oversample { "so no more are sent" } else { "and repeats can hit a prefix cache" };
        control.warn(format!("{path} holds only {} usable prompts, {next}", kept.len()));
    }
    Ok(kept)
}

fn custom<'a>(row: Row<'a>, options: &LoadOptions) -> Result<(&'a str, u32)> {
    let prompt = row.text("prompt")?;
    ensure!(!prompt.is_empty(), "`prompt` is empty");
    Ok((prompt, options.custom_output_len.try_into().or_else(|_| row.tokens("output_tokens"))?))
}

/// The user's turns, up to the first that is out of bounds. Each asks for as many tokens as its recorded reply has.
fn sharegpt(row: Row, options: &LoadOptions, tokenizer: &Tokenizer) -> Result<Vec<Turn>> {
    let messages: Result<Vec<_>> = row.list("conversations")?.iter().map(Row::of).collect();
    let messages = messages?;
    // For one turn vLLM takes the first two messages, whoever wrote them. A dialogue must open with the user.
    let is_user = |message: &Row| {
        let speaker = message.text("from").or_else(|_| message.text("role"));
        speaker.map_or(true, |speaker| ["human", "user"].contains(&&*speaker.to_lowercase()))
    };
    let start = if options.multi_turn { messages.iter().position(is_user).unwrap_or(messages.len()) } else { 0 };
    let mut turns = Vec::new();
    for pair in messages[start..].chunks_exact(2).take(options.turns() as usize) {
        let key = if pair[0].find("content").is_some() { "content" } else { "value" };
        let text = pair[0].text(key)?;
        let tokens = tokenizer.count(text)?;
        let max_tokens = options.sharegpt_output_len.map_or_else(|| tokenizer.count(pair[1].text(key)?), Ok)?;
        let shortest = if turns.is_empty() { SHORTEST } else { 1 };
        let reply_fits = max_tokens >= shortest || options.sharegpt_output_len.is_some();
        if !(shortest..=LONGEST_PROMPT).contains(&tokens) || !reply_fits || tokens + max_tokens > LONGEST_REQUEST {
            break;
        }
        turns.push(Turn { text: text.into(), tokens, max_tokens });
    }
    Ok(turns)
}
