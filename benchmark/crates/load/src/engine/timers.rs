//! When each of a lane's streams or chains must next be looked at.

use std::collections::BTreeSet;

/// Holds at most one time for each key.
#[derive(Default)]
pub struct Timers {
    by_time: BTreeSet<(i64, usize)>,
    by_key: Vec<Option<i64>>,
}

impl Timers {
    pub fn set(&mut self, key: usize, time_ns: i64) {
        self.clear(key);
        self.by_key.resize(self.by_key.len().max(key + 1), None);
        self.by_key[key] = Some(time_ns);
        self.by_time.insert((time_ns, key));
    }

    pub fn clear(&mut self, key: usize) {
        if let Some(time_ns) = self.by_key.get_mut(key).and_then(Option::take) {
            self.by_time.remove(&(time_ns, key));
        }
    }

    /// Gives `i64::MAX` if none is set.
    pub fn next_ns(&self) -> i64 {
        self.by_time.first().map_or(i64::MAX, |(time_ns, _)| *time_ns)
    }

    pub fn pop_due(&mut self, now_ns: i64) -> Option<usize> {
        let &(_, key) = self.by_time.first().filter(|(time_ns, _)| *time_ns <= now_ns)?;
        self.clear(key);
        Some(key)
    }
}
