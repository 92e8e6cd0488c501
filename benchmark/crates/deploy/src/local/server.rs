//! One local process.

use std::convert::Infallible;
use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use backon::Retryable;
use brixbench_scenario::process::Processes;
use brixbench_store::files::MIB;
use brixbench_store::logs;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::addresses::Place;
use super::registry::{Contact, Entry};
use crate::{Ui, probe, retry};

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

    /// Fails with the cause when it ends.
    pub async fn await_end(&self) -> Result<Infallible> {
        let Some(child) = &self.child else {
            while self.entry.is_alive() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            bail!("{self} ended{}", self.last_lines());
        };
        let status = child.lock().await.wait().await?;
        bail!("{self} ended ({status}){}", self.last_lines())
    }

    pub async fn is_running(&self) -> bool {
        let Some(child) = &self.child else { return self.entry.is_alive() };
        child.lock().await.try_wait().is_ok_and(|status| status.is_none())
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
        let Some(child) = &self.child else { return self.entry.stop(limit, || false).await };
        let mut child = child.lock().await;
        self.entry.stop(limit, || child.try_wait().is_ok_and(|status| status.is_none())).await
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name == Processes::LONE { f.write_str("the server") } else { write!(f, "process {}", self.name) }
    }
}
