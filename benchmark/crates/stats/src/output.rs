//! Generated tokens, and the events that carried them.

use std::ops::{AddAssign, Sub};

#[derive(Clone, Copy, Default)]
pub(crate) struct Output {
    pub tokens: u64,
    pub chunks: u64,
}

impl Output {
    /// What a reply's first events carried. Servers count only the total of tokens, so it is spread evenly.
    pub fn first(self, chunks: u64) -> Self {
        Self { tokens: if self.tokens == self.chunks { chunks } else { self.tokens * chunks / self.chunks }, chunks }
    }
}

impl AddAssign for Output {
    fn add_assign(&mut self, more: Self) {
        self.tokens += more.tokens;
        self.chunks += more.chunks;
    }
}

impl Sub for Output {
    type Output = Self;

    fn sub(self, less: Self) -> Self {
        Self { tokens: self.tokens - less.tokens, chunks: self.chunks - less.chunks }
    }
}
