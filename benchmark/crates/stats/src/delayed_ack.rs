//! First tokens that waited for the client's delayed acknowledgement.
//!
//! A server without `TCP_NODELAY` sends its headers, and then nothing until they are acknowledged. On a kept connection
//! Linux puts that off for 40 ms, so the tokens that were made meanwhile arrive late and together.

use std::ops::Range;

use crate::columns::{Clock, Columns};

/// The delay, and whatever the server took before its headers.
const TTFT_MS: Range<f64> = 38.0..140.0;
/// The gaps that are looked at: the first, and enough later ones to show the pace.
const GAPS: usize = 32;
/// Faster streams are bunched by ordinary scheduling.
const MIN_PACE_US: u32 = 2000;
const MIN_SHARE: f64 = 0.2;
const MIN_COUNT: usize = 5;

/// How many requests show it, if that is more than chance.
pub fn held(columns: &Columns, successes: &[usize]) -> Option<usize> {
    let in_time = successes.iter().filter(|&&row| TTFT_MS.contains(&columns.ttft_ms(row, Clock::Sent)));
    let count = in_time.filter(|&&row| begins_with_a_burst(columns.itl_us.head(row, GAPS))).count();
    (count >= MIN_COUNT && count as f64 >= MIN_SHARE * successes.len() as f64).then_some(count)
}

/// Whether the first two tokens came together, and the later ones one by one.
fn begins_with_a_burst(gaps_us: &[u32]) -> bool {
    let is_together = |gap: &u32| *gap < MIN_PACE_US / 10;
    let burst = gaps_us.iter().take_while(|gap| is_together(gap)).count();
    let later = &gaps_us[burst..];
    let paced = later.iter().filter(|gap| **gap >= MIN_PACE_US).count();
    burst > 0 && later.len() >= 2 && 4 * paced >= 3 * later.len()
}
