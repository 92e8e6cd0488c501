//! One monotonic clock for every thread, in nanoseconds.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub const MS: i64 = 1_000_000;

static BASE: LazyLock<Instant> = LazyLock::new(Instant::now);

pub fn now() -> i64 {
    BASE.elapsed().as_nanos() as i64
}

pub fn from_seconds(seconds: f64) -> i64 {
    (seconds * 1e9).round() as i64
}

/// Zero for a time that has passed.
pub fn until(time: i64) -> Duration {
    Duration::from_nanos((time - now()).max(0) as u64)
}
