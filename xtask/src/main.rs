//! Development tasks, run as `cargo xtask TASK`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

mod bench;
mod cluster;
mod dist;
mod e2e;
mod image;
mod install;
mod plot;
mod workspace;

/// Development tasks for brixbench.
#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Draw the figures and the report of a run (the newest by default)
    #[command(disable_help_flag = true)]
    Plot(plot::Args),
    /// A real one-node Kubernetes for this checkout (needs root)
    #[command(subcommand)]
    Cluster(cluster::Action),
    /// Install and start the real parts, and run the tests that need them
    E2e(e2e::Args),
    /// Measure this project's speed beside its baselines
    Bench(bench::Args),
    /// Build an image of the native client, without Docker
    Image(image::Args),
    /// Build a wheel, an archive and an OCI image in target/dist
    Dist,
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
        Task::Cluster(action) => cluster::run(action),
        Task::E2e(args) => e2e::run(args),
        Task::Bench(args) => bench::run(args),
        Task::Image(args) => image::run(args),
        Task::Dist => dist::run(),
    }
}
