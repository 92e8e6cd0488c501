//! Rows that are well formed and cannot be sent, as production logs hold them. They are counted and named.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use brixbench_model::{LoadOptions, MAX_TOKENS, display};

use crate::Control;

const NAMED_PLACES: usize = 3;

/// Why a row cannot be sent. Rows with the same words are counted together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsendable(pub String);

/// A length that a log states.
pub fn tokens(key: &str, number: Option<f64>) -> Result<u32> {
    let Some(number) = number else { bail!(Unsendable(format!("`{key}` is empty"))) };
    ensure!(number.fract() == 0.0, "`{key}` must be a whole number, not {number}");
    ensure!(number >= 1.0, Unsendable(format!("`{key}` is 0 or less")));
    ensure!(number <= MAX_TOKENS.into(), Unsendable(format!("`{key}` is over {MAX_TOKENS}")));
    Ok(number as u32)
}

/// Traces record a request that ended before its first token with a length of 0. Its prompt was still sent.
pub fn warn_of_unanswered(count: usize, path: &Path, control: &Control) {
    if count > 0 {
        let (path, requests) = (path.display(), display::count(count, "request"));
        control.warn(format!("{path}: the output length is 0 in {requests}, which will ask for one token"));
    }
}

#[derive(Default)]
pub struct SkippedRows {
    rows: usize,
    kinds: Vec<Kind>,
}

struct Kind {
    reason: String,
    count: usize,
    places: Vec<String>,
}

impl SkippedRows {
    /// Gives `None` for a row that was [`Unsendable`], and passes any other error on.
    pub fn filter<T>(&mut self, read: Result<T>, place: impl FnOnce() -> String) -> Result<Option<T>> {
        self.rows += 1;
        let Unsendable(reason) = match read {
            Ok(row) => return Ok(Some(row)),
            Err(error) => error.downcast()?,
        };
        let position = self.kinds.iter().position(|kind| kind.reason == reason).unwrap_or_else(|| {
            self.kinds.push(Kind { reason, count: 0, places: Vec::new() });
            self.kinds.len() - 1
        });
        let kind = &mut self.kinds[position];
        kind.count += 1;
        kind.places.extend((kind.count <= NAMED_PLACES).then(place));
        Ok(None)
    }

    /// A replay with many rows missing is not that traffic, so it needs the user's consent.
    pub fn report(self, path: &Path, noun: &str, options: &LoadOptions, control: &Control) -> Result<()> {
        let (skipped, path) = (self.kinds.iter().map(|kind| kind.count).sum::<usize>(), path.display());
        ensure!(self.rows > 0, "{path} holds no {noun}s");
        let describe = |Kind { reason, count, places }: &Kind| {
            let more = if *count > places.len() { ", ..." } else { "" };
            format!("{count} where {reason} ({}{more})", places.join(", "))
        };
        let kinds = self.kinds.iter().map(describe).collect::<Vec<_>>().join("; ");
        let share = format!("{skipped} of {}", display::count(self.rows, noun));
        ensure!(skipped < self.rows, "{path}: {share} cannot be sent: {kinds}");
        let needed = skipped as f64 / self.rows as f64;
        ensure!(
            needed <= options.max_left_out,
            "{path}: {share} cannot be sent: {kinds}. To replay the rest, set --max-left-out {}",
            (100.0 * needed).ceil() / 100.0
        );
        if skipped > 0 {
            control.warn(format!("{path}: left out {share} that cannot be sent: {kinds}"));
        }
        Ok(())
    }
}
