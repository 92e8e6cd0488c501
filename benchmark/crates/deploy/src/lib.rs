//! Serving paths on Kubernetes and as local processes. Only this crate talks to a cluster.

pub mod client;
pub mod cluster;
mod deployment;
mod drill;
mod errors;
pub mod hardware;
mod http;
pub mod local;
pub mod metrics;
mod preflight;
mod probe;
mod providers;
mod rehearsal;
mod retry;
mod site;
mod survey;
mod tools;

use std::sync::Arc;

use brixbench_model::{Note, Phase, Progress, Warning};
pub use deployment::Deployment;
pub use drill::Drill;
pub use probe::{Proof, Refusal};
pub use providers::{aibrix_limit_warnings, shared_namespaces, storm_service_readiness};
pub use rehearsal::Rehearsal;
pub use site::{Observed, Site};
pub use tools::git::{Commit, Repository};
pub use tools::{Commands, remove_orphaned_scratch, scratch};

/// Set for a copy of the running executable that is to act as the simulator or the client's agent.
pub const INTERNAL_COMMAND: &str = "BRIXBENCH_INTERNAL_COMMAND";

pub trait Reporter: Send + Sync {
    /// Ends the current phase and begins this one.
    fn phase(&self, phase: Phase);
    fn note(&self, text: &str);
    /// Also stored with the case's result.
    fn warn(&self, warning: Warning);
    fn progress(&self, progress: &Progress);

    fn client_said(&self, note: &Note) {
        match note {
            Note::Plain(text) => self.note(text),
            Note::Warning(text) => self.warn(Warning::Client(text.clone())),
        }
    }
}

pub type Ui = Arc<dyn Reporter>;

/// Whether no process of this machine has this id.
fn has_ended(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(rustix::process::Pid::from_raw);
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
}
