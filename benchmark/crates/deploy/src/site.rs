//! One deployment on a cluster: what providers build with, and what is collected and undone afterwards.

mod collect;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use brixbench_scenario::Stack;
use brixbench_scenario::manifest::Object;
use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;
use tokio::sync::SetOnce;

pub use self::collect::Observed;
use crate::cluster::{Cluster, Crashes, Editor, Helm, ObjectRef, Pods};
use crate::tools::Commands;

/// On a client's pods, with the client's name as its value.
pub const CLIENT_LABEL: &str = "brixbench.aibrix.ai/client";

pub struct Site {
    pub(crate) cluster: Cluster,
    pub(crate) editor: Editor,
    pub(crate) stack: Stack,
    pub(crate) commands: Commands,
    /// Set once the engine's manifest is applied, so that the client's pod can start beside the engine's.
    pub(crate) engine_applied: SetOnce<()>,
    /// A shared gateway, as the case set it.
    pub(crate) gateway: OnceLock<Deployment>,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    facts: BTreeMap<String, String>,
    resolved_commit: Option<String>,
    was_running: bool,
    applied: Vec<ObjectRef>,
    /// Pods of the serving path besides the engine's, each with the word that begins its evidence files.
    others: Vec<(&'static str, Pods)>,
    extra_yaml: Vec<(PathBuf, ObjectRef)>,
    values: Vec<(PathBuf, Value)>,
    /// Folders, each with a namespace to describe in it.
    snapshots: Vec<(&'static str, String)>,
}

impl Site {
    pub(crate) fn new(cluster: &Cluster, stack: &Stack) -> Self {
        Self {
            cluster: cluster.clone(),
            editor: Editor::new(cluster, &stack.namespace),
            stack: stack.clone(),
            commands: Commands::default(),
            engine_applied: SetOnce::new(),
            gateway: OnceLock::new(),
            state: Mutex::default(),
        }
    }

    pub(crate) fn helm(&self) -> Helm<'_> {
        Helm { cluster: &self.cluster, commands: &self.commands }
    }

    pub(crate) async fn apply_engine(&self) -> Result<()> {
        let was_running = !self.cluster.pods(&self.engine_pods()).await?.is_empty();
        self.state().was_running = was_running;
        let applied = self.editor.apply(&self.stack.manifest.objects).await?;
        self.state().applied = applied;
        let _ = self.engine_applied.set(());
        Ok(())
    }

    /// Waits for the manifest's workloads of Kubernetes' own kinds, and for `custom`, unless an engine pod fails.
    pub(crate) async fn await_engine(&self, custom: impl Future<Output = Result<()>>) -> Result<()> {
        self.cluster.ui.phase("ready");
        let (applied, limit) = (self.state().applied.clone(), self.cluster.settings.ready_timeout);
        let workloads = applied.iter().filter(|target| is_awaited(&target.kind));
        let standard = try_join_all(workloads.map(|target| self.cluster.await_ready(target, limit)));
        let all = async { tokio::try_join!(standard, custom).map(drop) };
        self.cluster.watching(&self.engine_pods(), Crashes::Fail, all).await
    }

    /// Makes pods part of the serving path: their logs are kept under `<role>-logs`, and their death fails the load.
    pub(crate) fn include(&self, role: &'static str, pods: Pods) {
        self.state().others.push((role, pods));
    }

    /// Keeps an object's YAML at a path within the case's folder.
    pub(crate) fn keep_yaml(&self, path: impl Into<PathBuf>, target: ObjectRef) {
        self.state().extra_yaml.push((path.into(), target));
    }

    /// Keeps something that a provider generated, as YAML.
    pub(crate) fn keep_value(&self, path: impl Into<PathBuf>, value: Value) {
        self.state().values.push((path.into(), value));
    }

    /// Keeps what runs in a namespace as `<folder>/<namespace>.yaml`.
    pub(crate) fn keep_snapshot(&self, folder: &'static str, namespace: &str) {
        self.state().snapshots.push((folder, namespace.into()));
    }

    /// Records what was really installed or set.
    pub(crate) fn fact(&self, name: impl Into<String>, value: impl Into<String>) {
        self.state().facts.insert(name.into(), value.into());
    }

    pub(crate) fn set_resolved_commit(&self, commit: impl Into<String>) {
        self.state().resolved_commit = Some(commit.into());
    }

    /// The pods that the manifest makes.
    pub(crate) fn engine_pods(&self) -> Vec<Pods> {
        let pods_of = |object: &Object| {
            let namespace = object.namespace.as_deref().unwrap_or(&self.stack.namespace);
            let named = |label: &str| Pods::labelled(namespace, format!("{label}={}", object.name));
            match object.kind.as_str() {
                "Pod" => Pods { fields: format!("metadata.name={}", object.name), ..Pods::labelled(namespace, "") },
                "Job" => named("job-name"),
                "StormService" => named("storm-service-name"),
                "LeaderWorkerSet" => named("leaderworkerset.sigs.k8s.io/name"),
                "DynamoGraphDeployment" => Pods::labelled(namespace, "nvidia.com/dynamo-component"),
                _ => Pods::matching(namespace, Some(&template_labels(object))),
            }
        };
        let objects = self.stack.manifest.objects.iter().filter(|object| object.is_workload() || object.kind == "Job");
        let known: Vec<_> = objects.map(pods_of).collect();
        // Where there are none, an operator that we do not know makes them.
        if known.is_empty() { vec![Pods::labelled(&self.stack.namespace, format!("!{CLIENT_LABEL}"))] } else { known }
    }

    pub(crate) fn was_running(&self) -> bool {
        self.state().was_running
    }

    pub(crate) fn serving_pods(&self) -> Vec<Pods> {
        let others = self.state().others.clone();
        self.engine_pods().into_iter().chain(others.into_iter().map(|(_, pods)| pods)).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_awaited(kind: &str) -> bool {
    matches!(kind, "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" | "LeaderWorkerSet" | "Job" | "Pod")
}

fn template_labels(workload: &Object) -> BTreeMap<String, String> {
    let labels = workload.body["spec"]["template"]["metadata"]["labels"].as_object().into_iter().flatten();
    labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
}
