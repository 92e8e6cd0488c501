//! Bringing a deployment up, sending the load while watching the engines, and turning what came back into figures.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use brixbench_deploy::metrics::Sampler;
use brixbench_deploy::{Deployment, HeaderCounts, Ui};
use brixbench_model::files;
use brixbench_model::job::LoadJob;
use brixbench_model::run::Metrics;
use brixbench_stats::{AnalyzeOptions, Import};
use tokio::time::{sleep, timeout};
use url::Url;

use super::client::Client;
use super::stop::Stop;

/// The kubelet reports a death a moment after the requests have failed from it.
const CAUSE_LAG: Duration = Duration::from_secs(4);

/// Whatever was measured, also by a load that did not end well.
#[derive(Default)]
pub struct Measured {
    pub metrics: Metrics,
    /// Why the figures cannot be trusted.
    pub invalid: Vec<String>,
    /// `None` where the client does not record headers.
    pub headers: Option<HeaderCounts>,
    pub sampler: Option<Sampler>,
    /// From before the load, since the kubelet rotates a long log's first lines away.
    pub early_logs: Vec<String>,
}

pub struct Measurement<'a> {
    pub deployment: &'a Deployment,
    /// The deployment has served an earlier case.
    pub is_reused: bool,
    pub proves_by_log: bool,
    pub metrics_urls: &'a [Url],
    pub folder: &'a Path,
    pub stop: &'a Stop,
    pub ui: Ui,
}

impl Measurement<'_> {
    pub async fn run(&self, client: &mut Client<'_>, job: &mut LoadJob, measured: &mut Measured) -> Result<()> {
        let Self { deployment, folder, stop, ui, .. } = self;
        let get_ready = async {
            let serve = async {
                if !self.is_reused {
                    deployment.start(job).await?;
                }
                ui.phase("client");
                Ok(())
            };
            tokio::try_join!(serve, client.start())?;
            let sources = deployment.metrics_sources(job, self.metrics_urls).await?;
            Ok((Sampler::start(sources).await, deployment.disturbance().await?))
        };
        let (sampler, mut disturbance) = stop.unless_stopped(get_ready).await?;
        if self.proves_by_log {
            measured.early_logs = stop.unless_stopped(deployment.engine_logs()).await?;
        }
        let sampler = measured.sampler.insert(sampler);
        job.options.base_url = Some(deployment.url().context("the deployment has no address")?.into());
        if matches!(client, Client::Vllm(_)) && (self.is_reused || deployment.was_running()) {
            // vLLM's client has no salt, and its seed alone decides its prompts.
            job.options.seed = job.salt >> 34;
            ui.note(&format!("the engines have served before, so the client's seed is {}", job.options.seed));
        }

        let (halt, mut cause) = (stop.child_token(), None);
        let period = Duration::from_secs_f64((job.options.slice_duration / 2.0).clamp(0.05, 1.0));
        let period = if deployment.site().is_some() { period.max(Duration::from_secs(1)) } else { period };
        let watch = async {
            cause = Some((&mut disturbance).await);
            halt.cancel();
        };
        let sample = async {
            loop {
                sleep(period).await;
                sampler.sample().await;
            }
        };
        let sent = tokio::select! {
            sent = client.run(job, folder, &halt, ui) => sent,
            ((), never) = async { tokio::join!(watch, sample) } => never,
        };
        let stopped = stop.error();

        ui.phase("analyze");
        if cause.is_none() && stopped.is_none() {
            sampler.finish().await;
            sampler.warnings().iter().for_each(|warning| ui.warn(warning));
        }
        let analysed = self.analyze(job, matches!(client, Client::Vllm(_)), measured);
        let went_badly = sent.is_err() || measured.metrics.get("failed").is_some_and(|failed| failed != 0);
        if cause.is_none() && stopped.is_none() && went_badly {
            let lag = if deployment.site().is_some() { CAUSE_LAG } else { CAUSE_LAG / 20 };
            cause = timeout(lag, disturbance).await.ok();
        }
        stopped.or(cause).map_or(sent, Err).and(analysed)?;
        let failures = Some(folder.join(files::RECORDS)).filter(|records| went_badly && records.exists());
        let audit = deployment.audit(measured.headers.as_ref(), failures.as_deref());
        measured.invalid.extend(stop.unless_stopped(audit).await?);
        Ok(())
    }

    fn analyze(&self, job: &LoadJob, by_vllm: bool, measured: &mut Measured) -> Result<()> {
        let (records, vllm_results) = (self.folder.join(files::RECORDS), self.folder.join(files::VLLM_RESULTS));
        if by_vllm
            && let Import::SummaryOnly { metrics, invalid, reason } =
                brixbench_stats::import_vllm(&vllm_results, &job.options, &records)?
        {
            self.ui.warn(&format!("there are no timeslices: {reason}"));
            (measured.metrics, measured.invalid) = (metrics, invalid);
            return files::write_json(&self.folder.join(files::BENCH_RESULTS), &measured.metrics);
        }
        let analysis = brixbench_stats::analyze(&records, &AnalyzeOptions::default())?;
        analysis.warnings.iter().for_each(|warning| self.ui.warn(warning));
        (measured.metrics, measured.invalid) = (analysis.metrics.clone(), analysis.invalid.clone());
        measured.headers = Some(analysis.header_counts.clone()).filter(|_| !by_vllm);
        analysis.write(self.folder)?;
        let series =
            measured.sampler.as_ref().map(|sampler| sampler.series(analysis.time_zero, job.simulation.is_some()));
        let series = series.filter(|series| !series.engines.is_empty());
        series.map_or(Ok(()), |series| files::write_json(&self.folder.join(files::ENGINE_METRICS), &series))
    }
}
