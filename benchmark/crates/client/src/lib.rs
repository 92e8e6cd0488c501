//! The commands that also run inside a pod: the load client, its agent and the simulator.

mod agent;
mod classes;
mod load;
mod summary;
mod supervisor;

use std::io::Write;
use std::process::ExitCode;

pub use self::summary::summary;
use anyhow::Result;
use brixbench_store::redact;
use clap::Parser;

/// The part of brixbench that runs beside a server.
#[derive(Parser)]
#[command(name = "brixbench-client", version)]
pub enum Command {
    Load(Box<load::LoadArgs>),
    Sim(brixbench_sim::SimArgs),
    #[command(hide = true)]
    Agent(agent::AgentArgs),
    #[command(hide = true)]
    Supervise(supervisor::SupervisorArgs),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Load(args) => load::run(*args),
            Self::Sim(args) => brixbench_sim::run(args),
            Self::Agent(args) => agent::run(args),
            Self::Supervise(args) => supervisor::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    brixbench_load::install_tls();
    exit_code(Command::parse().run())
}

/// The end of every `main`: an error is printed, and counts as bad input.
pub fn exit_code(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {}", redact::scrub(&format!("{error:#}")));
        ExitCode::from(2)
    })
}
