//! Finding the files that a scenario names.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brixbench_model::text::closest;

use crate::yaml::Spot;

/// This variable names the folder that holds a detached run's copies.
pub const COPIES: &str = "BRIXBENCH_COPIES";

thread_local!(static FOUND: RefCell<BTreeSet<PathBuf>> = RefCell::default());

/// Tries the folder of the file that names it, then that folder's ancestors, then the working directory.
pub fn find(spot: &Spot, typed: &str) -> Option<PathBuf> {
    first_of(candidates(spot, typed), Path::exists)
}

fn first_of(candidates: Vec<PathBuf>, fits: fn(&Path) -> bool) -> Option<PathBuf> {
    let found = candidates.into_iter().find(|path| fits(path));
    FOUND.with_borrow_mut(|all| all.extend(found.clone()));
    found
}

/// Gives every file and folder that the scenarios which this thread has read have named.
pub fn named_files() -> BTreeSet<PathBuf> {
    FOUND.with_borrow(Clone::clone)
}

/// Gives what [`find`] finds, or else the path as it was typed, since it need not exist.
pub fn path(spot: &Spot, typed: &str) -> PathBuf {
    find(spot, typed).unwrap_or_else(|| expand_home(typed))
}

/// The file at the path that `spot` holds.
pub fn file(spot: &Spot) -> Result<PathBuf> {
    file_called(spot, spot.text()?)
}

/// The same, for that path with its variables filled in.
pub fn file_called(spot: &Spot, typed: &str) -> Result<PathBuf> {
    let tried = candidates(spot, typed);
    if let Some(path) = first_of(tried.clone(), Path::is_file) {
        return Ok(path);
    }
    let hint = tried.iter().find_map(|path| similar_sibling(path)).map(|name| format!("; did you mean `{name}`?"));
    let tried: String = tried.iter().map(|path| format!("\n  tried {}", path.display())).collect();
    Err(spot.error(format!("there is no file `{typed}`{}{tried}", hint.unwrap_or_default())))
}

fn expand_home(typed: &str) -> PathBuf {
    match (Path::new(typed).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => typed.into(),
    }
}

fn candidates(spot: &Spot, typed: &str) -> Vec<PathBuf> {
    // Backslashes come from editing on Windows.
    let path = expand_home(&typed.trim().replace('\\', "/"));
    // A detached run has copies of its submitter's files, under their own absolute paths.
    let copies = std::env::var_os(COPIES).map(PathBuf::from);
    if let Ok(below_root) = path.strip_prefix("/") {
        return copies.map(|folder| folder.join(below_root)).into_iter().chain([path]).collect();
    }
    // A copy that holds a secret is a link into a Secret, and its neighbours are not there.
    let naming = spot.file().canonicalize().ok().filter(|_| copies.is_none()).unwrap_or_else(|| spot.file().into());
    let mut candidates: Vec<_> = naming.ancestors().skip(1).map(|folder| folder.join(&path)).collect();
    candidates.extend(std::path::absolute(&path).ok().filter(|here| !candidates.contains(here)));
    candidates
}

fn similar_sibling(path: &Path) -> Option<String> {
    let entries = path.parent()?.read_dir().ok()?.flatten().filter(|entry| entry.path().is_file());
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    closest(path.file_name()?.to_str()?, names.iter().map(String::as_str)).map(Into::into)
}
