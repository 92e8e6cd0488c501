//! Sources from git. Files are exported from objects into a folder of their own, so no user's checkout is changed.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brixbench_model::Origin;
use brixbench_store::redact;
use tokio::process::Command;

use super::{Commands, scratch};

mod borrowing;

pub struct Repository<'a> {
    commands: &'a Commands,
    path: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub hash: String,
    pub subject: String,
}

impl<'a> Repository<'a> {
    pub fn existing(commands: &'a Commands, path: &Path) -> Self {
        Self { commands, path: path.into() }
    }

    /// One that only holds what was fetched into it.
    pub async fn cache(commands: &'a Commands, path: &Path) -> Result<Self> {
        commands.run(git().args(["init", "--quiet"]).arg(path)).await?;
        Ok(Self::existing(commands, path))
    }

    /// The commit of a release. A tag that was fetched once needs no network.
    pub async fn fetch_tag(&self, url: &str, tag: &str) -> Result<String> {
        let name = format!("refs/tags/{tag}");
        if self.commit(&name).await.is_err() {
            remote_tag(self.commands, url, tag).await?;
            self.run(&["fetch", "--quiet", "--depth=1", "--", url, &format!("{name}:{name}")]).await?;
        }
        self.commit(&name).await
    }

    /// The commit that `revision` means at `url` now. Only a full hash that was fetched before needs no network.
    pub async fn fetch_revision(&self, url: &str, revision: &str) -> Result<String> {
        if let Some(commit) = self.commit(revision).await.ok().filter(|commit| commit == revision) {
            return Ok(commit);
        }
        let everything = ["+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*"];
        self.run(&[&["fetch", "--quiet", "--prune", "--", url], &everything[..]].concat()).await?;
        for name in [&format!("refs/remotes/origin/{revision}"), revision] {
            if let Ok(commit) = self.commit(name).await {
                return Ok(commit);
            }
        }
        // Such as a pull request's, which is on no branch.
        let fetched = self.run(&["fetch", "--quiet", "--", url, revision]).await;
        fetched.with_context(|| format!("{} has no revision {revision}", redact::text(url)))?;
        self.commit("FETCH_HEAD").await
    }

    pub async fn commit(&self, revision: &str) -> Result<String> {
        self.run(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")]).await
    }

    /// The state of the checkout. Files that git does not know, such as results, make it dirty only if `file` is one.
    pub async fn origin(&self, file: &Path) -> Result<Origin> {
        let commit = self.commit("HEAD").await?;
        let edits = self.run(&["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]).await?;
        let is_known = !self.run(&["--literal-pathspecs", "ls-files", "--", &file.to_string_lossy()]).await?.is_empty();
        let branch = self.run(&["symbolic-ref", "--quiet", "--short", "HEAD"]).await.ok();
        Ok(Origin { commit, dirty: Some(!edits.is_empty() || !is_known), branch, base_branch: None })
    }

    pub async fn root(&self) -> Result<PathBuf> {
        Ok(self.run(&["rev-parse", "--show-toplevel"]).await?.into())
    }

    /// From `first` to `last`, with both. A merge counts as one commit, as it does on the branch that it went into.
    pub async fn commits_between(&self, first: &str, last: &str) -> Result<Vec<Commit>> {
        let log = async |args: &[&str]| -> Result<Vec<Commit>> {
            let lines = self
                .run(&[&["log", "--no-show-signature", "--reverse", "--format=%H %s"], args, &["--"]].concat())
                .await?;
            let commit = |line: &str| {
                let (hash, subject) = line.split_once(' ').unwrap_or((line, ""));
                Commit { hash: hash.into(), subject: subject.into() }
            };
            Ok(lines.lines().map(commit).collect())
        };
        let range = format!("{first}..{last}");
        let descendants: HashSet<_> = log(&["--ancestry-path", &range]).await?.into_iter().map(|it| it.hash).collect();
        let is_shallow = self.run(&["rev-parse", "--is-shallow-repository"]).await? == "true";
        let hint = if is_shallow { "; it is a shallow clone, so run `git fetch --unshallow`" } else { "" };
        ensure!(
            !descendants.is_empty(),
            "{last:.10} does not come after {first:.10} in the repository's history{hint}"
        );
        let mut later = log(&["--first-parent", &range]).await?;
        later.retain(|commit| descendants.contains(&commit.hash));
        Ok([log(&["--max-count=1", first]).await?, later].concat())
    }

    /// Gives the commits that contain `commit`, as far as this repository knows them.
    pub async fn descendants(&self, commit: &str) -> Result<BTreeSet<String>> {
        let excluded = format!("^{}", self.commit(commit).await?);
        let listed = self.run(&["rev-list", "--ancestry-path", "--all", &excluded, "--"]).await?;
        Ok(listed.lines().map(Into::into).collect())
    }

    /// The last `v*` tag before `commit`.
    pub async fn nearest_release(&self, commit: &str) -> Option<String> {
        self.run(&["describe", "--tags", "--abbrev=0", "--match=v*", commit]).await.ok()
    }

    pub async fn read(&self, commit: &str, path: &str) -> Result<String> {
        self.run(&["show", &format!("{commit}:{path}")]).await
    }

    /// Writes the files of `commit` into `folder`; `with_edits`, those of the working tree that git does not ignore.
    /// Gives a hash of the edited files, if they differ from those of `commit`.
    pub async fn export(&self, commit: &str, with_edits: bool, folder: &Path) -> Result<Option<String>> {
        let tree = format!("{commit}^{{tree}}");
        let committed = if with_edits { Some(self.run(&["rev-parse", &tree]).await?) } else { None };
        // An index and an object store of our own keep the user's repository as it is.
        let own = scratch(folder.parent().unwrap_or(folder))?;
        let objects = self.path.join(self.run(&["rev-parse", "--git-path", "objects"]).await?);
        let run = async |args: &[&str]| {
            let mut git = self.git(args);
            git.env("GIT_INDEX_FILE", own.path().join("index")).env("GIT_OBJECT_DIRECTORY", own.path());
            self.commands.run(git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", std::path::absolute(&objects)?)).await
        };
        run(&["read-tree", commit]).await?;
        if with_edits {
            run(&["add", "--all"]).await?;
        }
        run(&["checkout-index", "--all", &format!("--prefix={}/", folder.display())]).await?;
        let written = run(&["write-tree"]).await?;
        Ok(committed.is_some_and(|committed| committed != written).then_some(written))
    }

    async fn run(&self, args: &[&str]) -> Result<String> {
        self.commands.run(&mut self.git(args)).await
    }

    fn git(&self, args: &[&str]) -> Command {
        let mut git = git();
        git.arg("-C").arg(&self.path).args(args);
        git
    }
}

/// The commit of a tag at `url`, without fetching it.
pub async fn remote_tag(commands: &Commands, url: &str, tag: &str) -> Result<String> {
    let names = [format!("refs/tags/{tag}"), format!("refs/tags/{tag}^{{}}")];
    let listed = commands.run(git().args(["ls-remote", "--", url]).args(names)).await?;
    // An annotated tag comes first, and then the commit behind it.
    let commit = listed.lines().last().and_then(|line| line.split_whitespace().next());
    commit.map(Into::into).with_context(|| format!("{} has no tag {tag}", redact::text(url)))
}

fn git() -> Command {
    let mut git = Command::new("git");
    // Under a git hook these would point every command at the hook's repository.
    for name in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
        git.env_remove(name);
    }
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_LFS_SKIP_SMUDGE", "1")]);
    git.envs([("GIT_HTTP_LOW_SPEED_LIMIT", "1"), ("GIT_HTTP_LOW_SPEED_TIME", "120")]);
    git
}
