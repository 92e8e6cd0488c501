//! The three ways to send a load, behind one face.

use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use brixbench_deploy::client::NativePods;
use brixbench_deploy::client::vllm::VllmPod;
use brixbench_deploy::{Deployment, Ui};
use brixbench_load::Control;
use brixbench_model::{LoadJob, Note, Phase};
use brixbench_scenario::{ClientKind, Workload};
use brixbench_store::{files, redact};
use jiff::SignedDuration;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

pub enum Client<'a> {
    /// In this process, with its log so far.
    Local(String),
    Native(NativePods<'a>),
    Vllm(VllmPod<'a>),
}

impl<'a> Client<'a> {
    pub fn new(deployment: &'a Deployment, kind: ClientKind, workload: &'a Workload, run: &str) -> Self {
        match (deployment.site(), kind) {
            (None, _) => Self::Local(String::new()),
            (Some(site), ClientKind::Native) => Self::Native(NativePods::new(site, workload, run)),
            (Some(site), ClientKind::VllmBench) => Self::Vllm(VllmPod::new(site, workload, run)),
        }
    }

    /// What must be done before the engine takes its GPUs.
    pub async fn prepare(&self) -> Result<()> {
        match self {
            Self::Local(_) => Ok(()),
            Self::Native(pods) => pods.prepare().await,
            Self::Vllm(pod) => pod.prepare(),
        }
    }

    /// What can be done while the engine starts.
    pub async fn start(&mut self) -> Result<()> {
        if let Self::Native(pods) = self { pods.start().await } else { Ok(()) }
    }

    /// Leaves records, or vLLM's result file, in `folder`. Being stopped is no error. The native client awaits
    /// `once_warm` between its warm-up and the measured load.
    pub async fn run(
        &mut self,
        job: &LoadJob,
        folder: &Path,
        stop: &CancellationToken,
        ui: &Ui,
        once_warm: impl Future<Output = ()>,
    ) -> Result<()> {
        match self {
            Self::Local(log) => run_here(job, folder, stop, ui, log, once_warm).await,
            Self::Native(pods) => pods.run(job, folder, stop, once_warm).await,
            Self::Vllm(pod) => {
                let (url, result) = (job.options.server(), folder.join(files::VLLM_RESULTS));
                // Once the load is sent, its result is fetched even if the run is being stopped.
                let Some(ended) = stop.run_until_cancelled(pod.run(&url, job.options.seed)).await else {
                    return Ok(());
                };
                pod.fetch(&ended?, &result).await
            }
        }
    }

    /// Says how far the clock of the records is ahead of ours.
    pub fn clock_ahead(&self) -> SignedDuration {
        if let Self::Native(pods) = self { pods.clock_ahead } else { SignedDuration::ZERO }
    }

    /// Stores its log, and removes its pods.
    pub async fn finish(self, folder: &Path) -> Result<()> {
        match self {
            Self::Local(log) if log.is_empty() => Ok(()),
            Self::Local(log) => files::write(&folder.join(files::CLIENT_LOG), redact::scrub(&log)),
            Self::Native(pods) => pods.finish(folder).await,
            Self::Vllm(pod) => pod.finish(folder).await,
        }
    }
}

async fn run_here(
    job: &LoadJob,
    folder: &Path,
    stop: &CancellationToken,
    ui: &Ui,
    log: &mut String,
    once_warm: impl Future<Output = ()>,
) -> Result<()> {
    let (control, mut job, records) = (Control::default(), job.clone(), folder.join(files::RECORDS));
    // The harness has just had a completion by this same route.
    job.options.ready_check_timeout_sec = 0;
    let mut work = pin!(async {
        let (preparing, running) = (control.clone(), control.clone());
        let prepared = spawn_blocking(move || brixbench_load::prepare(&job, &preparing)).await??;
        pass_on_notes(&control, ui);
        once_warm.await;
        ui.phase(Phase::Load);
        spawn_blocking(move || prepared.run(None, &records, &running)).await?
    });
    let outcome = loop {
        tokio::select! {
            outcome = &mut work => break outcome,
            () = stop.cancelled(), if !control.is_stopped() => control.stop(),
            () = tokio::time::sleep(Duration::from_millis(200)) => ui.progress(&control.progress()),
        }
    };
    *log = "brixbench's native client, in the harness's process\n".into();
    log.extend(pass_on_notes(&control, ui).into_iter().map(|note| format!("{note}\n")));
    *log += &format!("{}\n", control.progress());
    if control.is_stopped() { Ok(()) } else { outcome }
}

fn pass_on_notes(control: &Control, ui: &Ui) -> Vec<Note> {
    let notes = control.take_notes();
    for note in &notes {
        ui.client_said(note);
    }
    notes
}
