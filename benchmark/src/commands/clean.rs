//! `brixbench clean`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use brixbench_deploy::cluster::Cluster;
use brixbench_deploy::{Ui, local};
use brixbench_scenario::settings::{Flags, Settings, TargetKind};

use crate::console::Console;
use crate::log::Log;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  brixbench clean                                    local servers, and the cluster if one is configured
  brixbench clean --target simulated
  BENCHMARK_STRIP_FINALIZERS=true brixbench clean    where a finalizer holds a namespace")]
pub struct Args {
    /// Clean only this [default: BENCHMARK_TARGET, or else both]
    #[arg(long, value_enum)]
    target: Option<TargetKind>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = Flags { target: args.target, ..Default::default() };
    let settings = Arc::new(Settings::from_env(&std::env::current_dir()?, &flags)?);
    let console = Console::new(false);
    let ui: Ui = Log::new(&console);
    crate::suite::runtime()?.block_on(async {
        // A `process` case starts its server on either target.
        let stopped = local::stop_leftovers(&settings, &ui).await?;
        console.say(&format!("Local servers stopped: {stopped}"));
        brixbench_deploy::remove_orphaned_scratch(&settings.cache_dir());
        match settings.chosen_target {
            Some(TargetKind::Simulated) => {}
            None if !Cluster::is_configured() => console.say("No cluster is configured."),
            _ => {
                let cluster = Cluster::connect(settings.clone(), ui).await?;
                console.say(&format!("Cleaning {}", cluster.target()));
                if let Err(error) = cluster.clean().await {
                    console.say(&format!("error: {error:#}"));
                    return Ok(ExitCode::FAILURE);
                }
                console.say("Nothing of brixbench's is left there.");
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}
