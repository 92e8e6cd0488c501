//! Resource YAML with its secrets removed, and what ran.

use std::path::Path;

use anyhow::Result;
use brixbench_model::PodFacts;
use brixbench_store::{files, redact};
use serde_json::{Value, json};

use super::{Cluster, Container, Meta, Pod, pod};

pub fn write_yaml(path: &Path, mut object: Value) -> Result<()> {
    redact::json(&mut object);
    drop_managed_fields(&mut object);
    files::write(path, serde_yaml::to_string(&object)?)
}

pub fn list_of(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn drop_managed_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.shift_remove("managedFields");
    }
    if let Some(Value::Array(items)) = object.get_mut("items") {
        items.iter_mut().for_each(drop_managed_fields);
    }
}

impl Cluster {
    /// What runs in a namespace, and how it is set up. Never its Secrets.
    pub(crate) async fn snapshot(&self, namespace: &str) -> Result<Value> {
        let core = ["ConfigMap", "Service", "Pod", "Event"].map(|kind| ("v1", kind));
        let kinds = [("apps/v1", "Deployment"), ("apps/v1", "StatefulSet")].into_iter().chain(core);
        let lists = kinds.map(|(api_version, kind)| self.list_json(api_version, kind, namespace, ""));
        Ok(list_of(futures::future::try_join_all(lists).await?.concat()))
    }

    pub(crate) async fn pod_facts(&self, pods: &[Pod]) -> Vec<PodFacts> {
        let (mut facts, mut claims) = (Vec::new(), Default::default());
        for pod in pods {
            let (node, gpus) = (pod::node(pod), self.gpus(pod, &mut claims).await);
            let image = |container: &Container| {
                let id = pod::status_of(pod, &container.name).map_or("", |status| &status.image_id);
                Some((container.image.clone()?, id.rsplit('@').next()?.into()))
            };
            facts.push(PodFacts {
                name: pod.name().into(),
                namespace: pod.namespace().into(),
                gpu_type: if gpus > 0 { self.gpu_type(pod).await } else { None },
                node: node.map(Into::into),
                gpus,
                restarts: pod::restarts(pod),
                images: pod::containers(pod).iter().filter_map(image).collect(),
            });
        }
        facts
    }
}
