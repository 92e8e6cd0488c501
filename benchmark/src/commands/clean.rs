//! `brixbench clean`.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use brixbench_deploy::cluster::{Cluster, Detached};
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
    /// Stop only this detached run, whoever submitted it [default: all of your own]
    #[arg(conflicts_with_all = ["target", "namespace"])]
    run: Option<String>,
    /// Clean only this [default: BENCHMARK_TARGET, or else both]
    #[arg(long, value_enum)]
    target: Option<TargetKind>,
    /// Clean only this namespace of the cluster, and leave colleagues' deployments alone
    #[arg(long, short, conflicts_with = "target")]
    namespace: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = Flags {
        target: args.namespace.as_ref().or(args.run.as_ref()).map(|_| TargetKind::Cluster).or(args.target),
        ..Default::default()
    };
    let settings = Arc::new(Settings::from_env(&std::env::current_dir()?, &flags)?);
    let (runtime, console) = (crate::suite::runtime()?, Console::new(false));
    let Some(run) = args.run else { return runtime.block_on(clean(settings, args.namespace.as_deref(), console)) };
    runtime.block_on(async {
        let cluster = Cluster::connect(settings, Log::new(&console)).await?.with_state_in_reach(&[]).await?;
        stop(&Detached::find(&cluster, &run).await?, &console).await.map(|()| ExitCode::SUCCESS)
    })
}

async fn stop(run: &Detached, console: &Console) -> Result<()> {
    if run.is_running().await? {
        console.say(&format!("Stopping the detached run {run}"));
    }
    run.stop().await?;
    console.say(&format!("The results of {run} stay on their volume until `brixbench fetch {run}`."));
    Ok(())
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
            let mut detached = Detached::all(&cluster, only.unwrap_or(cluster.state_namespace())).await?;
            let has_results = !detached.is_empty();
            while let Some(run) = detached.pop() {
                if run.is_of_this_user().await {
                    stop(&run, &console).await?;
                }
            }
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
            let other = if kept.is_empty() && !has_results { "" } else { "else " };
            console.say(&format!("Nothing {other}of brixbench's is left {place}."));
        }
    }
    Ok(ExitCode::SUCCESS)
}
