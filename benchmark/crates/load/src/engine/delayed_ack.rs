//! Whether a server holds first tokens back until a delayed acknowledgement, as the unmeasured requests show it.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::clock::MS;

/// Linux puts an acknowledgement off for 40 ms, and its timer may fire a tick or two late.
const DELAY_NS: Range<i64> = 39 * MS..50 * MS;
/// A first token may take just that long by chance, so it has to happen this often.
const LEAST_HELD: u32 = 3;
/// A token that comes sooner speaks against the wait, but now and then the kernel does acknowledge early.
const HELD_PER_QUICKER: u32 = 5;

#[derive(Default)]
pub struct DelayedAcks {
    held: AtomicU32,
    quicker: AtomicU32,
}

impl DelayedAcks {
    /// Takes the time from a reply's headers to its first token. A longer one than the delay shows nothing, and neither
    /// does a token that came with the headers.
    pub fn count(&self, wait_ns: i64) {
        self.held.fetch_add(DELAY_NS.contains(&wait_ns).into(), Relaxed);
        self.quicker.fetch_add((1..DELAY_NS.start).contains(&wait_ns).into(), Relaxed);
    }

    pub fn are_awaited(&self) -> bool {
        let held = self.held.load(Relaxed);
        held >= LEAST_HELD && self.quicker.load(Relaxed) <= held / HELD_PER_QUICKER
    }

    /// Says how many more requests would confirm a suspicion.
    pub fn requests_to_confirm(&self) -> u32 {
        let held = self.held.load(Relaxed);
        if held > 0 { LEAST_HELD.saturating_sub(held) } else { 0 }
    }
}
