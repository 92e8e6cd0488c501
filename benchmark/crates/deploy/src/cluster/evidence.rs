//! Logs and resource YAML, with secrets removed.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use brixbench_model::finding::Warning;
use brixbench_model::redact::Redactor;
use brixbench_model::run::PodFacts;
use brixbench_model::{files, text};
use serde_json::{Value, json};

use super::Cluster;
use super::objects::ObjectRef;
use super::pod_watch::{name_of, namespace_of};
use super::readiness::{container_statuses, restarts};
use super::survey::gpu_count;
use crate::all_ok;

/// Node labels that name the GPU: of NVIDIA's and AMD's operators, GKE, and Karpenter on AWS.
const GPU_LABELS: [&str; 4] = [
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
];

pub fn write_yaml(path: &Path, mut object: Value, redactor: &mut Redactor) -> Result<()> {
    redactor.value(&mut object);
    drop_managed_fields(&mut object);
    files::write(path, redactor.scrub(&serde_yaml::to_string(&object)?))
}

pub fn list_of(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn drop_managed_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.shift_remove("managedFields");
    }
    object.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(drop_managed_fields);
}

impl Cluster {
    /// What runs in a namespace, and how it is set up. Never its Secrets.
    pub(crate) async fn snapshot(&self, namespace: &str) -> Result<Value> {
        let core = ["ConfigMap", "Service", "Pod", "Event"].map(|kind| ("v1", kind));
        let kinds = [("apps/v1", "Deployment"), ("apps/v1", "StatefulSet")].into_iter().chain(core);
        let lists = kinds.map(|(api_version, kind)| self.list(api_version, kind, namespace, ""));
        Ok(list_of(futures::future::try_join_all(lists).await?.concat()))
    }

    /// Every container's log, and before it that of its last run, under headings where there are several.
    pub(crate) async fn whole_log(&self, pod: &Value) -> Result<String> {
        let mut parts = Vec::new();
        for container in container_statuses(pod) {
            let name = container["name"].as_str().unwrap_or_default();
            let state = &container["state"];
            // The node keeps an earlier run's log only for a while.
            if container["lastState"]["terminated"].is_object()
                && let Ok(log) = self.log(pod, name, true).await
            {
                parts.push((format!("{name}, previous run"), log));
            }
            if state["running"].is_object() || state["terminated"].is_object() {
                parts.push((name.into(), self.log(pod, name, false).await?));
            }
        }
        parts.retain(|(_, log)| !log.is_empty());
        Ok(match &mut parts[..] {
            [(_, only)] => std::mem::take(only),
            parts => parts.iter().map(|(heading, log)| format!("==> {heading} <==\n{log}\n")).collect(),
        })
    }

    pub(crate) async fn save_logs(&self, pods: &[Value], folder: &Path, redactor: &Redactor) -> Result<()> {
        let save = async |pod: &Value| {
            let path = folder.join(format!("{}.log", text::slug(name_of(pod))));
            let log =
                self.whole_log(pod).await.map_err(|error| error.context(format!("no log of pod {}", name_of(pod))))?;
            files::write(&path, redactor.scrub(&log))
        };
        all_ok(futures::future::join_all(pods.iter().map(save)).await)
    }

    pub(crate) async fn pod_facts(&self, pods: &[Value]) -> Vec<PodFacts> {
        let mut gpu_types = BTreeMap::new();
        let mut facts = Vec::new();
        for pod in pods {
            let node = pod["spec"]["nodeName"].as_str().map(String::from);
            let containers = || pod["spec"]["containers"].as_array().into_iter().flatten();
            let gpus = containers().map(|container| gpu_count(&container["resources"]["limits"])).sum();
            if let Some(node) = node.as_ref().filter(|node| gpus > 0 && !gpu_types.contains_key(*node)) {
                gpu_types.insert(node.clone(), self.gpu_type(node).await);
            }
            let image = |container: &Value| {
                let status = container_statuses(pod).find(|status| status["name"] == container["name"]);
                let id = status.and_then(|status| status["imageID"].as_str()).unwrap_or_default();
                Some((container["image"].as_str()?.into(), id.rsplit('@').next()?.into()))
            };
            facts.push(PodFacts {
                name: name_of(pod).into(),
                namespace: namespace_of(pod).into(),
                gpu_type: node.as_ref().filter(|_| gpus > 0).and_then(|node| gpu_types.get(node).cloned()).flatten(),
                node,
                gpus,
                restarts: restarts(pod).try_into().unwrap_or(u32::MAX),
                images: containers().filter_map(image).collect(),
            });
        }
        facts
    }

    async fn gpu_type(&self, node: &str) -> Option<String> {
        let node = self.get(&ObjectRef::new("v1", "Node", "", node)).await;
        let node = node
            .inspect_err(|error| self.ui.warn(Warning::Deployment(format!("the GPU type is not recorded: {error:#}"))))
            .ok()??;
        GPU_LABELS.iter().find_map(|label| node["metadata"]["labels"][label].as_str()).map(Into::into)
    }
}
