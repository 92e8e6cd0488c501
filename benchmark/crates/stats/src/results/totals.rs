//! Sums over the successes, all in one pass: a long run's details are far larger than the cache.

use derive_more::Add;
use rayon::prelude::*;

use crate::columns::{Columns, ROWS_PER_TASK};

#[derive(Clone, Copy, Default, Add)]
pub(super) struct Totals {
    pub input_tokens: u64,
    pub hidden_tokens: u64,
    pub unstreamed_tokens: u64,
    pub input_sequences: u64,
    pub generated_images: u64,
    pub cached_tokens: u64,
    pub ideal_cached_tokens: u64,
    pub hashed_tokens: u64,
    /// Of the prompts whose length was both asked for and counted by the server.
    pub compared_input_tokens: u64,
    pub requested_input_tokens: u64,
    /// This and the rest count requests.
    pub with_estimated_tokens: u64,
    pub with_schema: u64,
    pub with_invalid_reply: u64,
    pub with_cached_count: u64,
    pub with_counted_first_chunk: u64,
    /// Where that event is not the first token.
    pub with_own_first_chunk: u64,
    pub with_own_first_answer: u64,
}

impl Totals {
    pub fn of(columns: &Columns, successes: &[usize]) -> Self {
        let sum = |rows: &[usize]| rows.iter().fold(Self::default(), |sum, &row| sum + Self::of_row(columns, row));
        successes.par_chunks(ROWS_PER_TASK).map(sum).reduce(Self::default, |sum, more| sum + more)
    }

    fn of_row(columns: &Columns, row: usize) -> Self {
        let (details, is_streamed) = (&columns.details[row], columns.is_streamed(row));
        let first_token_ns = is_streamed.then_some(columns.first_token_ns[row]);
        // Only the server knows how many tokens an image takes.
        let is_compared =
            !details.tokens_estimated && details.requested_input_tokens > 0 && details.generated_images == 0;
        let if_compared = |tokens: u32| if is_compared { tokens.into() } else { 0 };
        Self {
            input_tokens: details.input_tokens.into(),
            hidden_tokens: details.hidden_tokens.into(),
            unstreamed_tokens: if is_streamed { 0 } else { columns.output_tokens[row].into() },
            input_sequences: details.input_sequences.into(),
            generated_images: details.generated_images.into(),
            with_schema: details.fits_schema.is_some().into(),
            with_invalid_reply: (details.fits_schema == Some(false)).into(),
            cached_tokens: details.cached_tokens.unwrap_or(0).into(),
            ideal_cached_tokens: details.ideal_cached_tokens.into(),
            hashed_tokens: details.hashed_tokens.into(),
            compared_input_tokens: if_compared(details.input_tokens),
            requested_input_tokens: if_compared(details.requested_input_tokens),
            with_estimated_tokens: details.tokens_estimated.into(),
            with_cached_count: details.cached_tokens.is_some().into(),
            with_counted_first_chunk: details.has_counted_first_chunk.into(),
            with_own_first_chunk: (details.first_chunk_ns != first_token_ns).into(),
            with_own_first_answer: (details.first_answer_ns != first_token_ns).into(),
        }
    }
}
