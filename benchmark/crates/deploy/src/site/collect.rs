//! What is kept of a deployment on a cluster.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use brixbench_model::PodFacts;
use brixbench_store::files;

use super::Site;
use crate::cluster::evidence::{list_of, write_yaml};
use crate::cluster::{CRD, Meta, to_json};
use crate::errors::all_ok;

#[derive(Clone, Default)]
pub struct Observed {
    pub pods: Vec<PodFacts>,
    pub stack: BTreeMap<String, String>,
    pub resolved_commit: Option<String>,
}

impl Site {
    /// Stores what it can, and reports what it could not beside what it saw.
    pub(crate) async fn collect(&self, folder: &Path) -> (Observed, Result<()>) {
        let (cluster, state) = (&self.cluster, self.state.lock().clone());
        let mut observed = state.observed;
        let mut results = vec![self.commands.save(&folder.join("commands"))];
        if !self.editor.is_open().await {
            return (observed, all_ok(results));
        }
        let yaml = Path::new(files::RESOURCE_YAML);
        for (path, value) in state.values {
            results.push(write_yaml(&folder.join(path), value));
        }
        for (name, namespace) in state.snapshots {
            let path = folder.join(name).join(format!("{namespace}.yaml"));
            results.push(cluster.snapshot(&namespace).await.and_then(|found| write_yaml(&path, found)));
        }
        let mut objects = self.applied.get().cloned().unwrap_or_default();
        objects.retain(|target| !matches!(target.kind.as_str(), "Secret" | CRD));
        let path_of = |kind: &str, name: &str| yaml.join(files::slug(format!("{kind}-{name}")) + ".yaml");
        let of_manifest = objects.into_iter().map(|target| (path_of(&target.kind, &target.name), target));
        for (path, target) in of_manifest.chain(state.extra_yaml) {
            if let Some(found) = cluster.get_json(&target).await.transpose() {
                results.push(found.and_then(|found| write_yaml(&folder.join(path), found)));
            }
        }
        for (kind, file) in [("Pod", "benchmark-namespace-pods.yaml"), ("Event", "events.yaml")] {
            let found = cluster.list_json("v1", kind, &self.stack.namespace, "").await;
            results.push(found.and_then(|found| write_yaml(&folder.join(yaml).join(file), list_of(found))));
        }
        let others = state.others.into_iter().map(|(role, pods)| (role, vec![pods]));
        for (role, selections) in std::iter::once(("engine", self.engine_pods())).chain(others) {
            let saved = async {
                let pods = cluster.pods(&selections).await?;
                observed.pods.extend(cluster.pod_facts(&pods).await);
                for pod in pods.iter().filter(|_| role != "engine") {
                    let path = folder.join(yaml).join(format!("{role}-pod-{}.yaml", pod.name()));
                    write_yaml(&path, to_json(pod))?;
                }
                let logs = folder.join(format!("{role}-logs"));
                let departed = if role == "engine" { self.lives.lock().save_departed(&pods, &logs) } else { Ok(()) };
                cluster.save_logs(&pods, &logs).await.and(departed)
            };
            results.push(saved.await);
        }
        (observed, all_ok(results))
    }
}
