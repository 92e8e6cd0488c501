//! One monotonic clock for every thread, in nanoseconds.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

pub const MS: i64 = 1_000_000;
/// A waiting thread notices a stop within this time.
pub const STOP_POLL: Duration = Duration::from_millis(50);

static BASE: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> i64 {
    BASE.elapsed().as_nanos() as i64
}

pub fn after(wait: Duration) -> i64 {
    now() + wait.as_nanos() as i64
}

pub fn from_seconds(seconds: f64) -> i64 {
    (seconds * 1e9).round() as i64
}

/// Gives zero for a time that has passed.
pub fn until(time: i64) -> Duration {
    Duration::from_nanos((time - now()).max(0) as u64)
}

/// A thread's sleep is far finer than an event loop's timer. It gives `None` once stopped.
pub fn wait_until(time_ns: i64, stop: &CancellationToken) -> Option<()> {
    while !stop.is_cancelled() {
        match until(time_ns) {
            Duration::ZERO => return Some(()),
            left => std::thread::sleep(left.min(STOP_POLL)),
        }
    }
    None
}
