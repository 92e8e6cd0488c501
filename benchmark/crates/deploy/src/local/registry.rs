//! The local servers that were started, so that a later run can stop those that were kept or orphaned.
//!
//! A process id alone may by then be someone else's. So a server and its supervisor get a locked file as their
//! standard input, which stays locked as long as they live. The harness holds a second lock while the server is in use.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use brixbench_scenario::settings::Settings;
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::Ui;
use crate::errors::all_ok;

/// The folder in the cache that holds the entries.
const SERVERS: &str = "servers";
const LIFELINE: &str = "server.lock";
const OWNER: &str = "owner.lock";
/// Holds the process id, and the URL or else the name.
const FACTS: &str = "server";
const LOG: &str = "server.log";
const KEPT: &str = "kept.json";
const GRACE: Duration = Duration::from_secs(10);
/// A supervisor gets this long after the grace period to kill what is left.
const KILLING: Duration = Duration::from_secs(10);

/// Gives the time that a server has to end by itself, under this limit on a teardown.
pub fn grace(limit: Duration) -> Duration {
    limit.min(GRACE)
}

pub struct Entry {
    folder: PathBuf,
    group: Option<Pid>,
    _owner: File,
}

/// What a later run needs to take a server over.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    /// A hash of the processes that were started together.
    pub identity: String,
    /// These are the hashes of the files that their commands name.
    #[serde(default)]
    pub files: std::collections::BTreeMap<String, String>,
    #[serde(flatten)]
    pub contact: Contact,
}

/// What a server is called, and where it answers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    pub name: String,
    /// Of its `{port}`.
    pub url: Option<String>,
    /// Of its `{port.metrics}`.
    pub metrics_url: Option<String>,
}

impl Entry {
    /// Also gives the server's standard input and its log.
    pub fn create(settings: &Settings) -> Result<(Self, File, File)> {
        let parent = settings.cache_dir().join(SERVERS);
        let create = || -> std::io::Result<_> {
            fs::create_dir_all(&parent)?;
            let folder = tempfile::Builder::new().prefix("server-").tempdir_in(&parent)?.keep();
            let locked = |name: &str| {
                let file = File::options().read(true).write(true).create_new(true).open(folder.join(name))?;
                file.lock().map(|()| file)
            };
            let (owner, lifeline, log) = (locked(OWNER)?, locked(LIFELINE)?, File::create(folder.join(LOG))?);
            Ok((Self { folder, group: None, _owner: owner }, lifeline, log))
        };
        create().with_context(|| format!("cannot write to {}", parent.display()))
    }

    pub fn started(&mut self, pid: u32, url: &str) -> Result<()> {
        self.group = group(&pid.to_string());
        let written = brixbench_store::files::write(&self.folder.join(FACTS), format!("{pid} {url}\n"));
        written.inspect_err(|_| self.signal(Signal::KILL))
    }

    pub fn declare(&self, kept: &Kept) -> Result<()> {
        brixbench_store::files::write_json(&self.folder.join(KEPT), kept)
    }

    pub fn kept(&self) -> Option<Kept> {
        serde_json::from_slice(&fs::read(self.folder.join(KEPT)).ok()?).ok()
    }

    pub fn is_alive(&self) -> bool {
        File::open(self.folder.join(LIFELINE)).is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn supervisor(&self) -> Option<u32> {
        self.group?.as_raw_pid().try_into().ok()
    }

    /// Differs for each start.
    pub fn id(&self) -> String {
        self.folder.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join(LOG)
    }

    pub fn owner_path(&self) -> PathBuf {
        self.folder.join(OWNER)
    }

    /// Where this server and those started with it can share files.
    pub fn shared_folder(&self) -> PathBuf {
        self.folder.join("shared")
    }

    /// `is_child_alive` collects a supervisor that this process has started.
    pub async fn stop(&self, limit: Duration, mut is_child_alive: impl FnMut() -> bool) -> Result<()> {
        let mut is_alive = || is_child_alive() || self.is_alive();
        for signal in [Signal::TERM, Signal::KILL] {
            if is_alive() {
                self.signal(signal);
            }
            let sent = Instant::now();
            while is_alive() && sent.elapsed() < grace(limit) + KILLING {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        ensure!(!is_alive(), "the server of {} does not end", self.folder.display());
        Ok(())
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.folder);
    }

    pub fn tell_supervisor(&self, signal: Signal) {
        // It may have ended just now.
        let _ = self.group.map(|supervisor| kill_process(supervisor, signal));
    }

    fn signal(&self, signal: Signal) {
        // It may have ended just now.
        let _ = self.group.map(|group| kill_process_group(group, signal));
    }
}

/// Process group 1 would mean every process.
fn group(pid: &str) -> Option<Pid> {
    pid.parse().ok().filter(|pid| *pid > 1).and_then(Pid::from_raw)
}

/// The servers that no live run is using, each with its URL or name.
pub fn leftovers(settings: &Settings) -> Vec<(Entry, String)> {
    let (entries, mut left) = (settings.cache_dir().join(SERVERS).read_dir(), Vec::new());
    for folder in entries.into_iter().flatten().flatten().map(|entry| entry.path()) {
        let Ok(facts) = fs::read_to_string(folder.join(FACTS)) else { continue };
        // A supervisor shares the lock for a moment when its harness has gone, which is worth waiting for.
        let is_free = |owner: &File| owner.try_lock_shared().is_ok() && owner.lock().is_ok();
        let Some(owner) = File::open(folder.join(OWNER)).ok().filter(is_free) else {
            continue;
        };
        let (pid, url) = facts.trim().split_once(' ').unwrap_or_default();
        left.push((Entry { folder, group: group(pid), _owner: owner }, url.to_owned()));
    }
    left
}

/// Gives their number.
pub async fn stop_leftovers(settings: &Settings, ui: &Ui) -> Result<usize> {
    let (left, ended): (Vec<_>, Vec<_>) = leftovers(settings).into_iter().partition(|(entry, _)| entry.is_alive());
    all_ok(join_all(left.iter().map(|(entry, _)| entry.stop(settings.teardown_timeout, || false))).await)?;
    ended.iter().for_each(|(entry, _)| entry.remove());
    for (entry, url) in &left {
        entry.remove();
        ui.note(&format!("stopped the server left {} {url}", if url.contains("://") { "at" } else { "as" }));
    }
    Ok(left.len())
}
