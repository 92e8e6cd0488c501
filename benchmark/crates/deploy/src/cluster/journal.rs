//! The undo journal. Each change is written down in the cluster before it is made, so teardown, the next reset and
//! `brixbench clean` are one mechanism, and a kill at any moment loses nothing.

mod migration;

use std::cell::RefCell;

use anyhow::{Context, Result, bail, ensure};
use brixbench_scenario::manifest::Object;
use kube::api::{DeleteParams, DynamicObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::change::{self, Change};
use super::namespace::was_created_by_us;
use super::{Cluster, Helm, Meta, ObjectRef, Secret, all_ok};
use crate::tools::Commands;

const LABEL: &str = "brixbench.aibrix.ai/journal";
const KEY: &str = "journal.json";
const VERSION: u32 = 2;
/// The most that a Secret holds.
const MAX_BYTES: usize = 1 << 20;
/// No namespace has a dot in its name.
pub(super) const GUEST: &str = ".guest";

/// Journals store these, so a change to their variants or fields needs a new [`VERSION`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Undo {
    /// Delete a namespace, if it is ours.
    Namespace(String),
    /// Delete an object that we created.
    Delete(ObjectRef),
    /// Take back a change to an object that was there before.
    Restore {
        target: ObjectRef,
        uid: String,
        change: Box<Change>,
    },
    Release {
        namespace: String,
        name: String,
    },
    /// Delete all that an operator made of one kind in one namespace, and see them go. The name is unused.
    Drain(ObjectRef),
}

/// The journal of the cases in one namespace. It is kept in a Secret, because a changed object may be one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Journal<Step = Undo> {
    /// Version 1 does not state its number.
    version: Option<u32>,
    /// With [`GUEST`] after it for cases that only bring a client.
    pub(super) namespace: String,
    /// The namespaces of the control planes that its cases changed.
    pub(super) shared: Vec<String>,
    /// Undone last to first.
    steps: Vec<Step>,
    /// What is ready there, for a later run to reuse.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) serves: Option<Identity>,
}

/// A journal as it was found, with its steps unread.
pub(super) type StoredJournal = Journal<Value>;

/// Hashes of all that a deployment was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub engines: String,
    pub gateway: String,
}

impl Undo {
    /// The step that leads from `after` back to `before`, unless they say the same.
    pub fn restore(target: &ObjectRef, before: &Value, after: &Value) -> Option<Self> {
        let (change, uid) = (Box::new(Change::between(before, after)), uid_of(before).into());
        (!change.is_empty()).then(|| Self::Restore { target: target.clone(), uid, change })
    }

    pub(crate) fn target(&self) -> Option<&ObjectRef> {
        match self {
            Self::Delete(target) | Self::Restore { target, .. } => Some(target),
            Self::Namespace(_) | Self::Release { .. } | Self::Drain(_) => None,
        }
    }
}

impl StoredJournal {
    pub(super) async fn all(cluster: &Cluster) -> Result<Vec<Self>> {
        let read = |secret: Secret| {
            let bytes = secret.data.and_then(|mut data| data.remove(KEY)).unwrap_or_default();
            let name = secret.metadata.name.unwrap_or_default();
            serde_json::from_slice(&bytes.0)
                .with_context(|| format!("cannot read Secret {name}; a newer brixbench may have written it"))
        };
        cluster.list(&cluster.state_namespace, LABEL).await?.into_iter().map(read).collect()
    }

    pub(super) fn home(&self) -> &str {
        self.namespace.trim_end_matches(GUEST)
    }

    /// Reads the steps. A migration may look at the objects that they name, so open only a journal that you will use.
    pub(super) async fn open(self, cluster: &Cluster) -> Result<Journal> {
        let cannot_read = format!("cannot read {}", self.place(cluster));
        let Self { version, namespace, shared, mut steps, serves } = self;
        if let Some(version) = version {
            ensure!(version == VERSION, "{cannot_read}: it has version {version}; use the brixbench that wrote it");
        } else {
            for step in &mut steps {
                migration::from_version_1(cluster, step).await.context(cannot_read.clone())?;
            }
        }
        let steps = serde_json::from_value(steps.into()).context(cannot_read)?;
        Ok(Journal { version: Some(VERSION), namespace, shared, steps, serves })
    }
}

impl<Step> Journal<Step> {
    fn place(&self, cluster: &Cluster) -> ObjectRef {
        ObjectRef::of::<Secret>(&cluster.state_namespace, &format!("brixbench-journal.{}", self.namespace))
    }
}

impl Journal {
    pub(super) fn new(namespace: &str) -> Self {
        let namespace = namespace.into();
        Self { version: Some(VERSION), namespace, shared: Vec::new(), steps: Vec::new(), serves: None }
    }

    pub(super) fn deletes(&self, namespace: &str) -> bool {
        self.steps.contains(&Undo::Namespace(namespace.into()))
    }

    /// What was made in the namespace is then deleted piece by piece.
    pub(super) async fn spare(&mut self, cluster: &Cluster, namespace: &str) -> Result<()> {
        self.steps.retain(|step| *step != Undo::Namespace(namespace.into()));
        self.store(cluster).await
    }

    /// A change to an object that will be deleted needs no step.
    pub(super) async fn record(&mut self, cluster: &Cluster, steps: impl IntoIterator<Item = Undo>) -> Result<()> {
        let before = self.steps.len();
        for step in steps {
            let is_ours = step.target().is_some_and(|target| self.steps.contains(&Undo::Delete(target.clone())));
            if !is_ours && !self.steps.contains(&step) {
                self.steps.push(step);
            }
        }
        let size = |step: &Undo| serde_json::to_vec(step).map_or(0, |bytes| bytes.len());
        if serde_json::to_vec(self)?.len() > MAX_BYTES {
            let refused = self.steps.split_off(before);
            let largest = self.steps.iter().chain(&refused).max_by_key(|step| size(step));
            let (target, kib) =
                (largest.and_then(Undo::target).context("the journal is full")?, largest.map_or(0, size) >> 10);
            bail!(
                "the objects that exist already are too large to be put back afterwards: the journal holds 1 MiB, and {target} alone takes {kib} KiB. Delete it first, or leave it out of the manifest"
            );
        }
        if self.steps.len() > before { self.store(cluster).await } else { Ok(()) }
    }

    /// Drops steps that have been carried out.
    pub(super) async fn forget(&mut self, cluster: &Cluster, steps: &[Undo]) -> Result<()> {
        self.steps.retain(|step| !steps.contains(step));
        self.store(cluster).await
    }

    /// Undoes only what touched a shared control plane.
    pub(super) async fn restore_shared(&mut self, cluster: &Cluster) -> Result<()> {
        let is_shared = |step: &Undo| step.target().is_some_and(|target| self.shared.contains(&target.namespace));
        let (shared, rest): (Vec<_>, Vec<_>) = self.steps.iter().cloned().partition(is_shared);
        if shared.is_empty() {
            return Ok(());
        }
        replay(cluster, &shared, || {}).await?;
        self.steps = rest;
        self.store(cluster).await
    }

    /// Undoes everything and checks that it went. After an error the journal stays, for another try.
    ///
    /// `only_namespaces_left` is called when the rest is done, since a namespace takes its own time.
    pub(super) async fn undo(&mut self, cluster: &Cluster, only_namespaces_left: impl FnOnce()) -> Result<()> {
        replay(cluster, &self.steps, only_namespaces_left).await?;
        self.steps.clear();
        cluster.delete(&self.place(cluster), &DeleteParams::default()).await
    }

    pub(super) async fn store(&self, cluster: &Cluster) -> Result<()> {
        let place = self.place(cluster);
        let data = k8s_openapi::ByteString(serde_json::to_vec(self)?);
        let metadata = json!({"name": place.name, "labels": {LABEL: "true"}});
        let secret =
            Object::new(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {KEY: data}}))?;
        cluster.apply(&secret, &place.namespace).await.map(drop)
    }
}

/// Custom resources are seen off at once, while their controller still runs. The rest is awaited at the end, since
/// one deletion may wait on a later one, as a volume does on its pod.
pub(super) async fn replay(cluster: &Cluster, steps: &[Undo], only_namespaces_left: impl FnOnce()) -> Result<()> {
    let (mut results, mut deleted, mut restored, mut namespaces) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for step in steps.iter().rev() {
        let result = async {
            match step {
                Undo::Namespace(name) => {
                    if cluster.delete_own_namespace(name).await? {
                        namespaces.push(ObjectRef::namespace(name));
                    }
                }
                Undo::Delete(target) => {
                    let goes_with_namespace = steps.contains(&Undo::Namespace(target.namespace.clone()));
                    if goes_with_namespace {
                        cluster.delete(target, &DeleteParams::background()).await?;
                    } else if cluster.get::<DynamicObject>(target).await?.is_some_and(|it| was_created_by_us(&it)) {
                        cluster.delete(target, &DeleteParams::foreground()).await?;
                    } else {
                        // Someone may have put an object of their own in its place.
                        return Ok(());
                    }
                    if target.is_custom() {
                        cluster.await_gone(target).await?;
                    } else if !goes_with_namespace {
                        deleted.push(target.clone());
                    }
                }
                Undo::Release { namespace, name } => {
                    deleted.extend(Helm { cluster, commands: &Commands::default() }.uninstall(name, namespace).await?);
                }
                Undo::Drain(like) => {
                    for found in cluster.list_kind(&like.api_version, &like.kind, &like.namespace).await? {
                        let target = ObjectRef { name: found.name().into(), ..like.clone() };
                        cluster.delete(&target, &DeleteParams::background()).await?;
                        cluster.await_gone(&target).await?;
                    }
                }
                Undo::Restore { target, uid, change } => {
                    restored.extend(revert(cluster, target, uid, change).await?.then_some(target));
                }
            }
            Ok(())
        };
        results.push(result.await);
    }
    restored.dedup();
    for target in restored {
        cluster.ui.note(&format!("restored {target}"));
        results.push(cluster.await_ready(target, cluster.settings.teardown_timeout).await);
    }
    for target in &deleted {
        results.push(cluster.await_gone(target).await);
    }
    only_namespaces_left();
    for namespace in &namespaces {
        results.push(cluster.await_gone(namespace).await);
    }
    all_ok(results)
}

fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// Says whether there was anything to restore.
async fn revert(cluster: &Cluster, target: &ObjectRef, uid: &str, change: &Change) -> Result<bool> {
    if cluster.get_json(target).await?.is_none_or(|current| uid_of(&current) != uid) {
        cluster.ui.note(&format!("{target} was removed or reinstalled since it was changed, so it is left alone"));
        return Ok(false);
    }
    let kept = RefCell::default();
    let undo = |current: &Value| {
        let undone = change.undo(current);
        kept.replace(undone.kept);
        undone.object
    };
    let is_restored = cluster.update(target, undo).await.with_context(|| format!("cannot restore {target}"))?;
    let kept = kept.into_inner();
    if !kept.is_empty() {
        cluster.warn(format!("someone else has since set these of {target}, so they stay: {}", kept.join(", ")));
    }
    // A write of its own, since the first one makes us the owner of what it restores.
    let hand_back = |current: &Value| {
        let mut object = current.clone();
        if let Some(owners) = change::hand_back(current, &change.owners) {
            object["metadata"]["managedFields"] = owners.into();
        }
        object
    };
    cluster.update(target, hand_back).await.with_context(|| format!("cannot hand the fields of {target} back"))?;
    Ok(is_restored)
}
