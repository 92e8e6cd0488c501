//! Which runs of a history are of the line of development that a run belongs to.

use std::collections::BTreeMap;

use brixbench_model::{LEAST_HISTORY, Origin};

use super::Run;

/// What a run does not record is not held against it.
pub struct Mainline {
    branch: Option<String>,
    takes_edits: bool,
    takes_any_branch: bool,
}

/// This says why a run is of another line.
pub enum Sideline {
    /// Its files were not those of any commit.
    Edited,
    PullRequest,
    Branch {
        own: String,
        wanted: String,
    },
}

impl Mainline {
    pub fn of(current: &Run, earlier: &[Run], announced: &[String]) -> Self {
        let origins = || earlier.iter().filter_map(|run| run.name.origin.as_ref());
        let own = current.name.origin.as_ref();
        // Someone who never commits still has a history.
        let has_few_clean = origins().filter(|origin| !is_edited(origin)).count() < LEAST_HISTORY;
        let takes_edits = own.is_none_or(is_edited) && has_few_clean;

        let mut counts = BTreeMap::<&String, usize>::new();
        let counted = origins().filter(|origin| origin.base_branch.is_none() && (takes_edits || !is_edited(origin)));
        counted.filter_map(|origin| origin.branch.as_ref()).for_each(|branch| *counts.entry(branch).or_default() += 1);
        // A branch that is too young for a history of its own is judged against the one that has the most runs.
        let wanted = own.and_then(|own| own.base_branch.as_ref().or(own.branch.as_ref()));
        let rank = |(branch, count): &(&String, usize)| {
            let is_wanted = Some(*branch) == wanted;
            (is_wanted && *count >= LEAST_HISTORY, *count, is_wanted)
        };
        let branch = counts.into_iter().max_by_key(rank).map(|(branch, _)| branch.clone());
        Self { branch, takes_edits, takes_any_branch: announced.iter().any(|aspect| aspect == "branch") }
    }

    pub fn excludes(&self, run: &Run) -> Option<Sideline> {
        let origin = run.name.origin.as_ref()?;
        match (&origin.branch, &self.branch) {
            _ if is_edited(origin) && !self.takes_edits => Some(Sideline::Edited),
            _ if self.takes_any_branch => None,
            _ if origin.base_branch.is_some() => Some(Sideline::PullRequest),
            (Some(own), Some(wanted)) if own != wanted => {
                Some(Sideline::Branch { own: own.clone(), wanted: wanted.clone() })
            }
            _ => None,
        }
    }
}

fn is_edited(origin: &Origin) -> bool {
    origin.dirty == Some(true)
}

impl std::fmt::Display for Sideline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Edited => f.write_str("it had uncommitted edits"),
            Self::PullRequest => f.write_str("it is of a pull request"),
            Self::Branch { own, wanted } => write!(f, "its branch was {own}, and not {wanted}"),
        }
    }
}
