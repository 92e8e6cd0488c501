//! Bringing a deployment up, sending the load while watching the engines, and turning what came back into figures.

use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use brixbench_deploy::metrics::{Load, Sampler};
use brixbench_deploy::{Deployment, Proof, Ui};
use brixbench_model::{HeaderCounts, Invalid, LoadJob, LoadOptions, Metric, Metrics, Phase, Warning};
use brixbench_scenario::Workload;
use brixbench_stats::{Analysis, AnalyzeOptions, Import};
use brixbench_store::files;
use regex::Regex;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};
use url::Url;

use super::client::Client;
use super::cross_check;
use super::stop::Stop;

/// The kubelet reports a death a moment after the requests have failed from it.
const CAUSE_LAG: Duration = Duration::from_secs(4);

/// Whatever was measured, also by a load that did not end well.
#[derive(Default)]
pub struct Measured {
    /// Why the whole load was not sent and analysed.
    pub error: Option<Error>,
    pub figures: Figures,
    /// `None` where the load never began. So is the next.
    pub sampler: Option<Sampler>,
    pub seed: Option<u64>,
    /// The patterns that no log matched before the load. The kubelet rotates a long log's first lines away.
    pub unproven: Vec<Regex>,
}

#[derive(Default)]
pub struct Figures {
    pub metrics: Metrics,
    pub invalid: Vec<Invalid>,
    /// `None` where the client does not record headers.
    pub headers: Option<HeaderCounts>,
    /// What counted the prompts, where the client says.
    pub tokenizer: Option<String>,
    /// `None` where there are no records.
    analysis: Option<Analysis>,
}

impl Figures {
    /// Writes the result file again, with figures that were not known before the deployment was inspected.
    pub fn store_with(&mut self, more: Metrics, folder: &Path) -> Result<()> {
        let path = folder.join(files::BENCH_RESULTS);
        if more.is_empty() {
            return Ok(());
        }
        self.metrics.extend(more.0);
        let Some(mut analysis) = self.analysis.take() else { return files::write_json(&path, &self.metrics) };
        analysis.metrics = self.metrics.clone();
        analysis.replace_results(&path)
    }
}

/// A deployment that serves, and the watch on it.
struct Ready<'a> {
    url: &'a str,
    sampler: Sampler,
    unproven: Vec<Regex>,
    /// Ends with the cause when an engine stops.
    disturbance: Pin<Box<dyn Future<Output = Error> + 'a>>,
}

pub struct Measurement<'a> {
    pub deployment: &'a Deployment,
    /// The deployment has served an earlier case.
    pub is_reused: bool,
    pub workload: &'a Workload,
    pub proof: Proof,
    pub log_patterns: &'a [Regex],
    pub metrics_urls: &'a [Url],
    pub folder: &'a Path,
    pub stop: &'a Stop,
    pub ui: &'a Ui,
}

impl<'a> Measurement<'a> {
    pub async fn run(&self, client: &mut Client<'_>, mut job: LoadJob) -> Measured {
        let Self { deployment, stop, ui, .. } = self;
        let mut ready = match stop.unless_stopped(self.get_ready(client, &job)).await {
            Ok(ready) => ready,
            Err(error) => return Measured { error: Some(error), ..Measured::default() },
        };
        let by_vllm = matches!(client, Client::Vllm(_));
        job.options.base_url = Some(ready.url.into());
        if by_vllm && (self.is_reused || deployment.was_running()) {
            // vLLM's client has no salt, and its seed alone decides its prompts.
            job.options.seed = job.salt >> 34;
            ui.note(&format!("the engines have served before, so the client's seed is {}", job.options.seed));
        }
        let (sent, disturbed) = self.send(client, &job, &mut ready).await;
        let mut interruption = stop.error().or(disturbed);

        ui.phase(Phase::Analyze);
        let Ready { mut sampler, unproven, disturbance, .. } = ready;
        if interruption.is_none() {
            sampler.finish().await;
            // Pods that are starting or gone have no page.
            for warning in sampler.warnings().into_iter().filter(|_| !deployment.is_elastic()) {
                ui.warn(Warning::Deployment(warning));
            }
        }
        let mut figures = Figures::default();
        let analysed = self.analyze(&job, by_vllm, &sampler, interruption.is_none(), &mut figures);
        let went_badly = sent.is_err() || figures.metrics.number(Metric::Failed).is_some_and(|failed| failed > 0.0);
        if interruption.is_none() && went_badly {
            let lag = if deployment.site().is_some() { CAUSE_LAG } else { CAUSE_LAG / 20 };
            interruption = timeout(lag, disturbance).await.ok();
        }
        // Each of these explains those after it, so the first is the one to report.
        let error = match (interruption, sent, analysed) {
            (Some(error), _, _) | (_, Err(error), _) | (_, _, Err(error)) => Some(error),
            (None, Ok(()), Ok(())) => {
                self.cross_check(&mut figures, &sampler, &job);
                self.audit(&mut figures, went_badly).await.err()
            }
        };
        Measured { error, figures, sampler: Some(sampler), seed: Some(job.options.seed), unproven }
    }

    async fn get_ready(&self, client: &mut Client<'_>, job: &LoadJob) -> Result<Ready<'a>> {
        let deployment = self.deployment;
        if !self.is_reused {
            client.prepare().await?;
        }
        let serve = async {
            if !self.is_reused {
                deployment.start(job, self.proof).await?;
            }
            self.ui.phase(Phase::Client);
            Ok(())
        };
        tokio::try_join!(serve, client.start())?;
        Ok(Ready {
            url: deployment.url().context("the deployment has no address")?,
            sampler: Sampler::start(deployment.metrics_sources(job, self.metrics_urls).await?).await,
            disturbance: deployment.disturbance().await?,
            unproven: deployment.unmatched_in_logs(self.log_patterns).await?,
        })
    }

    /// Gives how the client ended, and the disturbance that halted it, if one did.
    async fn send(&self, client: &mut Client<'_>, job: &LoadJob, ready: &mut Ready<'_>) -> (Result<()>, Option<Error>) {
        let (halt, mut disturbed) = (self.stop.child_token(), None);
        let shortest_s = if self.deployment.site().is_some() { 1.0 } else { 0.05 };
        let period = Duration::from_secs_f64((job.options.slice_duration / 2.0).clamp(shortest_s, 1.0));
        let watch = async {
            disturbed = Some((&mut ready.disturbance).await);
            halt.cancel();
        };
        let sampler = Mutex::new(&mut ready.sampler);
        let once_warm = async { sampler.lock().await.begin_counting().await };
        let sample = async {
            loop {
                sleep(period).await;
                sampler.lock().await.sample().await;
                if self.deployment.is_elastic()
                    && let Ok(present) = self.deployment.metrics_sources(job, self.metrics_urls).await
                {
                    sampler.lock().await.admit(present).await;
                }
            }
        };
        let sent = tokio::select! {
            sent = client.run(job, self.folder, &halt, self.ui, once_warm) => sent,
            ((), never) = async { tokio::join!(watch, sample) } => never,
        };
        (sent, disturbed)
    }

    /// Fills in `figures` before it writes them, so that a full disk does not lose them.
    fn analyze(
        &self,
        job: &LoadJob,
        by_vllm: bool,
        sampler: &Sampler,
        is_whole: bool,
        figures: &mut Figures,
    ) -> Result<()> {
        let add_engines_account = |metrics: &mut Metrics| {
            let requests = metrics.number(Metric::Completed).unwrap_or(0.0);
            // What a pod counted before it was found, or before it left, is not known.
            if is_whole && requests > 0.0 && !self.deployment.is_elastic() {
                // vLLM's client gives no sign that its warm-up is over, so the counters hold that too.
                let warmups = if by_vllm { job.options.num_warmups as f64 } else { 0.0 };
                let is_alone = self.deployment.remains().is_some() && !self.deployment.is_guest();
                metrics.extend(sampler.figures(Load { requests: requests + warmups, is_alone }).0);
            }
        };
        let (records, vllm_results) = (self.folder.join(files::RECORDS), self.folder.join(files::VLLM_RESULTS));
        let lengths = self.known_load(job).and_then(LoadOptions::forced_output_lens);
        if by_vllm
            && let Import::SummaryOnly { mut metrics, invalid, reason } =
                brixbench_stats::import_vllm(&vllm_results, &job.options, lengths, &records)?
        {
            self.ui.warn(Warning::NoTimeslices { reason });
            add_engines_account(&mut metrics);
            *figures = Figures { metrics, invalid, ..Figures::default() };
            return files::write_json(&self.folder.join(files::BENCH_RESULTS), &figures.metrics);
        }
        let mut analysis = brixbench_stats::analyze(&records, &AnalyzeOptions::default())?;
        add_engines_account(&mut analysis.metrics);
        let replicas = self.deployment.replicas(analysis.time_zero, job.simulation.is_some());
        let gpu_seconds = replicas
            .as_ref()
            .zip(analysis.metrics.number(Metric::Duration))
            .map(|(replicas, seconds)| replicas.gpu_seconds(seconds));
        if let Some(seconds) = gpu_seconds.filter(|seconds| *seconds > 0.0) {
            analysis.metrics.set(Metric::GpuSeconds, seconds);
        }
        for warning in &analysis.findings.warnings {
            self.ui.warn(warning.clone());
        }
        let headers = (!by_vllm).then(|| analysis.header_counts.clone());
        *figures = Figures {
            metrics: analysis.metrics.clone(),
            invalid: analysis.findings.invalid.clone(),
            headers,
            tokenizer: analysis.header.tokenizer.clone(),
            analysis: None,
        };
        let analysis = figures.analysis.insert(analysis);
        analysis.write(self.folder)?;
        replicas.iter().try_for_each(|replicas| files::write_json(&self.folder.join(files::REPLICAS), replicas))?;
        let series = sampler.series(analysis.time_zero, job.simulation.is_some());
        if series.engines.is_empty() {
            return Ok(());
        }
        files::write_json(&self.folder.join(files::ENGINE_METRICS), &series)
    }

    /// `None` where vLLM's client was given something whose effect we do not know.
    fn known_load<'j>(&self, job: &'j LoadJob) -> Option<&'j LoadOptions> {
        self.workload.not_native.is_none().then_some(&job.options)
    }

    fn cross_check(&self, figures: &mut Figures, sampler: &Sampler, job: &LoadJob) {
        // What a pod counted before it was found, or before it left, is not known.
        if self.deployment.is_elastic() {
            return;
        }
        let is_ours =
            self.deployment.remains().is_some() && !self.deployment.is_guest() && self.metrics_urls.is_empty();
        let found = cross_check::against_engines(sampler, &figures.metrics, self.known_load(job), is_ours);
        figures.invalid.extend(found.invalid);
        found.warnings.into_iter().for_each(|warning| self.ui.warn(warning));
    }

    /// Asks the provider who answered, and what the failures mean.
    async fn audit(&self, figures: &mut Figures, went_badly: bool) -> Result<()> {
        let failures = Some(self.folder.join(files::RECORDS)).filter(|records| went_badly && records.exists());
        let audit = self.deployment.audit(figures.headers.as_ref(), failures.as_deref());
        figures.invalid.extend(self.stop.unless_stopped(audit).await?);
        Ok(())
    }
}
