//! A server as a local process: the simulator, or a case's `engine.command`.

mod registry;

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use brixbench_model::topology::Topology;
use brixbench_scenario::Process;
use brixbench_scenario::settings::Settings;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use self::registry::Entry;
pub use self::registry::stop_leftovers;

/// A kept simulator ends by itself after this long without a request.
const IDLE_EXIT: &str = "30m";

/// The running executable, started again as the simulator.
pub fn simulator(topology: &Topology, speedup: f64) -> Result<Process> {
    let program = std::env::current_exe().context("cannot find the running executable")?;
    let (topology, speedup) = (serde_json::to_string(topology)?, speedup.to_string());
    let words = ["sim", "--port", "{port}", "--topology", &topology, "--speedup", &speedup, "--idle-exit", IDLE_EXIT];
    Ok(Process {
        command: std::iter::once(program.to_string_lossy().into()).chain(words.map(String::from)).collect(),
        env: [(crate::INTERNAL_COMMAND.into(), "1".into())].into(),
    })
}

pub(crate) struct Server {
    pub url: String,
    child: Mutex<Child>,
    entry: Entry,
}

impl Server {
    pub fn start(process: &Process, settings: &Settings) -> Result<Self> {
        let port = std::net::TcpListener::bind(("127.0.0.1", 0))?.local_addr()?.port().to_string();
        let filled = |text: &String| text.replace("{port}", &port);
        let (program, arguments) = process.command.split_first().context("the command is empty")?;
        let (mut entry, lifeline, log) = Entry::create(settings)?;
        let mut command = Command::new(program);
        command.args(arguments.iter().map(filled)).envs(process.env.iter().map(|(name, value)| (name, filled(value))));
        // Its own group keeps a Ctrl-C from reaching it first, and lets its children be stopped with it.
        command
            .current_dir(&settings.root)
            .process_group(0)
            .stdin(lifeline)
            .stdout(log.try_clone()?)
            .stderr(Stdio::from(log));
        let child =
            command.spawn().inspect_err(|_| entry.remove()).with_context(|| format!("cannot start `{program}`"))?;
        let url = format!("http://127.0.0.1:{port}");
        entry.started(child.id().unwrap_or_default(), &url)?;
        Ok(Self { url, child: Mutex::new(child), entry })
    }

    /// Returns when the server ends, which it should not do by itself.
    pub async fn death(&self) -> anyhow::Error {
        match self.child.lock().await.wait().await {
            Ok(status) => anyhow!("the server ended ({status}){}", crate::last_lines(&self.log())),
            Err(error) => error.into(),
        }
    }

    pub async fn is_running(&self) -> bool {
        self.child.lock().await.try_wait().is_ok_and(|status| status.is_none())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    pub fn log_path(&self) -> PathBuf {
        self.entry.log_path()
    }

    pub async fn stop(&self, limit: Duration) -> Result<()> {
        let mut child = self.child.lock().await;
        self.entry.stop(limit, || child.try_wait().is_ok_and(|status| status.is_none())).await
    }
}

fn folder(settings: &Settings) -> PathBuf {
    settings.cache_dir().join("servers")
}
