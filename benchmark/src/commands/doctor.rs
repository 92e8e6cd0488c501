//! `brixbench doctor`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use brixbench_deploy::Rehearsal;
use brixbench_deploy::cluster::Cluster;
use brixbench_scenario::settings::{Flags, Settings, TargetKind};

use crate::console::Console;
use crate::log::Log;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  brixbench doctor\n  brixbench doctor --scenario nightly.yaml")]
pub struct Args {
    /// Also check what this scenario's cases need, and dry-run them [default: BENCHMARK_SCENARIO]
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = Flags { scenario: args.scenario, target: Some(TargetKind::Cluster), ..Default::default() };
    let settings = Arc::new(Settings::from_env(&std::env::current_dir()?, &flags)?);
    let scenario = settings.scenario.as_deref().map(brixbench_scenario::read).transpose()?;
    let cases: Vec<_> = scenario.iter().flat_map(|scenario| &scenario.cases).collect();
    let console = Console::new(false);
    crate::suite::runtime()?.block_on(async {
        let cluster = Cluster::connect(settings.clone(), Log::new(&console)).await?;
        let cluster = cluster.with_state_in_reach(&crate::suite::namespaces(&cases)).await?;
        console.say(&format!("Target: {}", cluster.target()));
        for line in cluster.survey().await {
            console.say(&line);
        }
        cluster.preflight(&cases).await?;
        console.say("Permissions: all that the cases need");
        let mut code = ExitCode::SUCCESS;
        for (case, stack) in cases.iter().filter_map(|case| Some((case, case.serving.stack()?))) {
            let rehearsal = match crate::suite::check_case(case, &settings) {
                Ok(()) => cluster.rehearse(case, stack).await?,
                Err(error) => Rehearsal::Refusals(vec![format!("{error:#}")]),
            };
            let finding = match rehearsal {
                Rehearsal::Impossible(reason) => format!("none, since {reason}"),
                Rehearsal::Refusals(refusals) if refusals.is_empty() => "admitted".into(),
                Rehearsal::Refusals(refusals) => {
                    code = ExitCode::from(2);
                    format!("refused\n  {}", refusals.join("\n  "))
                }
            };
            console.say(&format!("Dry run of {}: {finding}", case.name));
        }
        Ok(code)
    })
}
