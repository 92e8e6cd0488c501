//! The commit that a run is of.

use serde::{Deserialize, Serialize};

/// The state of the repository that holds a run's scenario.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[display("{}{}", self.short(), if *dirty == Some(true) { " with uncommitted edits" } else { "" })]
pub struct Origin {
    pub commit: String,
    /// Whether files differed from the commit. `None` where only a CI's variables named it.
    pub dirty: Option<bool>,
    pub branch: Option<String>,
    /// A run of a pull request names the branch that it would be merged into.
    #[serde(rename = "baseBranch", default, skip_serializing_if = "Option::is_none")]
    pub base_branch: Option<String>,
}

impl Origin {
    pub fn short(&self) -> String {
        format!("{:.10}", self.commit)
    }
}
