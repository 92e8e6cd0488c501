//! Bringing a deployment up, and sending the load while gathering evidence on the engines.

use std::path::Path;
use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use brixbench_deploy::metrics::Sampler;
use brixbench_deploy::{Deployment, Drill, Proof, Ui};
use brixbench_model::{
    Class, EngineMetrics, Evidence, Load, LoadJob, LoadOptions, Metric, Phase, Readings, Tenancy, TimeAxis, Unmeasured,
    Warning,
};
use brixbench_scenario::{Case, MetricsPeriod, Workload};
use brixbench_stats::AnalyzeOptions;
use brixbench_stats::assess::ClientResults;
use brixbench_store::files;
use futures::future::OptionFuture;
use regex::Regex;
use tokio::sync::{Mutex, Notify};
use tokio::time::{sleep, timeout};
use url::Url;

use super::client::Client;
use super::errors::stored_text;
use crate::stop::Stop;

/// The kubelet reports a death a moment after the requests have failed from it.
const CAUSE_LAG: Duration = Duration::from_secs(4);

/// SGLang refreshes the gauges of an idle engine only every 30 s.
const IDLE_PATIENCE: Duration = Duration::from_secs(35);

/// What one unmeasured request from a file may generate.
const LONGEST_WRITTEN_REPLY: u32 = 2048;

/// All that was gathered during a load, also by one that did not end well.
pub struct Measured {
    /// Without results, the evidence has an interruption that says why.
    pub results: Option<ClientResults>,
    pub evidence: Evidence,
    pub samples: Option<EngineMetrics>,
    /// The patterns that no log matched before the load. The kubelet rotates a long log's first lines away.
    pub unmatched: Vec<Regex>,
    pub seed: u64,
}

/// A deployment that serves, and the watch on it.
struct Ready<'a> {
    url: &'a str,
    sampler: Sampler,
    unmatched: Vec<Regex>,
    /// Ends with the cause when an engine stops.
    disturbance: Pin<Box<dyn Future<Output = Error> + 'a>>,
    drill: Option<Drill<'a>>,
}

pub struct Measurement<'a> {
    pub deployment: &'a Deployment,
    /// The deployment has served an earlier case.
    pub is_reused: bool,
    /// The job's seed is one that these engines have not had in this run.
    pub has_new_seed: bool,
    pub case: &'a Case,
    /// The real time for each second of the events' schedule.
    pub event_time_scale: f64,
    pub workload: &'a Workload,
    pub proof: Proof,
    pub metrics_urls: &'a [Url],
    /// The simulator takes the place of the case's engines.
    pub is_simulated: bool,
    pub folder: &'a Path,
    pub stop: &'a Stop,
    pub ui: &'a Ui,
}

impl<'a> Measurement<'a> {
    /// An error means that the load never began.
    pub async fn run(&self, client: &mut Client<'_>, mut job: LoadJob) -> Result<Measured> {
        let Self { deployment, stop, ui, .. } = self;
        let mut ready = stop.unless_stopped(self.get_ready(client, &job)).await?;
        let by_vllm = matches!(client, Client::Vllm(_));
        job.options.base_url = Some(ready.url.into());
        if let Some(seconds) = deployment.wait_left_to_the_client().filter(|_| !self.is_reused) {
            job.options.ready_check_timeout_sec = job.options.ready_check_timeout_sec.max(seconds.as_secs());
        }
        if by_vllm && ((self.is_reused && !self.has_new_seed) || deployment.was_running()) {
            // vLLM's client has no salt, and its seed alone decides its prompts.
            job.options.seed = job.salt >> 34;
            ui.note(&format!("the engines have served before, so the client's seed is {}", job.options.seed));
        }
        let mut monitor =
            stop.unless_stopped(deployment.monitor(&job, &self.case.gpu_metrics_urls, self.is_simulated)).await?;
        let (sent, disturbed) = monitor.during(self.send(client, &job, &mut ready)).await;
        let mut interruption = stop.error().or(disturbed);

        ui.phase(Phase::Analyze);
        let Ready { mut sampler, unmatched, disturbance, drill, .. } = ready;
        if let Some(Err(error)) = OptionFuture::from(drill.as_ref().map(Drill::finish)).await {
            ui.warn(Warning::Deployment(format!("the objects of an event stay until the teardown: {error:#}")));
        }
        let fetch_share = sampler.fetch_share().filter(|_| job.simulation.is_none());
        if interruption.is_none() {
            sampler.finish().await;
        }
        let (results, unreadable) = match self.read_results(&job, by_vllm) {
            Ok(results) => (Some(results), None),
            Err(error) => (None, Some(error)),
        };
        if interruption.is_none() && results.as_ref().and_then(|it| it.metrics().number(Metric::Cancelled)) > Some(0.0)
        {
            let patience = if job.simulation.is_some() { IDLE_PATIENCE / 10 } else { IDLE_PATIENCE };
            stop.child_token().run_until_cancelled(sampler.until_idle(patience)).await;
        }
        let has_failures = results.as_ref().and_then(|it| it.metrics().number(Metric::Failed)).is_some_and(|n| n > 0.0);
        if interruption.is_none() && (sent.is_err() || (has_failures && drill.is_none())) {
            let lag = if deployment.site().is_some() { CAUSE_LAG } else { CAUSE_LAG / 20 };
            interruption = timeout(lag, disturbance).await.ok();
        }

        let engines_changed = interruption.is_some() && stop.reason().is_none();
        // Each of these errors explains those after it, so the first is the one to report.
        let audit = match interruption.or(sent.err()).or(unreadable) {
            Some(error) => Err(error),
            None => {
                let failures =
                    Some(self.folder.join(files::RECORDS)).filter(|records| has_failures && records.exists());
                let headers = results.as_ref().and_then(ClientResults::headers);
                stop.unless_stopped(deployment.audit(headers, failures.as_deref())).await
            }
        };
        let axis = results.as_ref().and_then(ClientResults::analysis).map(|analysis| analysis.time_axis);
        let axis = axis.map(|axis| TimeAxis { zero: axis.zero - client.clock_ahead(), ..axis });
        let drilled = drill.as_ref().zip(axis);
        let evidence = Evidence {
            interruption: audit.as_ref().err().map(stored_text),
            engines_changed,
            audit: audit.unwrap_or_default(),
            engines: Some(Readings { fetch_share, ..self.readings(&sampler, &job.options, by_vllm) }),
            startup: deployment.startup(),
            events: drilled.map(|(drill, axis)| drill.records(axis)).unwrap_or_default(),
            replicas: drilled.and_then(|(drill, axis)| drill.replicas(axis)).or_else(|| deployment.replicas(axis?)),
            hardware: axis.and_then(|axis| monitor.telemetry(axis)),
            ..Evidence::default()
        };
        let samples = axis.map(|axis| sampler.series(axis)).filter(|samples| !samples.engines.is_empty());
        Ok(Measured { results, evidence, samples, unmatched, seed: job.options.seed })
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
        let Case { serving, events, .. } = self.case;
        let drill =
            (!events.is_empty()).then(|| Drill::prepare(deployment, serving, events, job, self.event_time_scale));
        Ok(Ready {
            drill: OptionFuture::from(drill).await.transpose()?,
            url: deployment.url().context("the deployment has no address")?,
            sampler: Sampler::start(deployment.metrics_sources(job, self.metrics_urls).await?).await,
            disturbance: deployment.disturbance().await?,
            unmatched: deployment.unmatched_in_logs(&self.case.expect.logs).await?,
        })
    }

    /// Gives how the client ended, and the disturbance that halted it, if one did.
    async fn send(&self, client: &mut Client<'_>, job: &LoadJob, ready: &mut Ready<'_>) -> (Result<()>, Option<Error>) {
        let (halt, mut disturbed) = (self.stop.child_token(), None);
        let shortest_s = if self.deployment.site().is_some() { 1.0 } else { 0.05 };
        let period = match self.case.metrics_period {
            MetricsPeriod::Every(period) => period,
            _ => Duration::from_secs_f64((job.options.slice_duration / 2.0).clamp(shortest_s, 1.0)),
        };
        let load_began = Notify::new();
        let drill = OptionFuture::from(ready.drill.as_ref().map(|drill| drill.run(load_began.notified())));
        let watch = async {
            disturbed = Some(tokio::select! {
            cause = &mut ready.disturbance => cause,
            Some(cause) = drill => cause,
            });
            halt.cancel();
        };
        let sampler = Mutex::new(&mut ready.sampler);
        let once_warm = async {
            sampler.lock().await.begin_counting().await;
            load_began.notify_one();
        };
        let sample = async {
            loop {
                sleep(period).await;
                let is_due = match self.case.metrics_period {
                    // The simulator's figures do not depend on the time that its page takes.
                    MetricsPeriod::Affordable => job.simulation.is_some() || sampler.lock().await.can_afford_a_sample(),
                    MetricsPeriod::Every(_) => true,
                    MetricsPeriod::Ends => false,
                };
                if is_due {
                    sampler.lock().await.sample().await;
                }
                if self.deployment.tenancy() == Tenancy::Elastic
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

    fn read_results(&self, job: &LoadJob, by_vllm: bool) -> Result<ClientResults> {
        if by_vllm {
            let (results, records) = (self.folder.join(files::VLLM_RESULTS), self.folder.join(files::RECORDS));
            let lengths = self.known(&job.options).and_then(|options| Class::of(options).forced_output_lens());
            brixbench_stats::import_vllm(&results, &job.options, lengths, &records)?;
        }
        ClientResults::read(self.folder, &AnalyzeOptions::default(), job.options.max_error_rate)
    }

    fn readings(&self, sampler: &Sampler, options: &LoadOptions, by_vllm: bool) -> Readings {
        let unmeasured = |options: &LoadOptions| {
            let Load { classes } = Load::of(options);
            let reply = |class: &Class| match class.options.dataset_path {
                Some(_) => LONGEST_WRITTEN_REPLY,
                None => class.typical_lengths().1,
            };
            Unmeasured {
                // Each class also has a ready check.
                requests: classes.iter().map(|class| class.options.num_warmups + 1).sum(),
                typical_output_tokens: classes.iter().map(reply).max().unwrap_or(0),
            }
        };
        Readings {
            servers: sampler.readings(),
            tenancy: self.deployment.tenancy(),
            are_listed: !self.metrics_urls.is_empty(),
            has_doubles: sampler.has_doubles,
            counted_warmups: if by_vllm { options.num_warmups } else { 0 },
            unmeasured: self.known(options).map(unmeasured),
            fetch_share: None,
        }
    }

    /// The load is unknown where vLLM's client was given something whose effect we do not know.
    fn known<'o>(&self, options: &'o LoadOptions) -> Option<&'o LoadOptions> {
        self.workload.not_native.is_none().then_some(options)
    }
}
