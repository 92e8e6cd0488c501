//! A lane's watch on its own event loop: when it stalls, and when it is busy enough to read in batches.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::clock::{self, MS};

const BEAT_NS: i64 = 10 * MS;
/// Timers round up to a millisecond, and a nap comes on top.
const BEAT_SLACK_NS: i64 = 2 * MS;
/// Waking for each packet costs more than reading it. The kernel notes when packets arrive, so a busy lane can let
/// them gather for this long and lose only the gaps within a stream that are shorter still.
const NAP: Duration = Duration::from_micros(500);
const BUSY_EVENTS_PER_BEAT: u64 = 40;
const BUSY_STREAMS: u32 = 16;

/// Only the lane's thread uses these. They are atomics because tokio's tasks must be `Send`.
#[derive(Default)]
pub struct Pulse {
    due_ns: AtomicI64,
    stall_from_ns: AtomicI64,
    stall_to_ns: AtomicI64,
    stamped_events: AtomicU64,
    is_busy: AtomicBool,
    streams: AtomicU32,
    sending: AtomicU32,
}

/// Counts one request for as long as it lives.
pub struct Counted<'a>(&'a AtomicU32);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicU32) -> Self {
        count.fetch_add(1, Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pulse {
    pub async fn beat(self: Arc<Self>) {
        loop {
            let due_ns = clock::now() + BEAT_NS + BEAT_SLACK_NS;
            self.due_ns.store(due_ns, Relaxed);
            tokio::time::sleep(Duration::from_nanos(BEAT_NS as u64)).await;
            let now = clock::now();
            if now > due_ns {
                self.stall_from_ns.store(due_ns, Relaxed);
                self.stall_to_ns.store(now + BEAT_SLACK_NS, Relaxed);
            }
            self.is_busy.store(self.stamped_events.swap(0, Relaxed) >= BUSY_EVENTS_PER_BEAT, Relaxed);
        }
    }

    /// For how long the loop had been stalled at `time_ns`, which must be recent.
    pub fn stalled_at(&self, time_ns: i64) -> i64 {
        let last_stall = self.stall_from_ns.load(Relaxed)..self.stall_to_ns.load(Relaxed);
        let since_ns = if last_stall.contains(&time_ns) { last_stall.start } else { self.due_ns.load(Relaxed) };
        (time_ns - since_ns).max(0)
    }

    pub fn count_stamped(&self, events: u64) {
        self.stamped_events.store(self.stamped_events.load(Relaxed) + events, Relaxed);
    }

    pub fn stream(&self) -> Counted<'_> {
        Counted::new(&self.streams)
    }

    /// Holds off naps while a request is on its way out, since they would add to its latency.
    pub fn sending(&self) -> Counted<'_> {
        Counted::new(&self.sending)
    }

    /// Runs when the loop has nothing to do. The dispatcher ends it early with a new request.
    pub fn nap(&self) {
        if self.is_busy.load(Relaxed) && self.streams.load(Relaxed) >= BUSY_STREAMS && self.sending.load(Relaxed) == 0 {
            std::thread::park_timeout(NAP);
        }
    }
}
