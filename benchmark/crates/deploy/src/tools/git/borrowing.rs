//! Checkouts of the user's own commits. They borrow all that they need from the user's repository, and fetch nothing.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Repository;

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1";

impl Repository<'_> {
    /// Refuses a partial clone that lacks files of the commits from `first` to `last`.
    pub async fn ensure_whole(&self, first: &str, last: &str) -> Result<()> {
        if self.run(&["config", "--get-regexp", r"^remote\..*\.promisor$"]).await.is_err() {
            return Ok(());
        }
        for commits in [&["--no-walk", first][..], &[&format!("{first}..{last}")]] {
            let missing = self
                .run(&[&["rev-list", "--quiet", "--objects", "--missing=print"], commits, &["--"]].concat())
                .await?;
            ensure!(
                missing.is_empty(),
                "{} is a partial clone, and lacks files of these commits; run `git fetch --refetch --no-filter`",
                self.path.display()
            );
        }
        Ok(())
    }

    pub async fn tracks(&self, path: &str) -> bool {
        self.run(&["--literal-pathspecs", "ls-files", "--", path]).await.is_ok_and(|files| !files.is_empty())
    }

    /// Leaves exactly the files of `commit` in `folder`, with its submodules and its files in Git LFS. Gives those of
    /// the latter whose content this repository lacks.
    ///
    /// Unlike `git worktree`, it leaves nothing in this repository, even after a kill.
    pub async fn check_out_to(&self, folder: &Path, commit: &str) -> Result<Vec<PathBuf>> {
        let store = self.path.join(self.run(&["rev-parse", "--git-common-dir"]).await?).canonicalize()?;
        if !folder.join(".git").exists() {
            self.run(&["clone", "--quiet", "--shared", "--no-checkout", "--", ".", &folder.to_string_lossy()]).await?;
            // Git does not share the objects of a shallow repository by itself.
            fs::write(
                folder.join(".git/objects/info/alternates"),
                store.join("objects").as_os_str().as_encoded_bytes(),
            )?;
        }
        let clone = Repository::existing(self.commands, folder);
        clone.run(&["checkout", "--quiet", "--force", "--detach", commit]).await?;
        clone.run(&["clean", "--quiet", "-ffdx"]).await?;

        let mut lacking = Vec::new();
        // Grep fails where it finds nothing.
        let pointers = clone.run(&["grep", "-lzF", LFS_POINTER, "--", ":(attr:filter=lfs)"]).await.unwrap_or_default();
        for name in pointers.split_terminator('\0') {
            if !fill_pointer(&folder.join(name), &store)? {
                lacking.push(name.into());
            }
        }
        let entries = clone.run(&["ls-tree", "-rdz", "--format=%(objecttype) %(objectname) %(path)", commit]).await?;
        for (commit, name) in entries.split('\0').filter_map(|entry| entry.strip_prefix("commit ")?.split_once(' ')) {
            // The user's own runs do without a submodule that is not checked out.
            let own = Repository::existing(self.commands, &self.path.join(name));
            if own.path.join(".git").exists() {
                let lacks = || format!("the submodule {name} lacks the commit {commit:.10}; run `git fetch` in it");
                own.commit(commit).await.ok().with_context(lacks)?;
                let inner = Box::pin(own.check_out_to(&folder.join(name), commit)).await?;
                lacking.extend(inner.into_iter().map(|file| Path::new(name).join(file)));
            }
        }
        Ok(lacking)
    }
}

/// Replaces a pointer of Git LFS by its content. Says whether `store` has that.
fn fill_pointer(file: &Path, store: &Path) -> Result<bool> {
    let pointer = fs::read_to_string(file).unwrap_or_default();
    let hash = pointer.lines().find_map(|line| line.strip_prefix("oid sha256:"));
    let hash = hash.filter(|hash| hash.len() == 64 && hash.chars().all(|c| c.is_ascii_hexdigit()));
    let content = hash.map(|hash| store.join("lfs/objects").join(&hash[..2]).join(&hash[2..4]).join(hash));
    let Some(content) = content.filter(|content| content.is_file()) else { return Ok(false) };
    let copy = || std::io::copy(&mut fs::File::open(&content)?, &mut fs::File::create(file)?);
    copy().with_context(|| format!("cannot write {}", file.display()))?;
    Ok(true)
}
