//! One deployment on a cluster: what providers build with, and what is collected and undone afterwards.

mod collect;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result};
use brixbench_model::run::Phase;
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{Patch, Stack};
use futures::future::try_join_all;
use serde_json::Value;
use tokio::sync::SetOnce;

use crate::cluster::Cluster;
use crate::cluster::journal::{Journal, Undo};
use crate::cluster::namespace::{CREATED, is_ours, was_created_by_us};
use crate::cluster::objects::{ObjectRef, Run};
use crate::cluster::pod_watch::{Crashes, Pods};
use crate::cluster::route::Route;
use crate::tools::Commands;
use crate::{client, providers};

pub struct Site {
    pub(crate) cluster: Cluster,
    pub(crate) stack: Stack,
    pub(crate) commands: Commands,
    /// Set once the engine's manifest is applied, so that the client's pod can start beside the engine's.
    pub(crate) engine_applied: SetOnce<()>,
    /// AIBrix's gateway Deployment, as the case set it.
    pub(crate) gateway: OnceLock<Value>,
    /// `None` until something is touched.
    journal: tokio::sync::Mutex<Option<Journal>>,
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

// What providers use.
impl Site {
    /// Applies objects, after writing down how to undo that. Those that name no namespace go to `namespace`.
    pub(crate) async fn apply(&self, objects: &[Object], namespace: &str) -> Result<Vec<ObjectRef>> {
        let (first, rest): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| matches!(object.kind.as_str(), "Namespace" | "CustomResourceDefinition"));
        let mut applied = self.apply_batch(&first, namespace).await?;
        applied.extend(self.apply_batch(&rest, namespace).await?);
        Ok(applied)
    }

    /// Patches someone else's object until the end of the case, and gives it as it then is.
    pub(crate) async fn change(&self, target: &ObjectRef, patch: &kube::api::Patch<Value>) -> Result<Value> {
        let before = self.cluster.get(target).await?.with_context(|| format!("{target} does not exist"))?;
        let after = self.cluster.patch(target, patch, Run::Dry).await?;
        self.on_teardown(Undo::restore(target, &before, &after)).await?;
        self.cluster.patch(target, patch, Run::Real).await
    }

    /// The same for a patch from a file. A target that names no namespace is looked for in `namespace`.
    pub(crate) async fn patch(&self, patch: &Patch, namespace: &str) -> Result<ObjectRef> {
        let kind = self.cluster.kind_called(&patch.kind).await?;
        let target = kind.at(patch.namespace.as_deref().unwrap_or(namespace), &patch.name);
        let body = patch.body.clone();
        let patch = if patch.strategic { kube::api::Patch::Strategic(body) } else { kube::api::Patch::Merge(body) };
        self.change(&target, &patch).await?;
        Ok(target)
    }

    /// Call it before the change that it undoes.
    pub(crate) async fn on_teardown(&self, steps: impl IntoIterator<Item = Undo>) -> Result<()> {
        self.journal.lock().await.as_mut().context("the site is not open")?.record(&self.cluster, steps).await
    }

    pub(crate) async fn apply_engine(&self) -> Result<()> {
        let was_running = !self.cluster.pods(&self.engine_pods()).await?.is_empty();
        self.state().was_running = was_running;
        let applied = self.apply(&self.stack.manifest.objects, &self.stack.namespace).await?;
        self.state().applied = applied;
        let _ = self.engine_applied.set(());
        Ok(())
    }

    /// Waits for the manifest's workloads of Kubernetes' own kinds, and for `custom`, unless an engine pod is doomed.
    pub(crate) async fn await_engine(&self, custom: impl Future<Output = Result<()>>) -> Result<()> {
        self.cluster.ui.phase(Phase::Ready);
        let workloads: Vec<_> =
            self.state().applied.iter().filter(|target| is_awaited(&target.kind)).cloned().collect();
        let standard = try_join_all(workloads.iter().map(|target| self.cluster.await_ready(target)));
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
                "Pod" => Pods { name: Some(object.name.clone()), ..Pods::labelled(namespace, "") },
                "Job" => named("job-name"),
                "StormService" => named("storm-service-name"),
                "LeaderWorkerSet" => named("leaderworkerset.sigs.k8s.io/name"),
                "DynamoGraphDeployment" => Pods::labelled(namespace, "nvidia.com/dynamo-component"),
                _ => Pods::matching(namespace, &object.body["spec"]["template"]["metadata"]["labels"]),
            }
        };
        let objects = self.stack.manifest.objects.iter().filter(|object| object.is_workload() || object.kind == "Job");
        let known: Vec<_> = objects.map(pods_of).collect();
        // An operator that we do not know makes them.
        if known.is_empty() {
            vec![Pods::labelled(&self.stack.namespace, format!("!{}", client::LABEL))]
        } else {
            known
        }
    }
}

// The lifecycle.
impl Site {
    pub(crate) fn new(cluster: &Cluster, stack: &Stack) -> Self {
        Self {
            cluster: cluster.clone(),
            stack: stack.clone(),
            commands: Commands::default(),
            engine_applied: SetOnce::new(),
            gateway: OnceLock::new(),
            journal: Default::default(),
            state: Default::default(),
        }
    }

    pub(crate) async fn deploy(&self) -> Result<Route> {
        let prepared = providers::prepare(self).await?;
        self.cluster.ui.phase(Phase::Reset);
        let journal = self.clear_the_way().await?;
        self.cluster.ui.phase(Phase::Deploy);
        providers::preflight(self).await?;
        *self.journal.lock().await = Some(journal);
        self.ensure_namespace(&self.stack.namespace).await?;
        providers::deploy(self, prepared).await
    }

    /// Resets if that is on. A control plane is restored either way, so that no case inherits another's routing.
    async fn clear_the_way(&self) -> Result<Journal> {
        let (cluster, namespace) = (&self.cluster, &self.stack.namespace);
        let shared = providers::shared_namespaces(&self.stack);
        let mut own = None;
        for mut journal in Journal::all(cluster).await? {
            if journal.namespace == *namespace {
                own = Some(journal);
            } else if journal.shared.iter().any(|name| shared.contains(&name.as_str())) {
                journal.restore_shared(cluster).await?;
            }
        }
        if cluster.settings.reset {
            cluster.reset(namespace, own.take()).await?;
        }
        let mut journal = own.unwrap_or_else(|| Journal::new(namespace));
        journal.restore_shared(cluster).await?;
        journal.shared = shared.iter().map(|&name| name.into()).collect();
        Ok(journal)
    }

    /// Says whether the namespace is ours, and so goes whole at teardown.
    async fn ensure_namespace(&self, name: &str) -> Result<bool> {
        let found = self.cluster.settled_namespace(name).await?;
        // Of those that exist, only the case's own is ours to delete: another may be in use by another run.
        let ours = found.as_ref().is_none_or(|found| is_ours(found) && name == self.stack.namespace);
        if ours {
            self.on_teardown([Undo::Namespace(name.into())]).await?;
        }
        if found.is_none() {
            self.cluster.create_namespace(name).await?;
        }
        Ok(ours)
    }

    async fn apply_batch(&self, objects: &[&Object], namespace: &str) -> Result<Vec<ObjectRef>> {
        let (mut owned, mut steps, mut marked) = (BTreeMap::new(), Vec::new(), Vec::new());
        for &object in objects {
            let target = self.cluster.place(object, namespace).await?;
            let is_namespace = target.kind == "Namespace";
            let home = if is_namespace { &target.name } else { &target.namespace };
            if !home.is_empty() && !owned.contains_key(home) {
                owned.insert(home.clone(), self.ensure_namespace(home).await?);
            }
            let goes_whole = owned.get(home) == Some(&true);
            let found = if goes_whole { None } else { self.cluster.get(&target).await? };
            let mut object = object.clone();
            match found.filter(|found| !was_created_by_us(found)) {
                Some(theirs) => {
                    let after = self.cluster.write(&object, namespace, Run::Dry).await?;
                    steps.extend(Undo::restore(&target, &theirs, &after));
                }
                None if is_namespace => {}
                None => {
                    let labels = &mut object.body["metadata"]["labels"];
                    anyhow::ensure!(labels.is_object() || labels.is_null(), "the labels of {target} are not a map");
                    labels[CREATED] = "true".into();
                    steps.push(Undo::Delete(target));
                }
            }
            marked.push(object);
        }
        self.on_teardown(steps).await?;
        let mut applied = Vec::new();
        for object in &marked {
            applied.push(self.cluster.apply(object, namespace).await?);
        }
        Ok(applied)
    }

    pub(crate) fn was_running(&self) -> bool {
        self.state().was_running
    }

    pub(crate) fn serving_pods(&self) -> Vec<Pods> {
        let others = self.state().others.clone();
        self.engine_pods().into_iter().chain(others.into_iter().map(|(_, pods)| pods)).collect()
    }

    pub(crate) async fn teardown(&self) -> Result<()> {
        match self.journal.lock().await.as_mut() {
            Some(journal) => journal.undo(&self.cluster, || self.cluster.ui.phase(Phase::NamespaceDeletion)).await,
            None => Ok(()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_awaited(kind: &str) -> bool {
    matches!(kind, "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" | "LeaderWorkerSet" | "Job" | "Pod")
}
