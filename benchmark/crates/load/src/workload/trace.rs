//! A recorded trace: a time and two lengths for each request and, in Mooncake's format, the hashes of its blocks.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use brixbench_model::{Amount, Arrivals, Class, LoadOptions, text};
use brixbench_store::rows;

use super::recording::{self, Entry, Recording};
use super::replay;
use super::selection::warn_of_default_count;
use super::skipped::{self, Unsendable};
use crate::Control;
use crate::prose::{Pass, Prose};
use crate::seed::Purpose;
use crate::session::{Lineage, Reuse, Shared, Turn, prompt_key};

const MOONCAKE: &str = "Mooncake's traces need --timed-trace-chunk-hash-size 512 --timed-trace-sec-multiplier 0.001";
/// The columns of the two lengths in Azure's traces and in BurstGPT.
const KNOWN_LENGTHS: [[&str; 2]; 2] = [["contexttokens", "generatedtokens"], ["request_tokens", "response_tokens"]];

pub struct TracedRequest {
    /// From the first request.
    pub time_s: f64,
    pub prompt: TracedPrompt,
    output: u32,
}

pub struct TracedPrompt {
    /// Its row, which makes the text that no hash covers its own.
    row: u64,
    pub tokens: u32,
    /// Equal numbers stand for equal hashes.
    blocks: Vec<u64>,
    /// How many of them, from the first on, earlier requests had.
    seen: u32,
    /// The row that first had the last of those.
    seen_in: Option<u64>,
}

/// Numbers a file's hashes, which may be any text.
#[derive(Default)]
pub struct Hashes(HashMap<String, u64>);

impl TracedRequest {
    pub fn turn(&self, prose: &Prose, pass: Pass, block_tokens: u32, copy: u32) -> Turn {
        let TracedPrompt { row, tokens, blocks, seen, seen_in } = &self.prompt;
        let tokens_of = |blocks: u32| blocks.saturating_mul(block_tokens).min(*tokens);
        let reuse = Reuse { hashed_tokens: tokens_of(blocks.len() as u32), cached_tokens: tokens_of(*seen) };
        let text = self.prompt.text(prose, pass, block_tokens);
        let shared = seen_in.map_or(Shared::Nothing, |row| Shared::Prefix {
            key: prompt_key(row, copy as usize, 0),
            tokens: tokens_of(*seen),
        });
        let lineage = Lineage { key: prompt_key(*row, copy as usize, 0), shared };
        let (reuse, lineage) = (!blocks.is_empty()).then_some((reuse, lineage)).unzip();
        Turn { reuse, lineage, ..Turn::said(None, text, *tokens, self.output) }
    }
}

impl TracedPrompt {
    pub fn read(row: Entry, position: u64, key: &str, options: &LoadOptions, known: &mut Hashes) -> Result<Self> {
        let tokens = skipped::tokens(key, row.number(key)?)?;
        let hashes = row.hashes(&options.timed_trace_label_hash_ids)?;
        // With another block size the lengths would still be right, and the sharing silently wrong.
        let block_tokens = options.timed_trace_chunk_hash_size;
        let fitting = tokens / block_tokens..=tokens.div_ceil(block_tokens) + 1;
        ensure!(
            hashes.is_empty() || fitting.contains(&(hashes.len() as u32)),
            Unsendable(format!("the hashes do not fit the length in blocks of {block_tokens}; {MOONCAKE}"))
        );
        let number = |hash: String| {
            let next = known.0.len() as u64;
            *known.0.entry(hash).or_insert(next)
        };
        Ok(Self { row: position, tokens, blocks: hashes.into_iter().map(number).collect(), seen: 0, seen_in: None })
    }

    pub fn text(&self, prose: &Prose, pass: Pass, block_tokens: u32) -> String {
        let mut text = String::new();
        let mut left = self.tokens;
        for block in &self.blocks {
            let tokens = left.min(block_tokens);
            prose.write(pass, Purpose::Prefix, [*block, 0], tokens, &mut text);
            left -= tokens;
        }
        prose.write(pass, Purpose::Words, [self.row, 0], left, &mut text);
        text
    }
}

/// Gives at least one request, in order of time.
pub fn read(path: &Path, class @ Class { options, .. }: &Class, control: &Control) -> Result<Vec<TracedRequest>> {
    let (time_key, is_timed) = (&*options.timed_trace_label_timestamp, class.arrivals == Arrivals::Recorded);
    let labels = [&*options.timed_trace_label_input_length, &*options.timed_trace_label_output_length];
    let lengths = || std::iter::once(labels).chain(KNOWN_LENGTHS);
    let columns = |head: &str| {
        let named = lengths().find(|keys| keys.iter().all(|key| head.contains(&text::key(key)))).unwrap_or(labels);
        named.into_iter().chain(is_timed.then_some(time_key)).map(text::key).collect()
    };
    let (recording, mut hashes) = (Recording::survey(path, options, columns, control)?, Hashes::default());
    let mut unanswered = 0;
    let (mut requests, held) = recording.read(class, control, |row, time_s, place| {
        let [input, output] = lengths().find(|keys| row.first_of(keys).is_some()).unwrap_or(labels);
        // A key that is not there at all is an error of its own.
        let missing = || row.number(time_key).err().unwrap_or_else(|| recording::lacks_time(time_key));
        Ok(TracedRequest {
            time_s: if is_timed { time_s.ok_or_else(missing)? } else { 0.0 },
            prompt: TracedPrompt::read(row, place.position, input, options, &mut hashes)?,
            output: match row.number(output)? {
                Some(0.0) => {
                    unanswered += 1;
                    1
                }
                length => skipped::tokens(output, length)?,
            },
        })
    })?;
    skipped::warn_of_unanswered(unanswered, path, control);

    requests.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
    let first = requests[0].time_s;
    let mut first_in = vec![None; hashes.0.len()];
    for TracedRequest { time_s, prompt, .. } in &mut requests {
        *time_s = (*time_s - first) * options.time_scale;
        prompt.seen = prompt.blocks.iter().map_while(|block| first_in[*block as usize]).count() as u32;
        prompt.seen_in = prompt.blocks.iter().map_while(|block| first_in[*block as usize]).last();
        prompt.blocks.iter().for_each(|block| _ = first_in[*block as usize].get_or_insert(prompt.row));
    }
    match class.amount {
        Amount::Seconds(seconds) => requests.retain(|request| request.time_s <= seconds),
        Amount::Count(count) => requests.truncate(count as usize),
    }
    let span_s = requests.last().map_or(0.0, |last| last.time_s);
    let timing = replay::describe(requests.iter().map(|request| request.time_s).collect(), class);
    let timing = timing.with_context(|| path.display().to_string())?;
    control.note(format!("Trace: {} of its {} requests{timing}", requests.len(), recording.rows()));
    warn_of_default_count(class, held as usize, "requests", control);
    let is_assumed = options.timed_trace_sec_multiplier == 1.0 && options.time_unit.is_none();
    if is_timed && is_assumed && !rows::is_table(path) && first < 1e9 && span_s > 3600.0 {
        control.warn(format!("the trace's timestamps are read as seconds; {MOONCAKE}"));
    }
    Ok(requests)
}
