//! `cargo xtask bench`: this project's speed beside its baselines, as ratios.

mod stats;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Measure only this part
    #[arg(value_enum)]
    part: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// Timeslice statistics beside numpy (a minute, 4 GB of memory and 1.5 GB of disk)
    Stats,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let wanted = |part| args.part.is_none_or(|only| only == part);
    if wanted(Part::Stats) {
        stats::run()?;
    }
    Ok(ExitCode::SUCCESS)
}
