//! The commands that also run inside a pod: the load client, its agent and the simulator.
//!
//! Internal to brixbench: this API may change in any release.

pub mod load;

use std::io::Write;
use std::process::ExitCode;

/// The end of every `main`: an error is printed, and counts as bad input.
pub fn exit_code(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::from(2)
    })
}
