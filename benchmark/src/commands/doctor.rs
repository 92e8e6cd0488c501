//! `brixbench doctor`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use brixbench_deploy::cluster::Cluster;
use brixbench_scenario::settings::{Flags, Settings};

use crate::console::Console;
use crate::log::Log;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  brixbench doctor\n  brixbench doctor --scenario nightly.yaml")]
pub struct Args {
    /// Also check what this scenario's cases need [default: BENCHMARK_SCENARIO]
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = Flags { scenario: args.scenario, ..Default::default() };
    let settings = Arc::new(Settings::from_env(&std::env::current_dir()?, &flags)?);
    let scenario = settings.scenario.as_deref().map(brixbench_scenario::read).transpose()?;
    let cases: Vec<_> = scenario.iter().flat_map(|scenario| &scenario.cases).collect();
    let console = Console::new(false);
    crate::suite::runtime()?.block_on(async {
        let cluster = Cluster::connect(settings, Log::new(&console)).await?;
        console.say(&format!("Target: {}", cluster.target()));
        for line in cluster.survey().await {
            console.say(&line);
        }
        cluster.preflight(&cases).await?;
        console.say("Permissions: all that the cases need");
        Ok(ExitCode::SUCCESS)
    })
}
