//! Streams whose timing is not what the formulas assume. Each test speaks only where the sign is more than chance.

use std::ops::Range;

use rayon::prelude::*;

use crate::columns::{Clock, Columns, ROWS_PER_TASK, ms};
use crate::spread::median;

const MIN_SHARE: f64 = 0.2;
/// For the signs that an honest stream shows now and then.
const MIN_COUNT: usize = 5;
/// The gaps that are looked at: the first, and enough later ones to show the pace.
const GAPS: usize = 32;

/// A delayed acknowledgement, and whatever the server took before its headers.
const HELD_TTFT_MS: Range<f64> = 38.0..140.0;
/// Faster streams are bunched by ordinary scheduling.
const MIN_PACE_US: u32 = 2000;

/// No engine makes tokens this fast.
const IMPOSSIBLE_PACE_MS: f64 = 0.1;
const MIN_BUFFERED_TOKENS: u32 = 4;

fn common(successes: &[usize], least: usize, shows_it: impl Fn(usize) -> bool + Sync) -> Option<usize> {
    let count = successes.par_iter().with_min_len(ROWS_PER_TASK).filter(|&&row| shows_it(row)).count();
    (count >= least && count as f64 >= MIN_SHARE * successes.len() as f64).then_some(count)
}

/// Replies that were held until their end, and then delivered together.
pub fn buffered(columns: &Columns, successes: &[usize]) -> Option<usize> {
    common(successes, 1, |row| {
        let shown = columns.output_tokens[row].saturating_sub(columns.details[row].hidden_tokens);
        let span_ms = ms(columns.last_token_ns[row] - columns.first_token_ns[row]);
        columns.is_streamed(row)
            && shown >= MIN_BUFFERED_TOKENS
            && span_ms < IMPOSSIBLE_PACE_MS * f64::from(shown)
            && span_ms < columns.wait_ms(row, Clock::Sent) / 10.0
    })
}

/// First tokens that waited for the client's delayed acknowledgement.
///
/// A server without `TCP_NODELAY` sends its headers, and then nothing until they are acknowledged. On a kept connection
/// Linux puts that off for 40 ms, so the tokens that were made meanwhile arrive late and together.
pub fn held_for_ack(columns: &Columns, successes: &[usize]) -> Option<usize> {
    common(successes, MIN_COUNT, |row| {
        HELD_TTFT_MS.contains(&columns.wait_ms(row, Clock::Sent)) && begins_with_a_burst(columns.itl_us.head(row, GAPS))
    })
}

/// Whether the first two tokens came together, and the later ones one by one.
fn begins_with_a_burst(gaps_us: &[u32]) -> bool {
    let is_together = |gap: &u32| *gap < MIN_PACE_US / 10;
    let burst = gaps_us.iter().take_while(|gap| is_together(gap)).count();
    let later = &gaps_us[burst..];
    let paced = later.iter().filter(|gap| **gap >= MIN_PACE_US).count();
    burst > 0 && later.len() >= 2 && 4 * paced >= 3 * later.len()
}

/// Replies with more events than tokens, whose first event came long before the rest.
pub fn early_role(columns: &Columns, successes: &[usize]) -> Option<usize> {
    common(successes, MIN_COUNT, |row| {
        let (reply, gaps_us) = (columns.reply(row), columns.itl_us.head(row, GAPS));
        let [first, later @ ..] = gaps_us else { return false };
        let pace_us = later.iter().map(|&gap| f64::from(gap)).sum::<f64>() / later.len().max(1) as f64;
        let first_us = f64::from(*first);
        reply.chunks > reply.tokens && first_us > 2.0 * pace_us && first_us / 1e3 > columns.wait_ms(row, Clock::Sent)
    })
}

/// Gives the time that the wait for a first token gains in each unit of time, where it rises throughout a steady load.
///
/// That is also about the share by which the arrivals exceed what the server completes.
pub fn queue_growth(columns: &Columns, successes: &[usize], clock: Clock) -> Option<f64> {
    const LEAST_IN_A_QUARTER: usize = 10;
    /// The median of a quarter needs no more requests than this.
    const MOST_IN_A_QUARTER: usize = 2000;
    const LEAST_GROWTH: f64 = 0.02;
    const LEAST_FACTOR: f64 = 1.5;

    let size = Some(successes.len() / 4).filter(|size| *size >= LEAST_IN_A_QUARTER)?;
    let sampled = successes.iter().step_by(size.div_ceil(MOST_IN_A_QUARTER));
    let start_and_wait = |&row: &usize| {
        let wait_ms = columns.wait_ms(row, clock);
        (ms(columns.first_token_ns[row]) - wait_ms, wait_ms)
    };
    let mut requests: Vec<_> = sampled.map(start_and_wait).collect();
    requests.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let of_quarter = |quarter: &[(f64, f64)]| {
        (quarter[quarter.len() / 2].0, median(&Vec::from_iter(quarter.iter().map(|(_, wait_ms)| *wait_ms))))
    };
    let quarters: Vec<_> = requests.chunks_exact(requests.len() / 4).map(of_quarter).collect();
    let ((began_ms, first_ms), (ended_ms, last_ms)) = (quarters[0], quarters[3]);
    // A queue that has settled, or one slow spell, does not rise in every quarter.
    let is_steady = quarters.array_windows().all(|[a, b]| b.1 - a.1 >= (last_ms - first_ms) / 8.0);
    let growth = (last_ms - first_ms) / (ended_ms - began_ms);
    (is_steady && growth.is_finite() && growth >= LEAST_GROWTH && last_ms >= LEAST_FACTOR * first_ms).then_some(growth)
}
