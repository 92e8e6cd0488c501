//! Whose a namespace is, and seeing things really go.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use brixbench_scenario::OWN_NAMESPACES;
use brixbench_scenario::manifest::RESOURCE_POLICY;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::{DeleteParams, DynamicObject, Patch, PostParams};
use serde_json::json;

use super::write::Run;
use super::{Check, Cluster, Meta, ObjectRef, decode, to_json, true_condition};

/// On what brixbench created, as opposed to what it found and changed.
pub const CREATED: &str = "brixbench.aibrix.ai/created";
/// What controllers get before finalizers are stripped, where that is asked for.
const STRIP_AFTER: Duration = Duration::from_secs(15);

pub fn was_created_by_us(object: &impl Meta) -> bool {
    object.label(CREATED) == Some("true")
}

/// Whether a teardown or a reset deletes it.
pub fn is_ours(namespace: &impl Meta) -> bool {
    is_for_cases(namespace) && !is_kept(namespace)
}

pub fn is_for_cases(namespace: &impl Meta) -> bool {
    OWN_NAMESPACES.contains(&namespace.name()) || was_created_by_us(namespace)
}

pub fn is_kept(object: &impl Meta) -> bool {
    object.annotation(RESOURCE_POLICY) == Some("keep")
}

impl Cluster {
    /// One that this user may not even look at is given as a blank, and so counts as someone else's.
    pub(crate) async fn find_namespace(&self, name: &str) -> Result<Option<Namespace>> {
        let target = ObjectRef::namespace(name);
        let api = self.api(&target).await?;
        let answer = self.request_unless(403, || api.get_opt(name)).await;
        match answer.with_context(|| format!("cannot read {target}"))? {
            Some(found) => decode(&to_json(&found)),
            None => Ok(Some(Namespace::default())),
        }
    }

    pub(super) async fn create_namespace(&self, name: &str) -> Result<()> {
        let api = self.api(&ObjectRef::namespace(name)).await?;
        let body =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {CREATED: "true"}}});
        let (params, body) = (PostParams::default(), decode(&body)?);
        let created = self.request_unless(409, || api.create(&params, &body)).await;
        created.with_context(|| format!("cannot create namespace {name}"))?;
        // Pods are refused until it is there. Without the right to see it, their controllers retry.
        let _ = self.await_ready(&ObjectRef::of::<ServiceAccount>(name, "default"), Duration::from_secs(30)).await;
        Ok(())
    }

    /// Starts to delete a namespace if it is ours, and says whether there is one to wait for.
    pub(super) async fn delete_own_namespace(&self, name: &str) -> Result<bool> {
        let target = ObjectRef::namespace(name);
        let Some(namespace) = self.find_namespace(name).await?.filter(is_ours) else { return Ok(false) };
        if !namespace.is_terminating() {
            self.delete(&target, &DeleteParams::background()).await?;
        }
        Ok(true)
    }

    /// Waits until a deleted object is absent, or names what holds it.
    pub(super) async fn await_gone(&self, target: &ObjectRef) -> Result<()> {
        let Some(object) = self.get::<DynamicObject>(target).await? else { return Ok(()) };
        let gone = |found: Option<&DynamicObject>| match found {
            Some(found) if found.uid() == object.uid() => Ok(Check::Waiting(why_still_there(target, found))),
            _ => Ok(Check::Ready(())),
        };
        let limit = self.settings.teardown_timeout;
        if self.settings.strip_finalizers && self.wait_for(target, limit.min(STRIP_AFTER), gone).await.is_err() {
            for (blocker, finalizers) in self.blockers(target).await? {
                self.warn(format!("stripping the finalizers {finalizers} from {blocker}"));
                self.patch(&blocker, &Patch::Merge(json!({"metadata": {"finalizers": null}})), Run::Real).await?;
            }
        }
        let Err(late) = self.wait_for(target, limit, gone).await else { return Ok(()) };
        let blockers = self.blockers(target).await.with_context(|| format!("{late:#}"))?;
        let held: String = blockers.iter().map(|(blocker, by)| format!("\n  {blocker} is held by {by}")).collect();
        bail!("{late:#}{held}\n  mend its controller, or run `BENCHMARK_STRIP_FINALIZERS=true brixbench clean`")
    }

    /// The object, or for a namespace those in it, that wait on finalizers.
    async fn blockers(&self, target: &ObjectRef) -> Result<Vec<(ObjectRef, String)>> {
        let mut objects = Vec::from_iter(self.get(target).await?.map(|object| (target.clone(), object)));
        if target.kind == "Namespace" {
            for kind in self.all_kinds().await?.into_iter().filter(|kind| kind.namespaced) {
                // Some kinds cannot be listed, or not by this user.
                let found = self.list_kind(&kind.resource.api_version, &kind.resource.kind, &target.name).await;
                for object in found.unwrap_or_default() {
                    objects.push((kind.at(&target.name, object.name()), object));
                }
            }
        }
        objects.retain(|(_, object)| object.is_terminating());
        Ok(objects.into_iter().filter_map(|(place, object)| Some((place, finalizers(&object)?))).collect())
    }
}

fn finalizers(object: &DynamicObject) -> Option<String> {
    object.metadata.finalizers.as_ref().filter(|names| !names.is_empty()).map(|names| names.join(", "))
}

fn why_still_there(target: &ObjectRef, object: &DynamicObject) -> String {
    let causes = ["NamespaceFinalizersRemaining", "NamespaceDeletionDiscoveryFailure", "NamespaceContentRemaining"];
    if target.kind == "Namespace"
        && let Some(message) = causes.iter().find_map(|name| true_condition(&object.data, name))
    {
        return message.into();
    }
    finalizers(object).map_or("it is terminating".into(), |names| format!("it waits on the finalizers {names}"))
}
