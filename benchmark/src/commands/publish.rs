//! `brixbench publish`

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use brixbench_publish::{Published, Settings};
use brixbench_scenario::settings::Flags;

use super::{remark, show};
use crate::published::block_on;

const EXAMPLES: &str = "\
Examples:
  export TOS_ENDPOINT=s3.example.com TOS_ACCESS_KEY=... TOS_SECRET_KEY=... BENCHMARK_TOS_BUCKET=results
  brixbench publish testdata/logs/20260301-120000-UTC-nightly
  BENCHMARK_PUBLISH_TIER=full brixbench publish RUN     with the figures and the records

Publishing a run again is safe, and completes an upload that was cut short.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut settings = Settings::from_env(|name| env::var(name).ok())?;
    settings.timezone = brixbench_scenario::settings::Settings::from_env(Path::new(""), &Flags::default())?.timezone;
    settings.strict = true;
    let Published { uri, files, warnings } = block_on(crate::shareable::publish(&args.run, &settings))?;
    for warning in warnings {
        remark(format!("warning: {warning}"));
    }
    show(format!("Published {files} files to {uri}\n"));
    Ok(ExitCode::SUCCESS)
}
