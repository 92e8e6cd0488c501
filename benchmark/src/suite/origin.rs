//! Which commit of the user's repository a run is of.

use std::path::Path;

use brixbench_deploy::{Commands, Repository};
use brixbench_model::{Accepted, Origin};

/// Each CI's variables for the commit and the branch, and for a pull request's own branch and its base. They are those
/// of GitHub, GitLab, Buildkite, CircleCI, Azure and Jenkins.
const CI_VARIABLES: [[&str; 4]; 6] = [
    ["GITHUB_SHA", "GITHUB_REF_NAME", "GITHUB_HEAD_REF", "GITHUB_BASE_REF"],
    [
        "CI_COMMIT_SHA",
        "CI_COMMIT_REF_NAME",
        "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    ],
    ["BUILDKITE_COMMIT", "BUILDKITE_BRANCH", "BUILDKITE_BRANCH", "BUILDKITE_PULL_REQUEST_BASE_BRANCH"],
    ["CIRCLE_SHA1", "CIRCLE_BRANCH", "CIRCLE_BRANCH", ""],
    [
        "BUILD_SOURCEVERSION",
        "BUILD_SOURCEBRANCHNAME",
        "SYSTEM_PULLREQUEST_SOURCEBRANCH",
        "SYSTEM_PULLREQUEST_TARGETBRANCH",
    ],
    ["GIT_COMMIT", "GIT_BRANCH", "CHANGE_BRANCH", "CHANGE_TARGET"],
];

/// The checkout comes first, since a job may have checked out another commit than the one that started it.
pub async fn of(scenario: &Path) -> Option<Origin> {
    match (of_checkout(scenario).await, of_ci()) {
        // A CI checks out a commit, and only its variables know the branch. For a pull request, that commit may be
        // its head or its merge.
        (Some(own), Some(ci)) if own.commit == ci.commit || (own.branch.is_none() && ci.base_branch.is_some()) => {
            Some(Origin { branch: own.branch.or(ci.branch), base_branch: ci.base_branch, ..own })
        }
        (own, ci) => own.or(ci),
    }
}

/// Where `name` is a commit of the repository around `folder`, it covers every commit that contains it.
pub async fn accepted(name: &str, folder: &Path) -> Accepted {
    let mut accepted = Accepted { name: name.into(), ..Accepted::default() };
    // A branch or HEAD moves on, and would accept every later regression.
    if Accepted::is_hash(name) {
        let descendants = Repository::existing(&Commands::default(), folder).descendants(name).await;
        accepted.descendants = descendants.unwrap_or_default();
    }
    accepted
}

async fn of_checkout(scenario: &Path) -> Option<Origin> {
    let scenario = scenario.canonicalize().ok()?;
    Repository::existing(&Commands::default(), scenario.parent()?).origin(&scenario).await.ok()
}

fn of_ci() -> Option<Origin> {
    let variable = |name: &str| {
        let value = std::env::var(name).ok()?;
        Some(value.trim().trim_start_matches("refs/heads/").to_owned()).filter(|value| !value.is_empty())
    };
    CI_VARIABLES.into_iter().find_map(|[commit, branch, proposed, base]| {
        // Buildkite may say `HEAD`.
        let commit = variable(commit).filter(|commit| commit.chars().all(|c| c.is_ascii_hexdigit()))?;
        Some(Origin {
            commit,
            dirty: None,
            branch: variable(proposed).or(variable(branch)),
            base_branch: variable(base),
        })
    })
}
