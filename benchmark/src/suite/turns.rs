//! One measurement at a time, and one writer for each run's folder. The locks end with their process.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use anyhow::{Result, bail};
use brixbench_scenario::settings::Settings;

use crate::console::Console;

/// Waits until no other run of this project measures. `cargo nextest` starts each case as a run of its own.
pub fn await_turn(settings: &Settings, console: &Console) -> Option<File> {
    let path = settings.cache_dir().join("measuring.lock");
    let wait = || -> std::io::Result<File> {
        fs::create_dir_all(settings.cache_dir())?;
        let file = File::create(&path)?;
        if file.try_lock().is_err() {
            console.say("Waiting for another run of this project, since two at once would slow each other");
            file.lock()?;
        }
        Ok(file)
    };
    let warn = |error: &_| console.say(&format!("warning: other runs are not kept out: {}: {error}", path.display()));
    wait().inspect_err(warn).ok()
}

/// `None` on a file system that cannot lock a folder.
pub fn claim_folder(path: &Path) -> Result<Option<File>> {
    let Ok(folder) = File::open(path) else { return Ok(None) };
    match folder.try_lock() {
        Ok(()) => Ok(Some(folder)),
        Err(TryLockError::WouldBlock) => bail!("{} is still running; resume it once it has ended", path.display()),
        Err(TryLockError::Error(_)) => Ok(None),
    }
}
