//! Development tasks, run as `cargo xtask TASK`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

mod plot;
mod workspace;

/// Development tasks for brixbench.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Draw the figures and the report of a run (the newest by default)
    #[command(disable_help_flag = true)]
    Plot(plot::Args),
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Plot(args) => plot::run(args),
    }
}
