//! One deployment on a cluster: what providers build with, and what is collected afterwards.

mod collect;
mod engines;
mod replicas;
mod secrets;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{Provider, Stack};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OnceCell, SetOnce};

pub use self::collect::Observed;
use self::replicas::Lives;
use crate::client::fit::{self, Fit};
use crate::cluster::{Cluster, Deployment, Editor, Helm, Inheritance, Leeway, ObjectRef, Pods, Roster};
use crate::tools::Commands;

/// Kinds that start nothing, and decide whether a pod is admitted.
const SETTINGS: [&str; 8] = [
    "Namespace",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "LimitRange",
    "ResourceQuota",
    "PriorityClass",
    "RuntimeClass",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Case,
    /// The case is a guest, and only brings a client.
    Others,
}

pub struct Site {
    pub(crate) cluster: Cluster,
    pub(crate) editor: Editor,
    pub(crate) stack: Stack,
    pub(crate) owner: Owner,
    pub(crate) commands: Commands,
    /// The engine's objects, once they are applied. The client's pod can then start beside the engine's.
    pub(crate) applied: SetOnce<Vec<ObjectRef>>,
    /// Whether engine pods ran before that.
    pub(crate) was_running: OnceLock<bool>,
    /// When the first of them was applied.
    pub(crate) applied_at: OnceLock<Instant>,
    /// A shared gateway, as the case set it.
    pub(crate) gateway: OnceLock<Deployment>,
    /// The forms of the client's pod, to be dry-run before any engine is applied.
    pub(crate) client_pods: OnceLock<Vec<(Fit, Object)>>,
    /// Known from the reset on, and earlier where the case before handed its engines over.
    pub(crate) inherited: OnceLock<Inheritance>,
    /// The engines, where they are not those that the applied objects own.
    pub(crate) engine_selection: OnceLock<Vec<Pods>>,
    /// Of the newest load, in an elastic case or a drill.
    pub(crate) lives: Mutex<Lives>,
    /// The engines as they became ready, and the rest of the serving path as it was at the first load.
    engines: OnceCell<Vec<Roster>>,
    others: OnceCell<Vec<Roster>>,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    observed: Observed,
    /// Pods of the serving path besides the engine's, each with the word that begins its evidence files.
    others: Vec<(&'static str, Pods)>,
    extra_yaml: Vec<(PathBuf, ObjectRef)>,
    values: Vec<(PathBuf, Value)>,
    /// Folders, each with a namespace to describe in it.
    snapshots: Vec<(&'static str, String)>,
}

impl Site {
    pub(crate) fn new(cluster: &Cluster, stack: &Stack) -> Self {
        let (owner, editor) = match stack.provider {
            Provider::Service(_) => (Owner::Others, Editor::guest(cluster, &stack.namespace)),
            _ => (Owner::Case, Editor::new(cluster, &stack.namespace)),
        };
        Self {
            cluster: cluster.clone(),
            editor: editor.with_deadline(),
            stack: stack.clone(),
            owner,
            commands: Commands::default(),
            applied: SetOnce::new(),
            was_running: OnceLock::new(),
            applied_at: OnceLock::new(),
            gateway: OnceLock::new(),
            client_pods: OnceLock::new(),
            inherited: OnceLock::new(),
            engine_selection: OnceLock::new(),
            lives: Mutex::default(),
            engines: OnceCell::new(),
            others: OnceCell::new(),
            state: Mutex::default(),
        }
    }

    /// The site of another case that has the same engines, and another gateway.
    pub(crate) fn hand_over(self, stack: &Stack) -> Self {
        Self { editor: self.editor, inherited: Inheritance::Engines.into(), ..Self::new(&self.cluster, stack) }
    }

    pub(crate) fn inherits_engines(&self) -> bool {
        self.inherited.get().is_some_and(|what| *what != Inheritance::Nothing)
    }

    pub(crate) fn helm(&self) -> Helm<'_> {
        Helm { cluster: &self.cluster, commands: &self.commands }
    }

    pub(crate) async fn apply_engine(&self) -> Result<()> {
        let _ = self.was_running.set(!self.cluster.pods(&self.engine_pods()).await?.is_empty());
        let is_setting = |object: &Object| SETTINGS.contains(&object.kind.as_str());
        let (settings, rest): (Vec<_>, Vec<_>) = self.stack.manifest.objects.iter().cloned().partition(is_setting);
        self.editor.apply(&self.secrets().await?).await?;
        let mut applied = self.editor.apply(&settings).await?;
        if let Some(pods) = self.client_pods.get() {
            let rehearsal = fit::choose(&self.cluster, &self.stack.namespace, pods).await;
            rehearsal.context("the client's pod would be refused, so no engine was started")?;
        }
        self.applied_at.get_or_init(Instant::now);
        applied.extend(self.editor.apply(&rest).await?);
        let _ = self.applied.set(applied);
        Ok(())
    }

    /// Of the whole serving path. They are taken once, so that every load on it is held to the same pods.
    pub(crate) async fn rosters(&self) -> Result<Vec<Roster>> {
        let selections: Vec<_> = self.state.lock().others.iter().map(|(_, pods)| pods.clone()).collect();
        let take = || try_join_all(selections.iter().map(|pods| self.cluster.roster(pods, Leeway::Growth)));
        Ok([&self.engine_rosters().await?[..], self.others.get_or_try_init(take).await?].concat())
    }

    /// Waits for the Deployments and StatefulSets among `objects`, unless one of their pods fails. Gives their pods.
    pub(crate) async fn await_workloads(&self, objects: &[Object], namespace: &str) -> Result<Vec<Pods>> {
        let workloads = objects.iter().filter(|object| matches!(object.kind.as_str(), "Deployment" | "StatefulSet"));
        let rollout = async |object| self.cluster.await_rollout(&self.cluster.place(object, namespace).await?).await;
        try_join_all(workloads.map(&rollout)).await
    }

    /// How long a controller that runs may take to notice an object.
    pub(crate) fn notice_limit(&self) -> Duration {
        self.cluster.settings.ready_timeout.min(Duration::from_secs(120))
    }

    /// Makes pods part of the serving path: their logs are kept under `<role>-logs`, and their death fails the load.
    pub(crate) fn include(&self, role: &'static str, pods: Pods) {
        self.state.lock().others.push((role, pods));
    }

    /// Keeps an object's YAML at a path within the case's folder.
    pub(crate) fn keep_yaml(&self, path: impl Into<PathBuf>, target: ObjectRef) {
        self.state.lock().extra_yaml.push((path.into(), target));
    }

    /// Keeps something that a provider generated, as YAML.
    pub(crate) fn keep_value(&self, path: impl Into<PathBuf>, value: Value) {
        self.state.lock().values.push((path.into(), value));
    }

    /// Keeps what runs in a namespace as `<folder>/<namespace>.yaml`.
    pub(crate) fn keep_snapshot(&self, folder: &'static str, namespace: &str) {
        self.state.lock().snapshots.push((folder, namespace.into()));
    }

    /// Records what was really installed or set.
    pub(crate) fn fact(&self, name: impl Into<String>, value: impl Into<String>) {
        self.state.lock().observed.stack.insert(name.into(), value.into());
    }

    pub(crate) fn set_resolved_commit(&self, commit: Option<String>) {
        self.state.lock().observed.resolved_commit = commit;
    }

    /// Gives the pods of the serving path besides the engines, each with its role.
    pub(crate) fn other_pods(&self) -> Vec<(&'static str, Pods)> {
        self.state.lock().others.clone()
    }

    pub(crate) fn serving_pods(&self) -> Vec<Pods> {
        self.engine_pods().into_iter().chain(self.state.lock().others.iter().map(|(_, pods)| pods.clone())).collect()
    }
}

/// Of a workload in a manifest.
pub fn pod_labels(workload: &Object) -> Option<BTreeMap<String, String>> {
    let labels = workload.body["spec"]["template"]["metadata"]["labels"].as_object()?;
    Some(labels.iter().filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect())
}
