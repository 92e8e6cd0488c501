//! The one way to change a cluster: each change is made after its undo step is in the journal.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use brixbench_model::Phase;
use brixbench_scenario::manifest::{Object, RESOURCE_POLICY};
use kube::api::{DeleteParams, DynamicObject, Patch};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::deadline::Deadline;
use super::helm::Installed;
use super::journal::{self, GUEST, Identity, Journal, StoredJournal, Undo};
use super::namespace::{CREATED, is_ours, was_created_by_us};
use super::write::Run;
use super::{CRD, Cluster, Crashes, Helm, MANAGE, Meta, ObjectRef, Pod, Pods, Release, decode, items};

/// What a case takes over from the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inheritance {
    Nothing,
    Engines,
    EnginesAndGateway,
}

/// Makes the changes of the cases in one namespace.
pub struct Editor {
    cluster: Cluster,
    namespace: String,
    /// It only brings a client, and so resets and deletes nothing else in the namespace.
    is_guest: bool,
    /// `None` until something is touched.
    journal: Mutex<Option<Journal>>,
    /// What it creates is removed this long after the harness has disappeared.
    release_after: Option<Duration>,
    /// By namespace. One has none where the cluster has refused it.
    deadlines: Mutex<BTreeMap<String, Option<Deadline>>>,
}

impl Editor {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            namespace: namespace.into(),
            is_guest: false,
            journal: Mutex::default(),
            release_after: None,
            deadlines: Mutex::default(),
        }
    }

    pub fn guest(cluster: &Cluster, namespace: &str) -> Self {
        Self { is_guest: true, ..Self::new(cluster, namespace) }
    }

    /// What the user has asked to keep gets no deadline.
    pub(crate) fn with_deadline(self) -> Self {
        let settings = &self.cluster.settings;
        Self { release_after: settings.release_after.filter(|_| settings.cleanup || self.is_guest), ..self }
    }

    pub fn report_to(&mut self, ui: &crate::Ui) {
        self.cluster.ui = ui.clone();
    }

    /// How much of `wanted` an earlier run has left ready.
    pub async fn left_of(&self, wanted: &Identity) -> Result<Inheritance> {
        let journals = StoredJournal::all(&self.cluster).await?;
        let own = journals.into_iter().find(|journal| journal.namespace == self.journal_name());
        Ok(match own.and_then(|journal| journal.serves) {
            Some(left) if left == *wanted => Inheritance::EnginesAndGateway,
            Some(left) if left.engines == wanted.engines => Inheritance::Engines,
            _ => Inheritance::Nothing,
        })
    }

    /// Notes what is ready, for a later run.
    pub async fn declare(&self, identity: Identity) -> Result<()> {
        let mut journal = self.journal.lock().await;
        let journal = journal.as_mut().context("the site is not open")?;
        journal.serves = Some(identity);
        journal.store(&self.cluster).await
    }

    /// Notes that what runs is about to differ from what was declared.
    pub(crate) async fn forget_identity(&self) -> Result<()> {
        let mut journal = self.journal.lock().await;
        let journal = journal.as_mut().context("the site is not open")?;
        if journal.serves.take().is_some() { journal.store(&self.cluster).await } else { Ok(()) }
    }

    /// Undoes what earlier cases left and is not `inherited`, and gives the journal to go on with. With reset off it
    /// still restores the `shared` namespaces, so that no case gets another's routing.
    pub async fn reset(&self, shared: &[&str], inherited: Inheritance) -> Result<Journal> {
        let (cluster, namespace) = (&self.cluster, &self.journal_name());
        let mut own = None;
        for journal in StoredJournal::all(cluster).await? {
            if journal.namespace == *namespace {
                own = Some(journal.open(cluster).await?);
            } else if journal.shared.iter().any(|name| shared.contains(&name.as_str())) {
                journal.open(cluster).await?.restore_shared(cluster).await?;
            }
        }
        if self.is_guest {
            if let Some(mut left) = own.take() {
                left.undo(cluster, || {}).await?;
            }
        } else if cluster.settings.reset && inherited == Inheritance::Nothing {
            cluster.reset(namespace, own.take()).await?;
        }
        let mut journal = own.unwrap_or_else(|| Journal::new(namespace));
        if inherited != Inheritance::EnginesAndGateway {
            if journal.serves.take().is_some() {
                journal.store(cluster).await?;
            }
            journal.restore_shared(cluster).await?;
        }
        journal.shared = shared.iter().map(|&name| name.into()).collect();
        Ok(journal)
    }

    /// Allows changes, and creates the namespace.
    pub async fn open(&self, journal: Journal) -> Result<()> {
        *self.journal.lock().await = Some(journal);
        self.ensure_namespace(&self.namespace).await.map(drop)
    }

    pub async fn is_open(&self) -> bool {
        self.journal.lock().await.is_some()
    }

    /// Whether teardown deletes the case's namespace, with all that is in it.
    pub async fn deletes_namespace(&self) -> bool {
        self.journal.lock().await.as_ref().is_some_and(|journal| journal.deletes(&self.namespace))
    }

    /// Objects that name no namespace go to the case's.
    pub async fn apply(&self, objects: &[Object]) -> Result<Vec<ObjectRef>> {
        Ok(self.apply_in_order(objects, false).await?.0)
    }

    /// Also gives the steps that [`Self::take_back`] needs to undo just this, before the case ends.
    pub(crate) async fn apply_for_a_while(&self, objects: &[Object]) -> Result<(Vec<ObjectRef>, Vec<Undo>)> {
        self.apply_in_order(objects, true).await
    }

    pub(crate) async fn take_back(&self, steps: &[Undo]) -> Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        // The journal stays free for other events meanwhile.
        journal::replay(&self.cluster, steps, || {}).await?;
        self.journal.lock().await.as_mut().context("the site is not open")?.forget(&self.cluster, steps).await
    }

    /// There is nothing to undo, since a pod's workload replaces it.
    pub(crate) async fn delete_pod(&self, pod: &Pod, is_graceful: bool) -> Result<()> {
        let params = DeleteParams { grace_period_seconds: (!is_graceful).then_some(0), ..DeleteParams::default() };
        self.cluster.delete(&ObjectRef::of::<Pod>(pod.namespace(), pod.name()), &params).await
    }

    /// Patches someone else's object until the end of the case, and gives it as it then is.
    pub async fn patch(&self, target: &ObjectRef, patch: &Patch<Value>) -> Result<Value> {
        let before = self.cluster.get_existing(target).await?;
        let after = self.cluster.patch(target, patch, Run::Dry).await?;
        self.record(Undo::restore(target, &before, &after)).await?;
        self.cluster.patch(target, patch, Run::Real).await
    }

    /// The same for a patch from a file. A target that names no namespace is looked for in `namespace`.
    pub(crate) async fn patch_from(&self, file: &brixbench_scenario::Patch, namespace: &str) -> Result<ObjectRef> {
        let kind = self.cluster.kind_called(&file.kind).await?;
        let target = kind.at(file.namespace.as_deref().unwrap_or(namespace), &file.name);
        let body = file.body.clone();
        self.patch(&target, &if file.strategic { Patch::Strategic(body) } else { Patch::Merge(body) }).await?;
        Ok(target)
    }

    /// Installs a release that lasts as long as the case. Helm waits for its hooks' pods, and for no others.
    pub(crate) async fn install(&self, helm: &Helm<'_>, release: &Release<'_>) -> Result<Installed> {
        self.record([Undo::Release { namespace: release.namespace.into(), name: release.name.into() }]).await?;
        let hooks = Pods::labelled(release.namespace, "job-name");
        self.cluster.watching(&[hooks], Crashes::Fail, helm.install(release)).await
    }

    /// Removes a release of an earlier case and sees its pods go, so that the next one starts afresh.
    pub(crate) async fn uninstall(&self, helm: &Helm<'_>, name: &str) -> Result<()> {
        for leaving in helm.uninstall(name, &self.namespace).await? {
            self.cluster.await_gone(&leaving).await?;
        }
        Ok(())
    }

    /// Has teardown delete every object of a kind in the case's namespace, whoever made it.
    pub async fn drain_on_teardown(&self, api_version: &str, kind: &str) -> Result<()> {
        self.record([Undo::Drain(ObjectRef::new(api_version, kind, &self.namespace, ""))]).await
    }

    /// The one way round the journal: for what outlives the case, or goes with something that the journal has.
    pub(crate) fn without_undo(&self) -> WithoutUndo<'_> {
        WithoutUndo(&self.cluster)
    }

    pub async fn undo(&self) -> Result<()> {
        // A teardown that hangs or fails is then finished by the deadline.
        self.deadlines.lock().await.clear();
        let Some(journal) = &mut *self.journal.lock().await else { return Ok(()) };
        journal.undo(&self.cluster, || self.cluster.ui.phase(Phase::NamespaceDeletion)).await
    }

    async fn record(&self, steps: impl IntoIterator<Item = Undo>) -> Result<()> {
        self.journal.lock().await.as_mut().context("the site is not open")?.record(&self.cluster, steps).await
    }

    /// Gives the owner whose deadline an object in this namespace goes at.
    async fn owner_in(&self, namespace: &str) -> Result<Option<Value>> {
        let Some(limit) = self.release_after.filter(|_| !namespace.is_empty()) else { return Ok(None) };
        let mut deadlines = self.deadlines.lock().await;
        if !deadlines.contains_key(namespace) {
            let (place, shown) = (Deadline::place(namespace), humantime::format_duration(limit));
            let mut deadline = Err(anyhow!("this user may not manage Jobs"));
            if self.cluster.may_all(namespace, "jobs.batch", MANAGE).await? {
                self.record([Undo::Delete(place.clone())]).await?;
                deadline = Deadline::start(&self.cluster, &place, limit).await;
            }
            match &deadline {
                Ok(_) => self
                    .cluster
                    .ui
                    .note(&format!("if this run dies, the cluster removes what it deployed after {shown}")),
                Err(error) => self.cluster.warn(format!(
                    "if this run dies, what it deployed in {namespace} stays until `brixbench clean`, since {error:#}"
                )),
            }
            deadlines.insert(namespace.into(), deadline.ok());
        }
        Ok(deadlines[namespace].as_ref().map(|deadline| deadline.owner.clone()))
    }

    fn journal_name(&self) -> String {
        format!("{}{}", self.namespace, if self.is_guest { GUEST } else { "" })
    }

    /// A namespace that holds something to keep is itself kept, by this and by every later run.
    async fn keep_namespace(&self, name: &str) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {RESOURCE_POLICY: "keep"}}}));
        self.cluster.patch(&ObjectRef::namespace(name), &patch, Run::Real).await?;
        self.journal.lock().await.as_mut().context("the site is not open")?.spare(&self.cluster, name).await
    }

    /// Waits out one that is terminating. Says whether it is ours, and so is deleted at teardown.
    async fn ensure_namespace(&self, name: &str) -> Result<bool> {
        let target = ObjectRef::namespace(name);
        let mut found = self.cluster.find_namespace(name).await?;
        if found.take_if(|found| found.is_terminating()).is_some() {
            self.cluster.await_gone(&target).await?;
        }
        // Of those that exist, only the case's own is ours to delete: another may be in use by another run.
        let ours = found.as_ref().is_none_or(|found| is_ours(found) && name == self.namespace && !self.is_guest);
        if ours {
            self.record([Undo::Namespace(name.into())]).await?;
        }
        if found.is_none() {
            self.cluster.create_namespace(name).await?;
        }
        Ok(ours)
    }

    async fn apply_in_order(&self, objects: &[Object], is_temporary: bool) -> Result<(Vec<ObjectRef>, Vec<Undo>)> {
        let (first, rest): (Vec<_>, Vec<_>) = objects.iter().partition(|object| comes_first(object));
        let (first, rest) =
            (self.apply_batch(&first, is_temporary).await?, self.apply_batch(&rest, is_temporary).await?);
        Ok(([first.0, rest.0].concat(), [first.1, rest.1].concat()))
    }

    /// A temporary change to an object that exists is taken back, even where the object is ours.
    async fn apply_batch(&self, objects: &[&Object], is_temporary: bool) -> Result<(Vec<ObjectRef>, Vec<Undo>)> {
        let (mut owned, mut steps, mut marked) = (BTreeMap::new(), Vec::new(), Vec::new());
        for &object in objects {
            let target = self.cluster.place(object, &self.namespace).await?;
            let is_namespace = target.kind == "Namespace";
            let home = if is_namespace { &target.name } else { &target.namespace };
            if !home.is_empty() && !owned.contains_key(home) {
                owned.insert(home.clone(), self.ensure_namespace(home).await?);
            }
            if object.is_kept() && owned.get(home) == Some(&true) {
                self.keep_namespace(home).await?;
                owned.insert(home.clone(), false);
            }
            let is_in_own_namespace = owned.get(home) == Some(&true);
            let found =
                if is_in_own_namespace && !is_temporary { None } else { self.cluster.get_json(&target).await? };
            let mut object = object.clone();
            match found {
                // Deleting a CRD would delete everyone's objects of its kind.
                Some(_) if object.is_only_created => continue,
                None if object.is_only_created => {}
                Some(theirs) if is_temporary || !was_created_by_us(&decode::<DynamicObject>(&theirs)?) => {
                    let after = self.cluster.rehearse_apply(&object, &self.namespace).await?;
                    steps.extend(Undo::restore(&target, &theirs, &after));
                }
                _ if is_namespace => {}
                _ => {
                    let labels = &mut object.body["metadata"]["labels"];
                    ensure!(labels.is_object() || labels.is_null(), "the labels of {target} are not a map");
                    labels[CREATED] = "true".into();
                    if !object.is_kept() {
                        if let Some(owner) = self.owner_in(&target.namespace).await? {
                            let owners = &mut object.body["metadata"]["ownerReferences"];
                            *owners = [items(owners), &[owner]].concat().into();
                        }
                        steps.push(Undo::Delete(target));
                    }
                }
            }
            marked.push(object);
        }
        self.record(steps.clone()).await?;
        let mut applied = Vec::new();
        for object in &marked {
            applied.push(self.cluster.apply(object, &self.namespace).await?);
        }
        Ok((applied, steps))
    }
}

/// Changes that nothing takes back.
pub(crate) struct WithoutUndo<'a>(&'a Cluster);

impl WithoutUndo<'_> {
    /// Objects that name no namespace go to `namespace`.
    pub async fn apply(&self, objects: &[Object], namespace: &str) -> Result<()> {
        let (first, rest): (Vec<_>, Vec<_>) = objects.iter().partition(|object| comes_first(object));
        for object in first.into_iter().chain(rest) {
            self.0.apply(object, namespace).await?;
        }
        Ok(())
    }

    pub async fn patch(&self, target: &ObjectRef, patch: &Patch<Value>) -> Result<()> {
        self.0.patch(target, patch, Run::Real).await.map(drop)
    }

    pub async fn install(&self, helm: &Helm<'_>, release: &Release<'_>) -> Result<Installed> {
        helm.install(release).await
    }

    /// Starts a deletion, without waiting for it. The object stays until its pods have gone, so teardown waits for them.
    pub async fn delete(&self, target: &ObjectRef) -> Result<()> {
        self.0.delete(target, &DeleteParams::foreground()).await
    }

    /// Deletes objects and sees them go.
    pub async fn remove(&self, targets: &[ObjectRef]) -> Result<()> {
        for target in targets {
            self.0.delete(target, &DeleteParams::background()).await?;
        }
        for target in targets {
            self.0.await_gone(target).await?;
        }
        Ok(())
    }
}

/// Whether other objects may need it to exist.
fn comes_first(object: &Object) -> bool {
    matches!(object.kind.as_str(), "Namespace" | CRD)
}
