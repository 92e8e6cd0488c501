//! What providers need from outside the cluster: files from a web server, git and other programs.

pub mod download;
pub mod git;

use std::collections::BTreeMap;
use std::path::{Path, absolute};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use brixbench_store::{files, logs, redact};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::process::Command;

pub const MAX_YAML_BYTES: u64 = 16 * files::MIB;

/// Runs programs, never through a shell, and remembers what each said.
#[derive(Debug, Default)]
pub struct Commands(Mutex<BTreeMap<String, String>>);

impl Commands {
    /// Returns the standard output. Dropping the future ends the program.
    pub async fn run(&self, command: &mut Command) -> Result<String> {
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
        let command = command.as_std();
        let program = Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy();
        let output = output.with_context(|| format!("cannot start {program}"))?;
        let args: Vec<String> = command.get_args().map(|word| word.to_string_lossy().into()).collect();
        let line = format!("{program} {}", redact::copy(&args).join(" "));
        // Standard output is left out: it is data, and helm's holds Secrets.
        let said = logs::text(&output.stderr);
        *self.0.lock().entry(files::slug(&program)).or_default() += &format!("$ {line}\n{said}{}\n\n", output.status);
        ensure!(output.status.success(), "`{line}` failed{}", logs::last_lines(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
    }

    /// Writes a log for each program.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let write = |(name, log): (_, &String)| files::write(&folder.join(format!("{name}.log")), redact::scrub(log));
        self.0.lock().iter().try_for_each(write)
    }
}

const SCRATCH: &str = "scratch-";

/// Removes the temporary folders of killed runs, from the cache and the folders directly in it.
pub fn remove_orphaned_scratch(cache: &Path) {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().collect::<Vec<_>>();
    let top = entries(cache);
    let below: Vec<_> = top.iter().flat_map(|entry| entries(&entry.path())).collect();
    for entry in top.iter().chain(&below) {
        let pid =
            entry.file_name().to_str().and_then(|name| name.strip_prefix(SCRATCH)?.split('-').next()?.parse().ok());
        if pid.is_some_and(crate::has_ended) {
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

/// A temporary folder in `cache`, from where a finished one can be renamed into place.
pub fn scratch(cache: &Path) -> Result<TempDir> {
    let prefix = format!("{SCRATCH}{}-", std::process::id());
    let created = std::fs::create_dir_all(cache).and_then(|()| TempDir::with_prefix_in(prefix, absolute(cache)?));
    created.with_context(|| format!("cannot write to {}", cache.display()))
}

/// Finds a missing program before any case runs.
pub fn require(program: &str) -> Result<()> {
    ensure!(which::which(program).is_ok(), "it needs {program}, which is not on PATH");
    Ok(())
}
