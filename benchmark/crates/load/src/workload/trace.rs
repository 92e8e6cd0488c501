//! A recorded trace in Mooncake's format: a time, two lengths and the hashes of the prompt's blocks for each request.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use brixbench_model::LoadOptions;
use serde_json::Value;

use super::Turn;
use super::prose::{Pass, Prose};
use super::rows::{File, Row};
use crate::Control;
use crate::seed::Purpose;

const MAX_SPAN_S: f64 = 366.0 * 86_400.0;
const MOONCAKE: &str = "Mooncake's traces need --timed-trace-chunk-hash-size 512 --timed-trace-sec-multiplier 0.001";

pub struct TracedRequest {
    /// From the first request.
    pub time_s: f64,
    /// Its row, which makes the text that no hash covers its own.
    row: u64,
    input: u32,
    output: u32,
    /// Equal numbers stand for equal hashes.
    blocks: Vec<u64>,
}

impl TracedRequest {
    pub fn turn(&self, prose: &Prose, pass: Pass, block_tokens: u32) -> Turn {
        let mut text = String::new();
        let mut left = self.input;
        for block in &self.blocks {
            let tokens = left.min(block_tokens);
            prose.write(pass, Purpose::Prefix, [*block, 0], tokens, &mut text);
            left -= tokens;
        }
        prose.write(pass, Purpose::Words, [self.row, 0], left, &mut text);
        Turn { system: None, text, tokens: self.input, max_tokens: self.output }
    }
}

/// The requests to send, in order of time; at least one.
pub fn read(path: &Path, options: &LoadOptions, control: &Control) -> Result<Vec<TracedRequest>> {
    let file = File::read(path)?;
    let mut numbers = HashMap::new();
    let parse = |(position, raw)| file.parse(raw, |row| request(row, position, options, &mut numbers));
    let mut requests = (0..).zip(file.rows()?).map(parse).collect::<Result<Vec<_>>>()?;
    requests.sort_by(|a, b| a.time_s.total_cmp(&b.time_s));
    let (first, held) = (requests[0].time_s, requests.len());
    for request in &mut requests {
        request.time_s = (request.time_s - first) * options.timed_trace_sec_multiplier;
    }
    match options.duration {
        Some(seconds) => requests.retain(|request| request.time_s <= seconds),
        None => requests.truncate(options.num_prompts as usize),
    }
    let span_s = requests.last().map_or(0.0, |last| last.time_s);
    ensure!(span_s <= MAX_SPAN_S, "{} spans over a year; check --timed-trace-sec-multiplier", path.display());
    if options.follows_trace_times() {
        options.check_span(span_s).with_context(|| path.display().to_string())?;
    }
    let timing = if options.follows_trace_times() { format!(", over {span_s:.1} s") } else { String::new() };
    control.note(format!("Trace: {} of its {held} requests{timing}", requests.len()));
    if options.duration.is_none() && requests.len() < held && options.num_prompts == LoadOptions::default().num_prompts
    {
        control.warn(format!("only {} of the trace's {held} requests are sent; raise --num-prompts", requests.len()));
    }
    if options.follows_trace_times() && options.timed_trace_sec_multiplier == 1.0 && span_s > 3600.0 {
        control.warn(format!("the trace's timestamps are read as seconds; {MOONCAKE}"));
    }
    Ok(requests)
}

fn request(
    row: Row,
    position: u64,
    options: &LoadOptions,
    numbers: &mut HashMap<String, u64>,
) -> Result<TracedRequest> {
    let input = row.tokens(&options.timed_trace_label_input_length)?;
    let key = &options.timed_trace_label_hash_ids;
    let hashes = if row.find(key).is_some() { row.list(key)? } else { &[] };
    // With another block size the lengths would still be right, and the sharing silently wrong.
    let block_tokens = options.timed_trace_chunk_hash_size;
    let fitting = input / block_tokens..=input.div_ceil(block_tokens) + 1;
    ensure!(
        hashes.is_empty() || fitting.contains(&(hashes.len() as u32)),
        "{} hashes do not fit {input} tokens in blocks of {block_tokens}; {MOONCAKE}",
        hashes.len()
    );
    let number = |hash: &Value| {
        let hash = match hash {
            Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
            Value::String(text) => text.trim().into(),
            _ => bail!("`{key}` must hold numbers or text"),
        };
        let next = numbers.len() as u64;
        Ok(*numbers.entry(hash).or_insert(next))
    };
    Ok(TracedRequest {
        time_s: if options.follows_trace_times() { row.number(&options.timed_trace_label_timestamp)? } else { 0.0 },
        row: position,
        input,
        output: row.tokens(&options.timed_trace_label_output_length)?,
        blocks: hashes.iter().map(number).collect::<Result<_>>()?,
    })
}
