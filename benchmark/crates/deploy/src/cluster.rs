//! The connection to a cluster. It knows no provider.
//!
//! Whatever writes is private to this module, so the rest of the crate changes a cluster only through an [`Editor`].

pub mod change;
mod clean;
mod deadline;
mod detached;
mod editor;
pub(crate) mod evidence;
mod exec;
mod gpus;
mod helm;
mod journal;
mod lease;
mod login;
mod namespace;
mod objects;
mod owners;
mod permissions;
pub mod pod;
mod pod_log;
mod pod_watch;
mod read;
pub mod readiness;
mod refusals;
mod roster;
mod route;
mod state;
mod watch;
mod write;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backon::Retryable;
use brixbench_model::{Target, Warning};
use brixbench_scenario::settings::Settings;
pub(crate) use k8s_openapi::api::apps::v1::Deployment;
pub(crate) use k8s_openapi::api::batch::v1::Job;
pub(crate) use k8s_openapi::api::core::v1::{ConfigMap, Container, Namespace, Node, Pod, Secret, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::time::timeout;

pub use self::detached::{Detached, FILES as DETACHED_FILES, RUNS as DETACHED_RUNS, Submission};
pub use self::editor::{Editor, Inheritance};
pub(crate) use self::exec::Refused;
pub(crate) use self::gpus::{asks_for_gpus, gpu_count};
pub(crate) use self::helm::{Helm, Release};
pub use self::journal::{Identity, Undo};
pub use self::lease::Locks;
pub(crate) use self::namespace::is_ours;
pub use self::objects::{CRD, Crd, Meta, ObjectRef, decode, items, to_json};
pub(crate) use self::permissions::{MANAGE, Permissions, READ};
pub(crate) use self::pod_log::FollowedLog;
pub use self::pod_watch::{Crashes, Pods};
pub(crate) use self::read::{Header, Kind};
pub(crate) use self::readiness::{Check, replicas, true_condition};
pub use self::roster::{Change, Leeway, Roster};
pub(crate) use self::route::{PortTest, Route, port_of, ports};
use crate::Ui;
use crate::errors::{all_ok, api_error, first_cause};
use crate::retry::{MAX_OUTAGE, Outage, REQUEST_TIMEOUT, RETRY_PAUSE, tries};

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    pub(crate) settings: Arc<Settings>,
    pub(crate) ui: Ui,
    /// `None` inside a pod.
    context: Option<String>,
    target: Target,
    kinds: Arc<Mutex<HashMap<(String, String), Kind>>>,
    /// Holds the locks and the journals.
    pub(crate) state_namespace: String,
    /// By an object's uid.
    owners: Arc<Mutex<HashMap<String, Vec<OwnerReference>>>>,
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
        let server = brixbench_store::redact::text(config.cluster_url.to_string().trim_end_matches('/'));
        let client = match &named {
            Some(context) => login::renewing_client(context, config),
            // kube reads a service account's token again by itself.
            None => Client::try_from(config).map_err(Into::into),
        };
        let client = client.with_context(|| format!("cannot use context {context}"))?;
        let version = match timeout(Duration::from_secs(20), client.apiserver_version()).await {
            Ok(version) => version.map_err(api_error),
            Err(_) => Err(anyhow!("no answer in 20 s")),
        };
        let version = version.with_context(|| format!("cannot reach context {context} at {server}"))?.git_version;
        let target = Target::Cluster { place: format!("context {context} at {server}"), version: Some(version) };
        let target = settings.submitter.as_ref().map_or(target, |submitter| submitter.target.clone());
        Ok(Self { context: named, ..Self::new(client, target, settings, ui) })
    }

    pub fn new(client: Client, target: Target, settings: Arc<Settings>, ui: Ui) -> Self {
        let state_namespace = settings.state_namespace.clone().unwrap_or(state::USUAL.into());
        Self {
            client,
            settings,
            ui,
            state_namespace,
            owners: Arc::default(),
            context: None,
            target,
            kinds: Arc::default(),
            revisions: Arc::default(),
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn warn(&self, text: impl Into<String>) {
        self.ui.warn(Warning::Deployment(text.into()));
    }

    /// Fixes what a source means for the rest of the run, unless that is fixed already. Gives what it means.
    pub fn pin_revision(&self, source: &str, meaning: &str) -> String {
        let mut revisions = self.revisions.lock();
        revisions.entry(source.into()).or_insert_with(|| meaning.into()).clone()
    }

    pub(crate) fn pinned_revision(&self, source: &str) -> Option<String> {
        self.revisions.lock().get(source).cloned()
    }

    /// Sends a request with [`Self::retry`], and gives its error as people read it.
    async fn request<T, F: Future<Output = kube::Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        self.retry(request).await.map_err(api_error)
    }

    /// Does the same, but gives `None` where the API server refuses with `code`.
    async fn request_unless<T, F>(&self, code: u16, request: impl Fn() -> F) -> Result<Option<T>>
    where
        F: Future<Output = kube::Result<T>>,
    {
        match self.retry(request).await {
            Err(kube::Error::Api(status)) if status.code == code => Ok(None),
            answer => answer.map(Some).map_err(api_error),
        }
    }

    /// Repeats a request while the API server is away. The request must be safe to send twice.
    async fn retry<T, F: Future<Output = kube::Result<T>>>(&self, request: impl Fn() -> F) -> kube::Result<T> {
        let attempt = || async {
            let answer = timeout(REQUEST_TIMEOUT, request()).await;
            answer.unwrap_or_else(|late| Err(kube::Error::Service(late.into())))
        };
        let mut outage = Outage::default();
        attempt.retry(std::iter::repeat(RETRY_PAUSE)).when(|error| outage.may_pass(error, &self.ui)).await
    }
}
