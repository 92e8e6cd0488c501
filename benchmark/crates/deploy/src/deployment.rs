//! A case's serving path, wherever it runs, from start to teardown.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use brixbench_model::files;
use brixbench_model::job::LoadJob;
use brixbench_model::redact::Redactor;
use brixbench_model::run::PodFacts;
use brixbench_scenario::settings::Settings;
use brixbench_scenario::{Process, Stack};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::cluster::Cluster;
use crate::cluster::pod_watch::{Crashes, are_undisturbed};
use crate::http::Connection;
use crate::local::{self, Server};
use crate::metrics::Source;
use crate::probe::{self, Patience};
use crate::{Site, Ui};

pub struct Deployment {
    place: Place,
    url: OnceLock<String>,
    /// The serving pods as they were before the first load.
    first_pods: OnceLock<Vec<serde_json::Value>>,
    settings: Arc<Settings>,
    ui: Ui,
}

enum Place {
    Cluster(Box<Site>),
    Local { process: Process, server: OnceLock<Box<Server>> },
    Endpoint(String),
}

/// What really ran.
#[derive(Default)]
pub struct Observed {
    pub pods: Vec<PodFacts>,
    pub stack: BTreeMap<String, String>,
    pub resolved_commit: Option<String>,
}

impl Deployment {
    pub fn on_cluster(cluster: &Cluster, stack: &Stack) -> Self {
        Self::new(Place::Cluster(Box::new(Site::new(cluster, stack))), &cluster.settings, &cluster.ui)
    }

    pub fn local(process: Process, settings: &Arc<Settings>, ui: &Ui) -> Self {
        Self::new(Place::Local { process, server: OnceLock::new() }, settings, ui)
    }

    pub fn endpoint(url: &str, settings: &Arc<Settings>, ui: &Ui) -> Self {
        Self::new(Place::Endpoint(url.trim_end_matches('/').into()), settings, ui)
    }

    fn new(place: Place, settings: &Arc<Settings>, ui: &Ui) -> Self {
        Self { place, url: OnceLock::new(), first_pods: OnceLock::new(), settings: settings.clone(), ui: ui.clone() }
    }

    pub fn site(&self) -> Option<&Site> {
        if let Place::Cluster(site) = &self.place { Some(site) } else { None }
    }

    /// Where the load goes, once that is known.
    pub fn url(&self) -> Option<&str> {
        self.url.get().map(String::as_str)
    }

    /// Whether its engines ran before it started, and so may have prompts in their caches.
    pub fn was_running(&self) -> bool {
        self.site().is_some_and(Site::was_running)
    }

    /// Resets, deploys, and waits until requests like the job's are served. It may be cancelled at any point.
    pub async fn start(&self, job: &LoadJob) -> Result<()> {
        let limit = self.settings.ready_timeout;
        let at_most = |seconds: u64| limit.min(Duration::from_secs(seconds));
        match &self.place {
            Place::Cluster(site) => {
                let route = site.deploy().await?;
                let _ = self.url.set(route.url);
                let Some(mut tunnel) = route.tunnel else { return Ok(()) };
                let patience = Patience { in_a_row: 3, silence: limit, errors: at_most(180) };
                let probe = probe::completions(&mut tunnel, job, patience, &self.ui);
                site.cluster.watching(&site.serving_pods(), Crashes::Fail, probe).await
            }
            Place::Local { process, server } => {
                if self.settings.reset {
                    self.ui.phase("reset");
                    local::stop_leftovers(&self.settings, &self.ui).await?;
                }
                self.ui.phase("deploy");
                let started = Box::new(Server::start(process, &self.settings)?);
                let server = server.get_or_init(|| started);
                let patience = Patience { in_a_row: 1, silence: limit, errors: at_most(20) };
                tokio::select! {
                    ready = self.probe(&server.url, job, patience) => ready,
                    death = server.death() => Err(death),
                }
            }
            Place::Endpoint(url) => {
                let patience =
                    Patience { in_a_row: 1, silence: at_most(job.options.ready_check_timeout_sec), errors: at_most(5) };
                self.probe(url, job, patience).await.with_context(|| brixbench_model::redact::text(url))
            }
        }
    }

    async fn probe(&self, url: &str, job: &LoadJob, patience: Patience) -> Result<()> {
        self.ui.phase("ready");
        let _ = self.url.set(url.into());
        probe::completions(&mut Connection::direct(url, job.options.insecure)?, job, patience, &self.ui).await
    }

    /// Notes what is running now, and gives a future that ends with the cause when any of that stops.
    pub async fn disturbance(&self) -> Result<LocalBoxFuture<'_, anyhow::Error>> {
        Ok(match (self.site(), self.server()) {
            (Some(site), _) => {
                let selections = site.serving_pods();
                let before = site.cluster.pods(&selections).await?;
                self.first_pods.get_or_init(|| before.clone());
                async move { site.cluster.disturbance(&selections, &before).await }.boxed_local()
            }
            (None, Some(server)) => server.death().boxed_local(),
            (None, None) => std::future::pending().boxed_local(),
        })
    }

    /// Whether it is still what it was at its first load, and so can take another.
    pub async fn is_intact(&self) -> bool {
        match (self.site(), self.server()) {
            (Some(site), _) => {
                let now = site.cluster.pods(&site.serving_pods()).await;
                now.is_ok_and(|now| self.first_pods.get().is_some_and(|first| are_undisturbed(first, &now)))
            }
            (None, Some(server)) => server.is_running().await,
            (None, None) => true,
        }
    }

    /// Of the engines' pods, as they are now.
    pub async fn engine_logs(&self) -> Result<Vec<String>> {
        let Some(site) = self.site() else { return Ok(Vec::new()) };
        let pods = site.cluster.pods(&site.engine_pods()).await?;
        futures::future::try_join_all(pods.iter().map(|pod| site.cluster.whole_log(pod))).await
    }

    pub async fn metrics_sources(&self, job: &LoadJob) -> Result<Vec<Source>> {
        match (self.site(), self.url()) {
            (Some(site), _) => {
                let pods = site.cluster.pods(&site.engine_pods()).await?;
                Ok(pods.iter().map(|pod| Source::of_pod(&site.cluster, pod)).collect())
            }
            (None, Some(url)) => Ok(vec![Source::of_server(Connection::direct(url, job.options.insecure)?)]),
            (None, None) => Ok(Vec::new()),
        }
    }

    /// Stores logs and resources in the case's folder. What cannot be had is a warning.
    pub async fn collect(&self, folder: &Path, redactor: &mut Redactor) -> Observed {
        let (observed, stored) = match (self.site(), self.server()) {
            (Some(site), _) => site.collect(folder, redactor).await,
            (None, Some(server)) => {
                let log = redactor.scrub(&server.log());
                (Observed::default(), files::write(&folder.join(files::ENGINE_LOGS).join("server.log"), log))
            }
            (None, None) => (Observed::default(), Ok(())),
        };
        if let Err(error) = stored {
            self.ui.warn(&format!("some evidence is missing: {error:#}"));
        }
        observed
    }

    /// Removes it and checks that it is gone.
    pub async fn teardown(self) -> Result<()> {
        match (self.site(), self.server()) {
            (Some(site), _) => site.teardown().await,
            (None, Some(server)) => server.stop(self.settings.teardown_timeout).await,
            (None, None) => Ok(()),
        }
    }

    /// What is there to remove, for people.
    pub fn remains(&self) -> Option<String> {
        match (self.site(), self.server()) {
            (Some(site), _) => {
                let url = self.url().map(|url| format!(", serving at {url}")).unwrap_or_default();
                Some(format!("the deployment in namespace {}{url}", site.stack.namespace))
            }
            (None, Some(server)) => {
                Some(format!("the server at {} (log: {})", server.url, server.log_path().display()))
            }
            (None, None) => matches!(self.place, Place::Local { .. }).then(|| "a local server".into()),
        }
    }

    fn server(&self) -> Option<&Server> {
        if let Place::Local { server, .. } = &self.place { server.get().map(Box::as_ref) } else { None }
    }
}
