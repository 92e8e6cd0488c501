//! `brixbench attach` and `brixbench fetch`, for a run that was started with `--detach`.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use brixbench_deploy::cluster::{Cluster, DETACHED_FILES, DETACHED_RUNS, Detached};
use brixbench_scenario::settings::{Flags, Settings, TargetKind};
use brixbench_store::{RunFolder, files};
use sha2::{Digest, Sha256};

use super::show;
use crate::console::Console;
use crate::log::Log;

const POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// The name that `run --detach` printed, as NAMESPACE/NAME
    run: String,
}

impl Args {
    async fn find(&self) -> Result<(Detached, Arc<Settings>)> {
        let flags = Flags { target: Some(TargetKind::Cluster), ..Default::default() };
        let settings = Arc::new(Settings::from_env(&std::env::current_dir()?, &flags)?);
        let cluster = Cluster::connect(settings.clone(), Log::new(&Console::new(false))).await?;
        Ok((Detached::find(&cluster.with_state_in_reach(&[]).await?, &self.run).await?, settings))
    }
}

/// Ctrl-C ends only this command, and not the run.
pub fn attach(args: Args) -> Result<ExitCode> {
    crate::suite::runtime()?.block_on(async {
        let ((run, _), mut offset) = (args.find().await?, 0);
        loop {
            let (output, code) = run.output(offset).await?;
            std::io::stdout().write_all(&output)?;
            std::io::stdout().flush()?;
            offset += output.len();
            if let Some(code) = code {
                run.release_reader().await?;
                show(format!("\nThe run has ended. `brixbench fetch {run}` brings its folder here.\n"));
                return Ok(code.into());
            }
            tokio::time::sleep(POLL).await;
        }
    })
}

/// A run that has ended is removed from the cluster, once its folder is safely here.
pub fn fetch(args: Args) -> Result<ExitCode> {
    crate::suite::runtime()?.block_on(async {
        let (run, settings) = args.find().await?;
        let has_ended = run.output(u32::MAX as usize).await?.1.is_some();
        // The harness's pod is about to go, and would cut the transfer short.
        while has_ended && run.is_running().await? {
            tokio::time::sleep(POLL).await;
        }
        fs::create_dir_all(&settings.log_dir)
            .with_context(|| format!("cannot create {}", settings.log_dir.display()))?;
        let scratch = tempfile::Builder::new().prefix(".fetch-").tempdir_in(&settings.log_dir)?;
        let mut archive = tempfile::tempfile_in(scratch.path())?;
        let mut writer = tokio::fs::File::from_std(archive.try_clone()?);
        let sum = run.archive(&mut writer).await?;
        let folder = unpack(&mut archive, &sum, scratch.path(), &settings.log_dir)?;
        match &folder {
            Some(folder) => show(format!("Results: {}\n", folder.display())),
            None => show("The run has no folder.\n"),
        }
        if has_ended {
            run.remove().await?;
            show(format!("The run {run} is removed from the cluster.\n"));
        } else {
            show("The run goes on; fetch it again when it has ended.\n");
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn unpack(archive: &mut File, sum: &str, scratch: &Path, log_dir: &Path) -> Result<Option<PathBuf>> {
    let mut hash = Sha256::new();
    archive.rewind().and_then(|()| std::io::copy(archive, &mut hash)).and_then(|_| archive.rewind())?;
    ensure!(hex::encode(hash.finalize()) == sum, "the run's folder was damaged on its way here; fetch it again");
    tar::Archive::new(archive).unpack(scratch).context("cannot unpack the run's folder")?;
    let Some(fetched) = scratch.read_dir()?.flatten().find(|entry| entry.path().join(files::METADATA).exists()) else {
        return Ok(None);
    };
    let folder = std::path::absolute(log_dir)?.join(fetched.file_name());
    // The paths that the run stored are those of its pod.
    let here = serde_json::to_string(&folder.parent())?;
    for file in [files::METADATA, files::SUMMARY_JSON].map(|name| fetched.path().join(name)) {
        let text =
            fs::read_to_string(&file)?.replace(DETACHED_RUNS, here.trim_matches('"')).replace(DETACHED_FILES, "");
        files::write(&file, text)?;
    }
    let run = RunFolder::open(&fetched.path())?;
    files::write(&run.path.join(files::SUMMARY_CSV), brixbench_report::summary_csv(&run.summary))?;
    if folder.exists() {
        let is_earlier_copy =
            RunFolder::open(&folder).is_ok_and(|other| other.metadata.started_at == run.metadata.started_at);
        ensure!(is_earlier_copy, "{} is another run; move it away, and fetch again", folder.display());
        fs::rename(&folder, scratch.join("earlier"))?;
    }
    fs::rename(&run.path, &folder)?;
    brixbench_report::render(&folder)?;
    Ok(Some(folder))
}
