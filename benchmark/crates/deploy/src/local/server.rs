//! One local process.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use backon::Retryable;
use brixbench_scenario::process::Processes;
use brixbench_store::files::MIB;
use brixbench_store::logs;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::addresses::Place;
use super::registry::{Entry, Kept};
use crate::{Ui, probe, retry};

/// A wait that ends sooner says nothing.
const QUIET_FOR: Duration = Duration::from_secs(8);

pub struct Server {
    pub name: String,
    /// Of its `{port}`.
    pub url: Option<String>,
    /// Of its `{port.metrics}`.
    pub metrics_url: Option<String>,
    pub entry: Entry,
    /// `None` for one that an earlier run started.
    child: Option<Mutex<Child>>,
}

impl Server {
    /// The files are its standard input and its log.
    pub fn start(name: String, mut command: Command, place: &Place, files: (Entry, File, File)) -> Result<Self> {
        let (mut entry, lifeline, log) = files;
        // Its own group keeps a Ctrl-C from reaching it first, and lets its children be stopped with it.
        command.process_group(0).stdin(lifeline).stdout(log.try_clone()?).stderr(log);
        let program = command.as_std().get_program().to_string_lossy().into_owned();
        let child =
            command.spawn().inspect_err(|_| entry.remove()).with_context(|| format!("cannot start `{program}`"))?;
        let url = place.url(None);
        entry.started(child.id().unwrap_or_default(), url.as_deref().unwrap_or(&name))?;
        Ok(Self { name, url, metrics_url: place.url(Some("metrics")), entry, child: Some(Mutex::new(child)) })
    }

    pub fn adopt(entry: Entry, Kept { name, url, metrics_url, .. }: Kept) -> Self {
        Self { name, url, metrics_url, entry, child: None }
    }

    pub fn declare(&self, identity: &str) -> Result<()> {
        let Self { name, url, metrics_url, .. } = self;
        self.entry.declare(&Kept {
            identity: identity.into(),
            name: name.clone(),
            url: url.clone(),
            metrics_url: metrics_url.clone(),
        })
    }

    /// Without a port there is nothing to ask, and running has to do.
    pub async fn await_serving(&self, limit: Duration, ui: &Ui) -> Result<()> {
        let Some(url) = &self.url else { return Ok(()) };
        let (started, mut has_spoken) = (Instant::now(), false);
        let note = |state: &anyhow::Error, _| {
            if started.elapsed() > QUIET_FOR && !has_spoken {
                ui.note(&format!("waiting for {self}: {state:#}"));
                has_spoken = true;
            }
        };
        let served = (|| probe::health(url)).retry(retry::within(limit, probe::LONGEST_PAUSE)).notify(note).await;
        let limit = humantime::format_duration(limit);
        served.map_err(|state| anyhow!("gave up on {self} after {limit}: {state:#}{}", self.last_lines()))
    }

    pub async fn death(&self) -> anyhow::Error {
        let Some(child) = &self.child else {
            while self.entry.is_alive() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            return anyhow!("{self} ended{}", self.last_lines());
        };
        match child.lock().await.wait().await {
            Ok(status) => anyhow!("{self} ended ({status}){}", self.last_lines()),
            Err(error) => error.into(),
        }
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
