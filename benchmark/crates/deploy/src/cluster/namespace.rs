//! Whose a namespace is, and seeing things really go.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use brixbench_model::finding::Warning;
use brixbench_scenario::OWN_NAMESPACES;
use kube::api::{DeleteParams, Patch, PostParams};
use serde_json::{Value, json};

use super::objects::{ObjectRef, Run};
use super::pod_watch::{is_leaving, name_of};
use super::readiness::{Check, condition};
use super::{Cluster, has_code, plain};

/// On what brixbench created, as opposed to what it found and changed.
pub const CREATED: &str = "brixbench.aibrix.ai/created";
/// What controllers get before finalizers are stripped, where that is asked for.
const STRIP_AFTER: Duration = Duration::from_secs(15);

pub fn was_created_by_us(object: &Value) -> bool {
    object["metadata"]["labels"][CREATED] == "true"
}

pub fn is_ours(namespace: &Value) -> bool {
    OWN_NAMESPACES.contains(&name_of(namespace)) || was_created_by_us(namespace)
}

impl Cluster {
    /// The namespace, where it exists and will stay. One that is terminating is waited out.
    pub(crate) async fn settled_namespace(&self, name: &str) -> Result<Option<Value>> {
        let target = ObjectRef::namespace(name);
        match self.get(&target).await? {
            Some(namespace) if is_leaving(&namespace) => self.await_gone(&target).await.map(|()| None),
            found => Ok(found),
        }
    }

    pub(crate) async fn create_namespace(&self, name: &str) -> Result<()> {
        let api = self.api(&ObjectRef::namespace(name)).await?;
        let body =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {CREATED: "true"}}});
        let (params, body) = (PostParams::default(), serde_json::from_value(body)?);
        match self.retry(|| api.create(&params, &body)).await {
            Err(error) if !has_code(&error, 409) => {
                return Err(plain(error).context(format!("cannot create namespace {name}")));
            }
            _ => {}
        }
        // Pods are refused until it is there. Without the right to see it, their controllers retry.
        let account = ObjectRef::new("v1", "ServiceAccount", name, "default");
        let _ = self.wait_for(&account, Duration::from_secs(30), |found| super::readiness::of("", found)).await;
        Ok(())
    }

    /// Starts to delete a namespace if it is ours, and says whether there is one to wait for.
    pub(crate) async fn delete_own_namespace(&self, name: &str) -> Result<bool> {
        let target = ObjectRef::namespace(name);
        let Some(namespace) = self.get(&target).await?.filter(is_ours) else { return Ok(false) };
        if !is_leaving(&namespace) {
            self.delete(&target, &DeleteParams::background()).await?;
        }
        Ok(true)
    }

    /// Waits until a deleted object is absent, or names what holds it.
    pub(crate) async fn await_gone(&self, target: &ObjectRef) -> Result<()> {
        let Some(object) = self.get(target).await? else { return Ok(()) };
        let gone = |found: Option<&Value>| {
            let found = found.filter(|found| found["metadata"]["uid"] == object["metadata"]["uid"]);
            Ok(found.map_or(Check::Ready(()), |found| Check::Waiting(why_still_there(found))))
        };
        let limit = self.settings.teardown_timeout;
        if self.settings.strip_finalizers && self.wait_for(target, limit.min(STRIP_AFTER), gone).await.is_err() {
            for (blocker, finalizers) in self.blockers(target).await? {
                self.ui.warn(Warning::Deployment(format!("stripping the finalizers {finalizers} from {blocker}")));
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
                let found = self.list(&kind.resource.api_version, &kind.resource.kind, &target.name, "").await;
                objects.extend(
                    found.into_iter().flatten().map(|object| (kind.at(&target.name, name_of(&object)), object)),
                );
            }
        }
        let held = objects.into_iter().filter(|(_, object)| is_leaving(object));
        Ok(held.filter_map(|(place, object)| Some((place, finalizers(&object)?))).collect())
    }
}

fn finalizers(object: &Value) -> Option<String> {
    let names: Vec<_> = object["metadata"]["finalizers"].as_array()?.iter().filter_map(Value::as_str).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

fn why_still_there(object: &Value) -> String {
    let conditions = ["NamespaceFinalizersRemaining", "NamespaceDeletionDiscoveryFailure", "NamespaceContentRemaining"];
    (conditions.iter().find_map(|name| condition(object, name)).map(String::from))
        .or_else(|| finalizers(object).map(|names| format!("it waits on the finalizers {names}")))
        .unwrap_or("it is terminating".into())
}
