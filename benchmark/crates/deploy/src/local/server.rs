//! One local process.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use backon::Retryable;
use brixbench_model::Shutdown;
use brixbench_scenario::process::Processes;
use brixbench_store::files::MIB;
use brixbench_store::logs;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::process::{Child, Command};

use super::addresses::Place;
use super::registry::{Contact, Entry};
use crate::{Ui, probe, retry};

pub const POLL: Duration = Duration::from_millis(20);

#[derive(derive_more::Deref)]
pub struct Server {
    #[deref]
    pub contact: Contact,
    pub entry: Entry,
    /// `None` for one that an earlier run started.
    pub child: Option<Mutex<Child>>,
}

impl Server {
    /// The files are its standard input and its log.
    pub fn start(name: String, mut command: Command, place: &Place, files: (Entry, File, File)) -> Result<Self> {
        let (mut entry, lifeline, log) = files;
        // Its own group keeps a Ctrl-C from reaching it first, and lets its children be stopped with it.
        command.process_group(0).stdin(lifeline).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().inspect_err(|_| entry.remove()).with_context(|| format!("cannot start {name}"))?;
        let contact = Contact { name, url: place.url(None), metrics_url: place.url(Some("metrics")) };
        entry.started(child.id().unwrap_or_default(), contact.url.as_deref().unwrap_or(&contact.name))?;
        Ok(Self { contact, entry, child: Some(Mutex::new(child)) })
    }

    pub fn adopt(entry: Entry, contact: Contact) -> Self {
        Self { contact, entry, child: None }
    }

    /// Without a port there is nothing to ask, and running has to do.
    pub async fn await_serving(&self, limit: Duration, ui: &Ui) -> Result<()> {
        let Some(url) = &self.url else { return Ok(()) };
        let (started, mut has_spoken) = (Instant::now(), false);
        let note = |state: &anyhow::Error, _| {
            if started.elapsed() > retry::QUIET_FOR && !has_spoken {
                ui.note(&format!("waiting for {self}: {state:#}"));
                has_spoken = true;
            }
        };
        let served = (|| probe::health(url)).retry(retry::within(limit, probe::LONGEST_PAUSE)).notify(note).await;
        let limit = humantime::format_duration(limit);
        served.map_err(|state| anyhow!("gave up on {self} after {limit}: {state:#}{}", self.last_lines()))
    }

    /// Gives the cause, once it has ended.
    pub fn ending(&self) -> Option<anyhow::Error> {
        let status = match &self.child {
            Some(child) => format!(" ({})", child.lock().try_wait().ok()??),
            None if self.entry.is_alive() => return None,
            None => String::new(),
        };
        Some(anyhow!("{self} ended{status}{}", self.last_lines()))
    }

    /// Sends SIGTERM and later SIGKILL, as the kubelet does, or else SIGKILL at once.
    pub async fn end_as_a_pod(&self, is_graceful: bool) {
        let grace = Duration::from_secs_f64(if is_graceful { Shutdown::default().grace_period_s } else { 0.0 });
        let began = Instant::now();
        if is_graceful {
            self.entry.tell_supervisor(Signal::USR2);
        }
        while self.ending().is_none() {
            if began.elapsed() >= grace {
                self.entry.tell_supervisor(Signal::USR1);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn copy_log(&self, out: &mut impl Write) -> io::Result<()> {
        // A server that still writes must not keep the copy going.
        let log = File::open(self.entry.log_path())?;
        let length = log.metadata()?.len();
        logs::copy(log.take(length), out)
    }

    pub fn last_lines(&self) -> String {
        logs::last_lines(&logs::tail(&self.entry.log_path(), MIB).unwrap_or_default())
    }

    pub async fn stop(&self, limit: Duration) -> Result<()> {
        self.entry.stop(limit, || self.child.is_some() && self.ending().is_none()).await
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name == Processes::LONE { f.write_str("the server") } else { write!(f, "process {}", self.name) }
    }
}
