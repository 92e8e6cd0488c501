//! What the pods of both clients have in common.

use std::path::Path;

use anyhow::Result;
use brixbench_scenario::{ClientPod, Workload};
use brixbench_store::{files, redact};
use serde_json::{Value, json};

use crate::cluster::evidence::{list_of, write_yaml};
use crate::cluster::{Cluster, Meta, Pod, Pods, decode};

/// On a client's pods, with the client's name as its value.
pub const CLIENT_LABEL: &str = "brixbench.aibrix.ai/client";
/// A volume that lives as long as the pod.
pub const SCRATCH: &str = "/brixbench";
const DEFAULT_MODEL_PATH: &str = "/data01/models";
const ROOT: &str = "/root";

/// `prefix-<slug>`, as a DNS label of at most `length` characters.
pub fn pod_name(prefix: &str, run: &str, length: usize) -> String {
    let name: String = format!("{prefix}-{}", files::slug(run)).replace(['.', '_'], "-").chars().take(length).collect();
    name.trim_end_matches('-').into()
}

/// The labels and annotations of the pods of the client called `name`.
pub fn metadata(pod: &ClientPod, name: &str) -> Value {
    let mut metadata = json!({"name": name, "labels": pod.labels});
    metadata["labels"][CLIENT_LABEL] = name.into();
    if !pod.annotations.is_empty() {
        metadata["annotations"] = json!(pod.annotations);
    }
    metadata
}

/// The volumes of a client's pod, and its container's mounts of them.
///
/// The Go brixbench's default folders are mounted only where the load reads from them, since most nodes lack them.
pub fn volumes(workload: &Workload) -> (Vec<Value>, Vec<Value>) {
    let ClientPod { model_host_path, root_host_path, .. } = &workload.pod;
    let written = workload
        .options
        .written()
        .iter()
        .filter(|flag| matches!(flag.name.as_str(), "model" | "tokenizer" | "dataset-path"));
    let paths: Vec<_> = written.flat_map(|flag| &flag.values).collect();
    let if_read = |folder: &'static str| paths.iter().any(|path| Path::new(path).starts_with(folder)).then_some(folder);
    let models = model_host_path.as_deref().or(if_read(DEFAULT_MODEL_PATH)).map(|path| ("model-vol", path, path));
    let root = root_host_path.as_deref().or(if_read(ROOT)).map(|path| ("root", path, ROOT));

    let mut volumes = vec![json!({"name": "scratch", "emptyDir": {}})];
    let mut mounts = vec![json!({"name": "scratch", "mountPath": SCRATCH})];
    for (name, host_path, mount_path) in models.into_iter().chain(root) {
        volumes.push(json!({"name": name, "hostPath": {"path": host_path, "type": "Directory"}}));
        mounts.push(json!({"name": name, "mountPath": mount_path, "readOnly": true}));
    }
    (volumes, mounts)
}

/// Writes the pods' YAML and logs into the case's folder. They come as JSON, so that no field is lost.
pub async fn store_evidence(cluster: &Cluster, pods: &[Value], folder: &Path) -> Result<()> {
    let yaml = if let [only] = pods { only.clone() } else { list_of(pods.to_vec()) };
    write_yaml(&folder.join(files::CLIENT_POD), yaml)?;
    let mut log = String::new();
    for pod in pods {
        let pod: Pod = decode(pod)?;
        if pods.len() > 1 {
            log += &format!("==> {} <==\n", pod.name());
        }
        log += &whole_log(cluster, &pod).await.unwrap_or_else(|error| format!("no log: {error:#}\n"));
    }
    files::write(&folder.join(files::CLIENT_LOG), redact::scrub(&log))
}

/// A client's is short enough for memory.
pub async fn whole_log(cluster: &Cluster, pod: &Pod) -> Result<String> {
    Ok(std::io::read_to_string(cluster.whole_log(pod).await?)?)
}

pub fn pods_called(namespace: &str, name: &str) -> Pods {
    Pods::labelled(namespace, format!("{CLIENT_LABEL}={name}"))
}

/// Kubernetes expands `$(NAME)` in a container's arguments, and reads `$$` as `$`.
pub fn literal(word: &str) -> String {
    word.replace('$', "$$")
}
