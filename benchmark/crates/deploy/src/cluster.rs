//! The connection to a cluster, which outlasts a dropped socket or a restart of the API server.

pub mod change;
mod clean;
pub(crate) mod evidence;
pub(crate) mod exec;
pub(crate) mod journal;
mod lease;
pub(crate) mod namespace;
pub(crate) mod objects;
pub(crate) mod permissions;
pub(crate) mod pod_watch;
pub mod readiness;
pub(crate) mod route;
pub(crate) mod survey;
pub(crate) mod watch;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use brixbench_model::run::Target;
use brixbench_scenario::settings::Settings;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::{sleep, timeout};

pub use self::lease::Locks;
use self::objects::Kind;
use crate::Ui;

/// How long the API server may stay away.
pub(crate) const MAX_OUTAGE: Duration = Duration::from_secs(180);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) settings: Arc<Settings>,
    pub(crate) ui: Ui,
    /// `None` inside a pod.
    pub(crate) context: Option<String>,
    target: Target,
    kinds: Arc<Mutex<HashMap<(String, String), Kind>>>,
    /// What each branch or checkout was when this run first met it.
    revisions: Arc<Mutex<HashMap<String, String>>>,
}

impl Cluster {
    /// Whether there is a kubeconfig context, or a pod's service account, to connect with.
    pub fn is_configured() -> bool {
        Kubeconfig::read().is_ok_and(|config| config.current_context.is_some_and(|name| !name.is_empty()))
            || Config::incluster().is_ok()
    }

    pub async fn connect(settings: Arc<Settings>, ui: Ui) -> Result<Self> {
        const HELP: &str = "set KUBECONFIG, or run the cases with BENCHMARK_TARGET=simulated";
        let (named, config) = match (Kubeconfig::read(), Config::incluster()) {
            (Ok(kubeconfig), _) => {
                let context = kubeconfig.current_context.clone().unwrap_or_default();
                let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
                (Some(context), config.map_err(|error| anyhow!("no usable cluster: {error}; {HELP}"))?)
            }
            (Err(_), Ok(config)) => (None, config),
            (Err(error), Err(_)) => bail!("no cluster is configured: {error}; {HELP}"),
        };
        let context = named.as_deref().unwrap_or("in-cluster");
        let server = brixbench_model::redact::text(config.cluster_url.to_string().trim_end_matches('/'));
        let client = Client::try_from(config).with_context(|| format!("cannot use context {context}"))?;
        let version = match timeout(Duration::from_secs(20), client.apiserver_version()).await {
            Ok(version) => version.map_err(plain),
            Err(_) => Err(anyhow!("no answer in 20 s")),
        };
        let version = version.with_context(|| format!("cannot reach context {context} at {server}"))?.git_version;
        let target = Target::Cluster { place: format!("context {context} at {server}"), version: Some(version) };
        Ok(Self { client, settings, ui, context: named, target, kinds: Arc::default(), revisions: Arc::default() })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Fixes what a source means for the rest of the run, unless that is fixed already. Gives what it means.
    pub fn pin_revision(&self, source: &str, meaning: &str) -> String {
        let mut revisions = self.revisions.lock().unwrap_or_else(PoisonError::into_inner);
        revisions.entry(source.into()).or_insert_with(|| meaning.into()).clone()
    }

    pub(crate) fn pinned_revision(&self, source: &str) -> Option<String> {
        self.revisions.lock().unwrap_or_else(PoisonError::into_inner).get(source).cloned()
    }

    /// Repeats a request while the API server is away. The request must be safe to send twice.
    pub(crate) async fn retry<T, F: Future<Output = kube::Result<T>>>(
        &self,
        request: impl Fn() -> F,
    ) -> kube::Result<T> {
        let mut outage = Outage::default();
        loop {
            let answer = timeout(REQUEST_TIMEOUT, request()).await;
            match answer.unwrap_or_else(|late| Err(kube::Error::Service(late.into()))) {
                Err(error) if outage.may_pass(&error, &self.ui) => sleep(RETRY_PAUSE).await,
                answer => return answer,
            }
        }
    }
}

/// Tells the errors of an API server that is away from its real refusals.
#[derive(Default)]
pub(crate) struct Outage {
    since: Option<Instant>,
    last_error: Option<Instant>,
    last_unreachable: Option<Instant>,
}

impl Outage {
    pub fn may_pass(&mut self, error: &kube::Error, ui: &Ui) -> bool {
        // A resumed watch says nothing until an object changes, so only silence shows that an outage has ended.
        if self.last_error.is_some_and(|at| at.elapsed() > REQUEST_TIMEOUT + Duration::from_secs(15)) {
            *self = Self::default();
        }
        self.last_error = Some(Instant::now());
        match error {
            // A server that has just started refuses everyone until it has read its roles and its CRDs.
            kube::Error::Api(status) if matches!(status.code, 401 | 403 | 404) => {
                return self.last_unreachable.is_some_and(|at| at.elapsed() < Duration::from_secs(5));
            }
            kube::Error::Api(status) if status.code < 500 && !matches!(status.code, 410 | 429) => return false,
            // Server-side apply reports a wrong type as an internal error.
            kube::Error::Api(status) if status.message.contains("typed patch") => return false,
            kube::Error::Api(_) => {}
            kube::Error::SerdeError(_) | kube::Error::BuildRequest(_) | kube::Error::HttpError(_) => return false,
            _ if self.last_unreachable.replace(Instant::now()).is_none() => {
                ui.note("lost the connection to the API server; trying again");
            }
            _ => {}
        }
        self.since.get_or_insert_with(Instant::now).elapsed() < MAX_OUTAGE
    }
}

/// The server's message alone; kube's own text repeats it as a debug dump.
pub(crate) fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        other => anyhow!(anyhow::Error::from(other).root_cause().to_string()),
    }
}

pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
