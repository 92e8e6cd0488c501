//! Generated tokens, and the events that carried them.

use derive_more::{AddAssign, Sub};

#[derive(Clone, Copy, Default, AddAssign, Sub)]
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
