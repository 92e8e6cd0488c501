//! The pauses between tries, as `backon` takes them.

use std::time::{Duration, Instant};

/// For `count` tries in all.
pub fn tries(count: usize, pause: Duration) -> impl backon::Backoff {
    std::iter::repeat_n(pause, count - 1)
}

/// Short while something may end any moment, and longer as the wait goes on.
pub fn growing_pause(started: Instant, longest: Duration) -> Duration {
    (started.elapsed() / 10).clamp(Duration::from_millis(20), longest)
}

/// Growing pauses, until `limit` has passed.
pub fn within(limit: Duration, longest: Duration) -> impl backon::Backoff {
    let started = Instant::now();
    std::iter::from_fn(move || (started.elapsed() < limit).then(|| growing_pause(started, longest)))
}
