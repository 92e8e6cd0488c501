//! A lane's watch on its own event loop: when it stalls, and when it is busy enough to read in batches.

use std::ops::Range;

use crate::clock::MS;

const BEAT_NS: i64 = 10 * MS;
/// Timers round up to a millisecond, and a nap comes on top.
const BEAT_SLACK_NS: i64 = 2 * MS;
const BUSY_EVENTS_PER_BEAT: u64 = 40;

pub struct Pulse {
    pub next_beat_ns: i64,
    /// Whether the last beat saw many events whose arrival the kernel had noted.
    pub is_busy: bool,
    last_stall: Range<i64>,
    stamped_events: u64,
}

impl Pulse {
    pub fn new(now_ns: i64) -> Self {
        Self { next_beat_ns: now_ns + BEAT_NS, is_busy: false, last_stall: 0..0, stamped_events: 0 }
    }

    pub fn beat_if_due(&mut self, now_ns: i64) {
        if now_ns >= self.next_beat_ns {
            if now_ns > self.overdue_ns() {
                self.last_stall = self.overdue_ns()..now_ns + BEAT_SLACK_NS;
            }
            self.is_busy = std::mem::take(&mut self.stamped_events) >= BUSY_EVENTS_PER_BEAT;
            self.next_beat_ns = now_ns + BEAT_NS;
        }
    }

    /// For how long the loop had been stalled at `time_ns`, which must be recent.
    pub fn stalled_at(&self, time_ns: i64) -> i64 {
        let since_ns = if self.last_stall.contains(&time_ns) { self.last_stall.start } else { self.overdue_ns() };
        (time_ns - since_ns).max(0)
    }

    pub fn count_stamped(&mut self, events: u64) {
        self.stamped_events += events;
    }

    fn overdue_ns(&self) -> i64 {
        self.next_beat_ns + BEAT_SLACK_NS
    }
}
