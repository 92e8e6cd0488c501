//! A recorded trace: a time and two lengths for each request and, in Mooncake's format, the hashes of its blocks.

pub mod fields;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use brixbench_model::{Amount, Arrivals, Class, LoadOptions, text};
use brixbench_store::{Table, rows};

use self::fields::Fields;
use super::selection::warn_of_default_count;
use super::skipped::{self, SkippedRows, Unsendable};
use crate::Control;
use crate::prose::{Pass, Prose};
use crate::seed::Purpose;
use crate::session::{Lineage, Reuse, Shared, Turn, prompt_key};

const MAX_SPAN_S: f64 = 366.0 * 86_400.0;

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
    /// `keys` name the lengths of the prompt and of the reply.
    fn read(row: impl Fields, position: u64, keys: [&str; 2], class: &Class, hashes: &mut Hashes) -> Result<Self> {
        let ([input, output], options) = (keys, &class.options);
        let is_timed = class.arrivals == Arrivals::Recorded;
        Ok(Self {
            time_s: if is_timed { row.time(&options.timed_trace_label_timestamp)?.seconds(1.0) } else { 0.0 },
            prompt: TracedPrompt::read(row, position, input, options, hashes)?,
            output: skipped::tokens(output, row.number(output)?)?,
        })
    }

    pub fn turn(&self, prose: &Prose, pass: Pass, block_tokens: u32) -> Turn {
        let TracedPrompt { row, tokens, blocks, seen, seen_in } = &self.prompt;
        let tokens_of = |blocks: u32| blocks.saturating_mul(block_tokens).min(*tokens);
        let reuse = Reuse { hashed_tokens: tokens_of(blocks.len() as u32), cached_tokens: tokens_of(*seen) };
        let text = self.prompt.text(prose, pass, block_tokens);
        let shared = seen_in
            .map_or(Shared::Nothing, |row| Shared::Prefix { key: prompt_key(row, 0, 0), tokens: tokens_of(*seen) });
        let lineage = Lineage { key: prompt_key(*row, 0, 0), shared };
        let (reuse, lineage) = (!blocks.is_empty()).then_some((reuse, lineage)).unzip();
        Turn { reuse, lineage, ..Turn::said(None, text, *tokens, self.output) }
    }
}

impl TracedPrompt {
    pub fn read(row: impl Fields, position: u64, key: &str, options: &LoadOptions, known: &mut Hashes) -> Result<Self> {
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
    let (mut requests, mut hashes, mut skips) = (Vec::new(), Hashes::default(), SkippedRows::default());
    let mut keep = |read, line: usize| skips.filter(read, || format!("line {line}")).map(|row| requests.extend(row));
    let labels = [&*options.timed_trace_label_input_length, &*options.timed_trace_label_output_length];
    if rows::is_table(path) {
        let (table, lengths) = read_table(path, labels, class)?;
        for (position, row) in (0..).zip(table.rows()) {
            let read = TracedRequest::read(row, position, lengths, class, &mut hashes);
            // The table's own errors begin with the place.
            let has_place = |error: &anyhow::Error| error.to_string().starts_with(&row.place());
            keep(read.map_err(|error| if has_place(&error) { error } else { error.context(row.place()) }), row.line)?;
        }
    } else {
        let file = rows::File::read(path)?;
        for (position, raw) in (0..).zip(file.rows()?) {
            let read = file.parse(raw, |row| TracedRequest::read(row, position, labels, class, &mut hashes));
            keep(read, file.line_of(raw))?;
        }
    }
    skips.report(path, "row", control)?;

    requests.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
    let (first, held) = (requests[0].time_s, requests.len());
    let mut first_in = vec![None; hashes.0.len()];
    for TracedRequest { time_s, prompt, .. } in &mut requests {
        *time_s = (*time_s - first) * options.timed_trace_sec_multiplier;
        prompt.seen = prompt.blocks.iter().map_while(|block| first_in[*block as usize]).count() as u32;
        prompt.seen_in = prompt.blocks.iter().map_while(|block| first_in[*block as usize]).last();
        prompt.blocks.iter().for_each(|block| _ = first_in[*block as usize].get_or_insert(prompt.row));
    }
    match class.amount {
        Amount::Seconds(seconds) => requests.retain(|request| request.time_s <= seconds),
        Amount::Count(count) => requests.truncate(count as usize),
    }
    let span_s = requests.last().map_or(0.0, |last| last.time_s);
    let timing = check_span(path, span_s, "--timed-trace-sec-multiplier", class)?;
    control.note(format!("Trace: {} of its {held} requests{timing}", requests.len()));
    warn_of_default_count(class, held, "requests", control);
    let may_be_mooncakes = options.timed_trace_sec_multiplier == 1.0 && !rows::is_table(path);
    if class.arrivals == Arrivals::Recorded && may_be_mooncakes && span_s > 3600.0 {
        control.warn(format!("the trace's timestamps are read as seconds; {MOONCAKE}"));
    }
    Ok(requests)
}

/// Gives the words that tell how long a file's times last.
pub fn check_span(path: &Path, span_s: f64, scaling_flag: &str, class: &Class) -> Result<String> {
    ensure!(span_s <= MAX_SPAN_S, "{} spans over a year; check its times and {scaling_flag}", path.display());
    if class.arrivals != Arrivals::Recorded {
        return Ok(String::new());
    }
    class.options.check_span(span_s).with_context(|| path.display().to_string())?;
    Ok(format!(", over {span_s:.1} s"))
}

/// Also gives the columns of the two lengths.
fn read_table<'a>(path: &Path, labels: [&'a str; 2], class: &Class) -> Result<(Table, [&'a str; 2])> {
    let text = rows::table_text(path)?;
    let head = text::key(&text[..text.floor_char_boundary(1 << 14)]);
    let is_named = |lengths: &[&str; 2]| lengths.iter().all(|label| head.contains(&text::key(label)));
    let lengths = std::iter::once(labels).chain(KNOWN_LENGTHS).find(is_named).unwrap_or(labels);
    let time = Some(&*class.options.timed_trace_label_timestamp).filter(|_| class.arrivals == Arrivals::Recorded);
    let required: Vec<_> = lengths.into_iter().chain(time).map(text::key).collect();
    let required: Vec<_> = required.iter().map(String::as_str).collect();
    Ok((Table::parse(path, &text, &required)?, lengths))
}
