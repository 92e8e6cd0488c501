//! `cargo xtask bench`: this project's speed beside its baselines, as ratios.

mod history;
#[cfg(target_os = "linux")]
mod load;
mod stats;
mod tune;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// Measure only this part
    #[arg(value_enum)]
    part: Option<Part>,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    load: load::LoadArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The load client beside a peer and a reader that only discards (fifteen minutes, two idle cores)
    #[cfg(target_os = "linux")]
    Load,
    /// Timeslice statistics beside numpy (two minutes, 5 GB of memory and 1.5 GB of disk)
    Stats,
    /// `brixbench history` on 1,000 runs of 20 cases, beside reading their files (one minute after the build)
    History,
    /// The simulated GPU time of a study, beside the grid, random search and Optuna (ten minutes)
    Tune,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let wanted = |part| args.part.is_none_or(|only| only == part);
    #[cfg(target_os = "linux")]
    if wanted(Part::Load) {
        load::run(args.load)?;
    }
    if wanted(Part::Stats) {
        stats::run()?;
    }
    if wanted(Part::History) {
        history::run()?;
    }
    if wanted(Part::Tune) {
        tune::run()?;
    }
    Ok(ExitCode::SUCCESS)
}
