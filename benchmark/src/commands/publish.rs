//! `brixbench publish`

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use brixbench_publish::{Endpoint, Published, Settings};
use brixbench_scenario::settings::Flags;
use tempfile::TempDir;

use super::{remark, show};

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
    let Published { uri, files, warnings } = block_on(brixbench_publish::publish(&args.run, &settings))?;
    for warning in warnings {
        remark(format!("warning: {warning}"));
    }
    show(format!("Published {files} files to {uri}\n"));
    Ok(ExitCode::SUCCESS)
}

/// Replaces each address of a published run by a local copy, which lasts as long as the returned folder.
pub fn fetch_published<'a>(inputs: impl IntoIterator<Item = &'a mut PathBuf>) -> Result<Option<TempDir>> {
    let is_published = |input: &&mut PathBuf| input.to_str().is_some_and(brixbench_publish::is_published_run);
    let published: Vec<_> = inputs.into_iter().filter(is_published).collect();
    if published.is_empty() {
        return Ok(None);
    }
    let (endpoint, copies) = (Endpoint::from_env(|name| env::var(name).ok())?, tempfile::tempdir()?);
    for input in published {
        let uri = input.to_string_lossy().into_owned();
        // Named after the address, so that one given twice is seen to be the same run.
        *input = copies.path().join(brixbench_store::files::slug(&uri));
        block_on(brixbench_publish::fetch(&uri, &endpoint, input))?;
    }
    Ok(Some(copies))
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
