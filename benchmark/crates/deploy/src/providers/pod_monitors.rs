//! PodMonitors, under the names and jobs that the Go brixbench's dashboards read.

use anyhow::{Context, Result};
use brixbench_scenario::Stack;
use brixbench_scenario::manifest::Object;
use kube::api::Patch;
use serde_json::{Value, json};

use crate::cluster::ObjectRef;
use crate::site::{Site, pod_labels};

const API: &str = "monitoring.coreos.com/v1";
const KIND: &str = "PodMonitor";
/// Volcano Engine's managed Prometheus reads only the monitors that have it.
const VMP_LABEL: &str = "volcengine.vmp";

pub enum Monitor {
    Own(Value),
    /// One that a chart may have installed, which only gets our label.
    OfChart(&'static str),
}

impl Monitor {
    pub fn new(stack: &Stack, name: &str, selector: Value, port: &str, job: &str) -> Self {
        let labels =
            json!({VMP_LABEL: "true", "app.kubernetes.io/part-of": "brixbench", "brixbench.aibrix.ai/managed": "true"});
        let endpoint = json!({
            "port": port, "path": "/metrics", "interval": "15s", "honorLabels": true,
            "relabelings": [{"action": "replace", "targetLabel": "job", "replacement": job}],
        });
        let namespaces = json!({"matchNames": [stack.namespace]});
        Self::Own(json!({
            "apiVersion": API, "kind": KIND,
            "metadata": {"name": format!("brixbench-{name}-metrics"), "labels": labels},
            "spec": {"namespaceSelector": namespaces, "selector": selector, "podMetricsEndpoints": [endpoint]},
        }))
    }
}

/// A failure is a warning, unless `BENCHMARK_POD_MONITORING_STRICT` is set.
pub async fn create(site: &Site, monitors: Vec<Monitor>) -> Result<()> {
    let (settings, ui) = (&site.cluster.settings, &site.cluster.ui);
    if !settings.pod_monitoring_strict && site.cluster.find_kind(API, KIND).await?.is_none() {
        ui.note("no PodMonitors: the cluster has no Prometheus operator");
        return Ok(());
    }
    match apply(site, monitors).await.context("no PodMonitors") {
        Err(error) if !settings.pod_monitoring_strict => site.cluster.warn(format!("{error:#}")),
        outcome => outcome?,
    }
    Ok(())
}

async fn apply(site: &Site, monitors: Vec<Monitor>) -> Result<()> {
    let namespace = site.stack.namespace.as_str();
    for monitor in monitors {
        match monitor {
            // In the journal, a monitor that we may not create would be one that teardown may not delete.
            Monitor::Own(body) if site.editor.deletes_namespace().await => {
                site.editor.without_undo().apply(&[Object::new(body)?], namespace).await?;
            }
            Monitor::Own(body) => site.editor.apply(&[Object::new(body)?]).await.map(drop)?,
            Monitor::OfChart(name) => {
                let target = ObjectRef::new(API, KIND, namespace, name);
                if site.cluster.exists(&target).await? {
                    let label = Patch::Merge(json!({"metadata": {"labels": {VMP_LABEL: "true"}}}));
                    site.editor.without_undo().patch(&target, &label).await?;
                }
            }
        }
    }
    Ok(())
}

pub fn labelled(key: &str, value: &str) -> Value {
    json!({"matchLabels": {key: value}})
}

/// Selects by the labels that the pods of all the manifest's workloads share.
pub fn engines(stack: &Stack) -> Value {
    let workloads = stack.manifest.objects.iter().filter(|object| object.is_workload());
    let mut all = workloads.filter_map(pod_labels);
    let mut shared = all.next().unwrap_or_default();
    for labels in all {
        shared.retain(|key, value| labels.get(key) == Some(value));
    }
    json!({"matchLabels": shared})
}
