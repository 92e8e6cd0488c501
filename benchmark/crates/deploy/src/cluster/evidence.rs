//! Resource YAML with its secrets removed, and what ran.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use brixbench_model::PodFacts;
use brixbench_store::{files, redact};
use serde_json::{Value, json};

use super::{Cluster, Container, Meta, Node, ObjectRef, Pod, pod};

/// Node labels that name the GPU: of NVIDIA's and AMD's operators, GKE, and Karpenter on AWS.
const GPU_LABELS: [&str; 4] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
];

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
        let mut gpu_types = BTreeMap::new();
        let mut facts = Vec::new();
        for pod in pods {
            let (node, gpus) = (pod::node(pod), pod::gpus(pod));
            let gpu_node = node.filter(|_| gpus > 0);
            if let Some(node) = gpu_node.filter(|node| !gpu_types.contains_key(node)) {
                gpu_types.insert(node, self.gpu_type(node).await);
            }
            let image = |container: &Container| {
                let id = pod::status_of(pod, &container.name).map_or("", |status| &status.image_id);
                Some((container.image.clone()?, id.rsplit('@').next()?.into()))
            };
            facts.push(PodFacts {
                name: pod.name().into(),
                namespace: pod.namespace().into(),
                gpu_type: gpu_node.and_then(|node| gpu_types[node].clone()),
                node: node.map(Into::into),
                gpus,
                restarts: pod::restarts(pod),
                images: pod::containers(pod).iter().filter_map(image).collect(),
            });
        }
        facts
    }

    async fn gpu_type(&self, node: &str) -> Option<String> {
        let node = self.get::<Node>(&ObjectRef::of::<Node>("", node)).await.unwrap_or_else(|error| {
            self.warn(format!("the GPU type is not recorded: {error:#}"));
            None
        })?;
        GPU_LABELS.iter().find_map(|key| node.label(key)).map(Into::into)
    }
}
