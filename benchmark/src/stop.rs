//! Ctrl-C, SIGTERM and the timeout. The first stops the work and lets collection and teardown run.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::console::Console;

#[derive(Clone, Default)]
pub struct Stop {
    token: CancellationToken,
    reason: Arc<OnceLock<Reason>>,
    /// Only the stop of one run of a study has a parent, which is that of the whole run.
    parent: Option<Arc<Stop>>,
    /// What leaving now would leave behind, by lane.
    deployed: Arc<Mutex<BTreeMap<usize, Option<String>>>>,
}

#[derive(Clone, Copy, derive_more::Display)]
pub enum Reason {
    #[display("interrupted by {_0}")]
    Signal(&'static str),
    #[display("stopped by its timeout of {}", humantime::format_duration(*_0))]
    Timeout(Duration),
    #[display("cut off, since the study's budget is spent")]
    Budget,
}

impl Stop {
    pub fn listen(&self, runtime: &Runtime, timeout: Option<Duration>, console: Arc<Console>) -> Result<()> {
        let _context = runtime.enter();
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup = heeds_hangup().then(|| signal(SignalKind::hangup())).transpose()?;
        let (stop, timer) = (self.clone(), self.clone());
        runtime.spawn(async move {
            let mut next = async || {
                tokio::select! {
                    _ = interrupt.recv() => "SIGINT",
                    _ = terminate.recv() => "SIGTERM",
                    Some(()) = async { hangup.as_mut()?.recv().await } => "SIGHUP",
                }
            };
            let name = next().await;
            stop.trigger(Reason::Signal(name));
            console.note(&format!("{name}: collecting and tearing down; a second Ctrl-C leaves at once"));
            // Supervisors send SIGTERM to a process and again to its group, which must not cut the teardown short.
            while next().await != "SIGINT" {}
            let deployed =
                stop.deployed.lock().values().flatten().cloned().reduce(|all, next| format!("{all}; {next}"));
            console.note(&match deployed {
                Some(what) => format!("leaving at once; this remains: {what}. `brixbench clean` removes it"),
                None => "leaving at once; nothing is deployed".into(),
            });
            std::process::exit(130);
        });
        if let Some(limit) = timeout {
            runtime.spawn(async move {
                tokio::time::sleep(limit).await;
                timer.trigger(Reason::Timeout(limit));
            });
        }
        Ok(())
    }

    pub fn reason(&self) -> Option<Reason> {
        self.parent.as_ref().and_then(|parent| parent.reason()).or(self.reason.get().copied())
    }

    /// Gives a stop that also comes by itself, after `limit`.
    pub fn with_budget(&self, runtime: &Runtime, limit: Duration) -> Self {
        let stop = Self {
            token: self.child_token(),
            reason: Arc::default(),
            parent: Some(self.clone().into()),
            ..self.clone()
        };
        let timer = stop.clone();
        runtime.spawn(async move {
            tokio::time::sleep(limit).await;
            timer.trigger(Reason::Budget);
        });
        stop
    }

    /// Cancelled with the run, and also by itself.
    pub fn child_token(&self) -> CancellationToken {
        self.token.child_token()
    }

    /// Does `work`, or drops it when the run is stopped.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let finished = self.token.run_until_cancelled(work).await;
        finished.ok_or_else(|| self.error().unwrap_or_else(|| anyhow!("stopped")))?
    }

    pub fn error(&self) -> Option<anyhow::Error> {
        self.reason().map(|reason| anyhow!("{reason}"))
    }

    pub fn set_deployed(&self, lane: usize, what: Option<String>) {
        self.deployed.lock().insert(lane, what);
    }

    fn trigger(&self, reason: Reason) {
        self.reason.get_or_init(|| reason);
        self.token.cancel();
    }
}

/// A closed terminal should tear down too, but not under `nohup`, which a handler would override.
fn heeds_hangup() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads the current one into it.
    let current = unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current);
        current
    };
    current.sa_sigaction != libc::SIG_IGN
}
