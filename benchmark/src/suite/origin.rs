//! Which commit of the user's repository a run is of.

use std::path::Path;

use brixbench_deploy::{Commands, Repository};
use brixbench_model::Origin;

/// Each CI's variables for the commit and the branch: GitHub, GitLab, Buildkite, CircleCI, Azure and Jenkins.
const CI_VARIABLES: [(&str, &str); 6] = [
    ("GITHUB_SHA", "GITHUB_REF_NAME"),
    ("CI_COMMIT_SHA", "CI_COMMIT_REF_NAME"),
    ("BUILDKITE_COMMIT", "BUILDKITE_BRANCH"),
    ("CIRCLE_SHA1", "CIRCLE_BRANCH"),
    ("BUILD_SOURCEVERSION", "BUILD_SOURCEBRANCHNAME"),
    ("GIT_COMMIT", "GIT_BRANCH"),
];

/// The checkout comes first, since a job may have checked out another commit than the one that started it.
pub async fn of(scenario: &Path) -> Option<Origin> {
    match (of_checkout(scenario).await, of_ci()) {
        // A CI checks out a commit, and only its variables know the branch.
        (Some(own), Some(ci)) if own.commit == ci.commit => Some(Origin { branch: own.branch.or(ci.branch), ..own }),
        (own, ci) => own.or(ci),
    }
}

async fn of_checkout(scenario: &Path) -> Option<Origin> {
    let scenario = scenario.canonicalize().ok()?;
    Repository::existing(&Commands::default(), scenario.parent()?).origin(&scenario).await.ok()
}

fn of_ci() -> Option<Origin> {
    let variable = |name: &str| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
    CI_VARIABLES.into_iter().find_map(|(commit, branch)| {
        // Buildkite may say `HEAD`.
        let commit = variable(commit).filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit()))?;
        Some(Origin { commit, dirty: None, branch: variable(branch) })
    })
}
