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
  brixbench clean --namespace team-a
  BENCHMARK_STRIP_FINALIZERS=true brixbench clean    where a finalizer holds a namespace")]
pub struct Args {
    /// Clean only this [default: BENCHMARK_TARGET, or else both]
    #[arg(long, value_enum)]
    target: Option<TargetKind>,
    /// Clean only this namespace of the cluster, and leave colleagues' deployments alone
    #[arg(long, short, conflicts_with = "target")]
    namespace: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags =
        Flags { target: args.namespace.as_ref().map(|_| TargetKind::Cluster).or(args.target), ..Default::default() };
    let settings = Arc::new(Settings::from_env(&std::env::current_dir()?, &flags)?);
    crate::suite::runtime()?.block_on(clean(settings, args.namespace.as_deref(), Console::new(false)))
}

async fn clean(settings: Arc<Settings>, only: Option<&str>, console: Arc<Console>) -> Result<ExitCode> {
    let ui: Ui = Log::new(&console);
    if only.is_none() {
        // A `process` case starts its server on either target.
        let stopped = local::stop_leftovers(&settings, &ui).await?;
        console.say(&format!("Local servers stopped: {stopped}"));
        brixbench_deploy::remove_orphaned_scratch(&settings.cache_dir());
    }
    match settings.chosen_target {
        Some(TargetKind::Simulated) => {}
        None if !Cluster::is_configured() => console.say("No cluster is configured."),
        _ => {
            let cluster = Cluster::connect(settings.clone(), ui).await?.with_state_in_reach(only.as_slice()).await?;
            console.say(&format!("Cleaning {}", cluster.target()));
            if let Err(error) = cluster.clean(only).await {
                console.say(&format!("error: {error:#}"));
                return Ok(ExitCode::FAILURE);
            }
            let mut kept = cluster.kept_namespaces().await?;
            kept.retain(|name| only.is_none_or(|only| only == name));
            for name in &kept {
                let advice = format!("`kubectl delete namespace {name}` removes it");
                console.say(&format!("Namespace {name} stays, for what asked to be kept; {advice}."));
            }
            let place = only.map_or("there".into(), |name| format!("in namespace {name}"));
            let other = if kept.is_empty() { "" } else { "else " };
            console.say(&format!("Nothing {other}of brixbench's is left {place}."));
        }
    }
    Ok(ExitCode::SUCCESS)
}
