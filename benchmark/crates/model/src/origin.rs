//! The commit that a run is of.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The state of the repository that holds a run's scenario.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub commit: String,
    /// Whether files differed from the commit. `None` where only a CI's variables named it.
    pub dirty: Option<bool>,
    pub branch: Option<String>,
}

impl Origin {
    pub fn short(&self) -> String {
        format!("{:.10}", self.commit)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.short(), if self.dirty == Some(true) { " with uncommitted edits" } else { "" })
    }
}
