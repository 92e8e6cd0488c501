//! A case's serving path, wherever it runs, from start to teardown.

use std::cmp::Ordering::Equal;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use brixbench_model::{
    HeaderCounts, Invalid, LoadJob, Phase, Replicas, SIMULATED_GPU_PAGE, ServerRole, Startup, Tenancy, TimeAxis,
    Warning,
};
use brixbench_scenario::Stack;
use brixbench_scenario::process::Processes;
use brixbench_scenario::settings::Settings;
use brixbench_store::{files, logs};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all, try_join_all};
use regex::Regex;
use reqwest::Url;

use crate::cluster::{Cluster, Crashes, Pod, asks_for_gpus, pod};
use crate::hardware::{Cpu, GpuExporter, Monitor, Source};
use crate::http::Connection;
use crate::local::{self, Servers};
use crate::metrics::Exporter;
use crate::site::{Observed, Owner, Site};
use crate::{Proof, Ui, probe, providers};

pub struct Deployment {
    place: Place,
    url: OnceLock<String>,
    /// It is set where the harness cannot reach the server to see that it is ready.
    is_unchecked: OnceLock<()>,
    startup: OnceLock<Startup>,
    /// Events will change its replicas, so it serves one load and is never kept for a later run.
    is_drill: bool,
    settings: Arc<Settings>,
    ui: Ui,
}

enum Place {
    Cluster(Box<Site>),
    Local(Box<Servers>),
    Endpoint(String),
}

impl Deployment {
    pub fn on_cluster(cluster: &Cluster, stack: &Stack) -> Self {
        Self::new(Place::Cluster(Box::new(Site::new(cluster, stack))), &cluster.settings, &cluster.ui)
    }

    pub fn local(processes: Processes, settings: &Arc<Settings>, ui: &Ui) -> Self {
        Self::new(Place::Local(Servers::new(processes).into()), settings, ui)
    }

    pub fn endpoint(url: &str, settings: &Arc<Settings>, ui: &Ui) -> Self {
        Self::new(Place::Endpoint(url.trim_end_matches('/').into()), settings, ui)
    }

    fn new(place: Place, settings: &Arc<Settings>, ui: &Ui) -> Self {
        Self {
            place,
            url: OnceLock::new(),
            is_unchecked: OnceLock::new(),
            startup: OnceLock::new(),
            is_drill: false,
            settings: settings.clone(),
            ui: ui.clone(),
        }
    }

    pub fn for_drill(self, is_drill: bool) -> Self {
        Self { is_drill, ..self }
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) fn ui(&self) -> &Ui {
        &self.ui
    }

    pub(crate) fn servers(&self) -> Option<&Servers> {
        if let Place::Local(servers) = &self.place { Some(servers) } else { None }
    }

    /// Says how long its engines took until a first completion, where it has started them and seen that.
    pub fn startup(&self) -> Option<Startup> {
        self.startup.get().copied()
    }

    /// It can outlive a case, and then reports to the next.
    pub fn report_to(&mut self, ui: &Ui) {
        self.ui = ui.clone();
        if let Place::Cluster(site) = &mut self.place {
            site.cluster.ui = ui.clone();
            site.editor.report_to(ui);
        }
    }

    pub fn site(&self) -> Option<&Site> {
        if let Place::Cluster(site) = &self.place { Some(site) } else { None }
    }

    /// Where the load goes, once that is known.
    pub fn url(&self) -> Option<&str> {
        self.url.get().map(String::as_str)
    }

    /// Says how long the client has to wait for a first completion, where the harness could not ask for one.
    pub fn wait_left_to_the_client(&self) -> Option<Duration> {
        self.is_unchecked.get().map(|()| self.settings.ready_timeout)
    }

    /// Whether its engines ran before it started, and so may have prompts in their caches.
    pub fn was_running(&self) -> bool {
        match &self.place {
            Place::Cluster(site) => site.was_running.get() == Some(&true),
            Place::Local(servers) => servers.are_adopted(),
            Place::Endpoint(_) => false,
        }
    }

    /// Whether it only brings a client to engines that are someone else's.
    pub fn is_guest(&self) -> bool {
        self.site().is_some_and(|site| site.owner == Owner::Others)
    }

    pub fn tenancy(&self) -> Tenancy {
        match &self.place {
            _ if self.is_drill => Tenancy::Elastic,
            Place::Cluster(site) if site.stack.is_elastic => Tenancy::Elastic,
            Place::Cluster(site) if site.owner == Owner::Others => Tenancy::Shared,
            Place::Cluster(_) | Place::Local(_) => Tenancy::Exclusive,
            Place::Endpoint(_) => Tenancy::Shared,
        }
    }

    /// Equal for runs on the very same engines.
    pub fn engines_id(&self) -> Option<String> {
        match &self.place {
            Place::Cluster(site) => site.engines_id(),
            Place::Local(servers) => servers.id(),
            Place::Endpoint(_) => None,
        }
    }

    /// Makes it the deployment of a case with the same engines. Says whether it serves that case as it is; if not,
    /// [`Self::start`] changes its gateway.
    pub fn hand_over(self, stack: Option<&Stack>) -> (Self, bool) {
        match (self.place, stack) {
            (Place::Cluster(site), Some(stack)) if site.stack.gateway_key() != stack.gateway_key() => {
                (Self::new(Place::Cluster(Box::new(site.hand_over(stack))), &self.settings, &self.ui), false)
            }
            (place, _) => (Self { place, ..self }, true),
        }
    }

    /// How the engines came and went during the newest load, if the case is elastic or a drill.
    pub fn replicas(&self, axis: TimeAxis) -> Option<Replicas> {
        self.site().filter(|_| self.tenancy() == Tenancy::Elastic).map(|site| site.lives.lock().replicas(axis))
    }

    /// Resets, deploys, and waits until requests like the job's are served. It may be cancelled at any point.
    pub async fn start(&self, job: &LoadJob, proof: Proof) -> Result<()> {
        let limit = self.settings.ready_timeout;
        match &self.place {
            Place::Cluster(site) => {
                let route = providers::deploy(site).await?;
                let _ = self.url.set(route.url);
                let Some(mut tunnel) = route.tunnel else {
                    // Someone else's engines are not starting.
                    let _ = (site.owner == Owner::Case).then(|| self.is_unchecked.set(()));
                    return Ok(());
                };
                let probe = probe::until_served(&mut tunnel, job, proof, limit, &self.ui);
                site.cluster.watching(&site.serving_pods(), Crashes::Fail, probe).await?;
                let has_started =
                    site.owner == Owner::Case && !self.was_running() && matches!(proof, Proof::Completion);
                if let Some(seconds) =
                    site.applied_at.get().filter(|_| has_started).map(|at| at.elapsed().as_secs_f64())
                {
                    let pods = site.cluster.pods(&site.engine_pods()).await?;
                    let slowest =
                        pods.iter().max_by(|a, b| pod::startup_s(a).partial_cmp(&pod::startup_s(b)).unwrap_or(Equal));
                    self.startup
                        .get_or_init(|| slowest.and_then(pod::startup).unwrap_or_default().completed_after(seconds));
                }
                Ok(())
            }
            Place::Local(servers) => {
                let may_keep = self.settings.keep && !self.is_drill;
                if may_keep {
                    servers.adopt(&self.settings);
                }
                if self.settings.reset {
                    self.ui.phase(Phase::Reset);
                    local::stop_leftovers(&self.settings, &self.ui).await?;
                }
                self.ui.phase(Phase::Deploy);
                if servers.are_adopted() {
                    self.ui.note("the engines are unchanged, and stay as they are");
                } else {
                    if job.simulation.is_none() {
                        servers.note_gpus().await;
                    }
                    servers.start(&self.settings)?;
                }
                let began = Instant::now();
                self.ui.phase(Phase::Ready);
                let ready = async {
                    let url = servers.url().context("no process gets the load")?;
                    servers.await_workers(limit, &self.ui).await?;
                    let served = self.probe(&url, job, limit).await;
                    served.map_err(|error| anyhow!("{error:#}{}", servers.last_lines()))?;
                    if !servers.are_adopted() {
                        self.startup.get_or_init(|| Startup::default().completed_after(began.elapsed().as_secs_f64()));
                    }
                    if may_keep { servers.declare(&self.settings) } else { Ok(()) }
                };
                tokio::select! {
                    ready = ready => ready,
                    death = servers.death() => Err(death),
                }
            }
            Place::Endpoint(url) => {
                self.ui.phase(Phase::Ready);
                // It is not ours to start, so it gets only the time that the workload gives a server.
                let limit = limit.min(Duration::from_secs(job.options.ready_check_timeout_sec));
                self.probe(url, job, limit).await.with_context(|| brixbench_store::redact::text(url))
            }
        }
    }

    async fn probe(&self, url: &str, job: &LoadJob, limit: Duration) -> Result<()> {
        let _ = self.url.set(url.into());
        let mut connection = Connection::direct(url, job.options.insecure)?;
        probe::until_served(&mut connection, job, Proof::Completion, limit, &self.ui).await
    }

    /// Checks and notes what is running now, and gives a future that ends with the cause when any of that stops.
    pub async fn disturbance(&self) -> Result<LocalBoxFuture<'_, anyhow::Error>> {
        Ok(match &self.place {
            Place::Cluster(site) => {
                providers::of(&site.stack).verify(site).await?;
                let rosters = site.rosters().await?;
                try_join_all(rosters.iter().map(|roster| site.cluster.call_roll(roster))).await?;
                *site.lives.lock() = Default::default();
                let watch = async move {
                    tokio::select! {
                        // A drill watches the pods itself, since it knows which changes are meant.
                        cause = site.cluster.disturbance(&rosters), if !self.is_drill => cause,
                        cause = site.follow_engines(), if self.tenancy() == Tenancy::Elastic => cause,
                    }
                };
                watch.boxed_local()
            }
            Place::Local(servers) => servers.death().boxed_local(),
            Place::Endpoint(_) => std::future::pending().boxed_local(),
        })
    }

    /// After a load: why its results are not this deployment's. `failures` are its records, where some failed.
    pub async fn audit(&self, headers: Option<&HeaderCounts>, failures: Option<&Path>) -> Result<Vec<Invalid>> {
        match self.site() {
            Some(site) => providers::of(&site.stack).audit(site, headers, failures).await,
            None => Ok(Vec::new()),
        }
    }

    /// Whether it is still what it was at its first load, and so can take another.
    pub async fn is_intact(&self) -> bool {
        match &self.place {
            Place::Cluster(site) => {
                let Ok(rosters) = site.rosters().await else { return false };
                !join_all(rosters.iter().map(|roster| site.cluster.is_unchanged(roster))).await.contains(&false)
            }
            Place::Local(servers) => servers.are_running(),
            Place::Endpoint(_) => true,
        }
    }

    /// The patterns that no log of an engine's pod matches so far.
    pub async fn unmatched_in_logs(&self, patterns: &[Regex]) -> Result<Vec<Regex>> {
        let mut patterns = patterns.to_vec();
        let Some(site) = self.site().filter(|_| !patterns.is_empty()) else { return Ok(patterns) };
        for pod in site.cluster.pods(&site.engine_pods()).await? {
            logs::strike_matching(site.cluster.whole_log(&pod).await?, &mut patterns)?;
        }
        Ok(patterns)
    }

    /// The `listed` pages, or else those of the pods, processes or endpoint.
    pub async fn metrics_sources(&self, job: &LoadJob, listed: &[Url]) -> Result<Vec<Exporter>> {
        let (headers, insecure) = (probe::headers(job)?, job.options.insecure);
        if !listed.is_empty() {
            let served = self.url().and_then(|url| Url::parse(url).ok());
            let origin = served.as_ref().map(|served| (served.scheme(), served.host()));
            let exporter = |url: &Url| {
                let exporter = Exporter::of_url(url, insecure)?;
                // The load's key goes to no other host than the load.
                Ok(if origin == Some((url.scheme(), url.host())) { exporter.with_headers(&headers) } else { exporter })
            };
            return listed.iter().map(exporter).collect();
        }
        let found = match &self.place {
            Place::Cluster(site) => {
                let pods = site.cluster.pods(&site.engine_pods()).await?;
                let running = pods.iter().filter(|pod| pod::phase(pod) == "Running");
                running.map(|pod| Exporter::of_pod(&site.cluster, pod)).collect()
            }
            Place::Local(servers) => servers.metrics_sources()?,
            Place::Endpoint(url) => vec![Exporter::of_server("", ServerRole::Engine, url, insecure)?],
        };
        Ok(found.into_iter().map(|exporter| exporter.with_headers(&headers)).collect())
    }

    /// Starts reading the engines' hardware. The `listed` pages take the place of the GPU sources that are found.
    pub async fn monitor(&self, job: &LoadJob, listed: &[Url], is_simulated: bool) -> Result<Monitor> {
        let page = |url: &str, path, pods: &[Pod]| {
            anyhow::Ok(Source::Exporter(GpuExporter::new(Connection::direct(url, job.options.insecure)?, path, pods)))
        };
        if let Some(url) = self.url().filter(|_| is_simulated) {
            return Ok(Monitor::start(vec![page(url, SIMULATED_GPU_PAGE, &[])?], Vec::new(), true).await.0);
        }
        let (mut pods, mut cpus) = (Vec::new(), Vec::new());
        match &self.place {
            Place::Cluster(site) => {
                pods = site.cluster.pods(&site.engine_pods()).await?;
                // Nothing is run in someone else's pods.
                let own = pods.iter().filter(|pod| site.owner == Owner::Case && asks_for_gpus(pod));
                cpus.extend(own.map(|pod| Cpu::OfPod((site.cluster.clone(), pod.clone()).into())));
            }
            Place::Local(_) => cpus.push(Cpu::Local),
            Place::Endpoint(_) => {}
        }
        let sources = match &self.place {
            _ if !listed.is_empty() => {
                let path = |url: &Url| if url.path() == "/" && url.query().is_none() { "metrics" } else { "" };
                listed.iter().map(|url| page(url.as_str(), path(url), &pods)).collect::<Result<_>>()?
            }
            Place::Cluster(site) => {
                GpuExporter::on_nodes_of(&pods, &site.cluster).await.into_iter().map(Source::Exporter).collect()
            }
            Place::Local(_) if job.simulation.is_some() => Vec::new(),
            Place::Local(servers) => Vec::from_iter(servers.gpu_source().await.unwrap_or_else(|error| {
                if Path::new("/dev/nvidiactl").exists() {
                    self.ui.note(&format!("the GPUs are not read: {error:#}"));
                }
                None
            })),
            Place::Endpoint(_) => Vec::new(),
        };
        let (monitor, errors) = Monitor::start(sources, cpus, false).await;
        match errors.first() {
            Some(error) if listed.is_empty() => self.ui.note(&format!("a GPU exporter is not read: {error:#}")),
            // The other pages alone would give too little energy.
            Some(error) => {
                self.ui.warn(Warning::Deployment(format!("a page of `engine.gpuMetrics` cannot be read: {error:#}")));
                return Ok(monitor.without_gpus());
            }
            None => {}
        }
        Ok(monitor)
    }

    /// Stores logs and resources in the case's folder. What cannot be had is a warning.
    pub async fn collect(&self, folder: &Path) -> Observed {
        let (observed, stored) = match &self.place {
            Place::Cluster(site) => site.collect(folder).await,
            Place::Local(servers) => (Observed::default(), servers.save_logs(&folder.join(files::ENGINE_LOGS))),
            Place::Endpoint(_) => (Observed::default(), Ok(())),
        };
        if let Err(error) = stored {
            self.ui.warn(Warning::Deployment(format!("some evidence is missing: {error:#}")));
        }
        observed
    }

    /// Removes it and checks that it is gone.
    pub async fn teardown(self) -> Result<()> {
        match &self.place {
            Place::Cluster(site) => site.editor.undo().await,
            Place::Local(servers) => servers.stop(self.settings.teardown_timeout).await,
            Place::Endpoint(_) => Ok(()),
        }
    }

    /// What is there to remove, for people.
    pub fn remains(&self) -> Option<String> {
        match &self.place {
            Place::Cluster(site) if site.owner == Owner::Others => {
                Some(format!("the client in namespace {}", site.stack.namespace))
            }
            Place::Cluster(site) => {
                let url = self.url().map(|url| format!(", serving at {url}")).unwrap_or_default();
                Some(format!("the deployment in namespace {}{url}", site.stack.namespace))
            }
            Place::Local(servers) => Some(servers.describe()),
            Place::Endpoint(_) => None,
        }
    }
}
