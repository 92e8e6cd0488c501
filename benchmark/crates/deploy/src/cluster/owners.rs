//! Following `ownerReferences`, which tell whose a pod is whatever kind made it.

use anyhow::Result;
use brixbench_scenario::manifest::{Fields, Object};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::DynamicObject;

use super::{Cluster, Meta, ObjectRef, Pod};

/// A pod, its ReplicaSet, its Deployment and a few layers of operators.
const MAX_DEPTH: usize = 8;

impl Cluster {
    /// Whether one of `roots` owns the object, directly or through others. With no roots, every object counts.
    pub(super) async fn descends_from(&self, object: &impl Meta, roots: &[ObjectRef]) -> bool {
        let is_root =
            |owner: &OwnerReference| roots.iter().any(|root| root.kind == owner.kind && root.name == owner.name);
        let mut owners = object.meta().owner_references.clone().unwrap_or_default();
        for _ in 0..MAX_DEPTH {
            if roots.is_empty() || owners.iter().any(is_root) {
                return true;
            }
            for owner in std::mem::take(&mut owners) {
                owners.extend(self.owners_of(&owner, object.namespace()).await);
            }
        }
        false
    }

    /// Gives the highest of a pod's owners that can be restarted, with its fields.
    pub(crate) async fn workload_of(&self, pod: &Pod) -> Result<Option<(ObjectRef, Fields)>> {
        let (mut owners, mut highest) = (pod.metadata.owner_references.clone().unwrap_or_default(), None);
        for _ in 0..MAX_DEPTH {
            let Some(owner) = owners.iter().find(|owner| owner.controller == Some(true)) else { break };
            let target = ObjectRef::new(&owner.api_version, &owner.kind, pod.namespace(), &owner.name);
            if let Ok(Some(found)) = self.get_json(&target).await {
                let fields = Fields::of_pod(&Object::new(found)?, |label| pod.label(label));
                highest = fields.pod_metadata.is_some().then_some((target, fields)).or(highest);
            }
            owners = self.owners_of(owner, pod.namespace()).await;
        }
        Ok(highest)
    }

    /// One that this user may not read is someone else's, and leads nowhere.
    async fn owners_of(&self, object: &OwnerReference, namespace: &str) -> Vec<OwnerReference> {
        if let Some(known) = self.owners.lock().get(&object.uid) {
            return known.clone();
        }
        let found = self
            .get::<DynamicObject>(&ObjectRef::new(&object.api_version, &object.kind, namespace, &object.name))
            .await;
        let owners = found.ok().flatten().and_then(|found| found.metadata.owner_references).unwrap_or_default();
        self.owners.lock().insert(object.uid.clone(), owners.clone());
        owners
    }
}
