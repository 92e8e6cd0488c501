//! PodMonitors, under the names and jobs that the Go brixbench's dashboards read.

use anyhow::{Context, Result};
use brixbench_model::finding::Warning;
use brixbench_scenario::manifest::Object;
use brixbench_scenario::{OWN_NAMESPACES, Provider, Stack};
use kube::api::Patch;
use serde_json::{Map, Value, json};

use super::{dynamo, llmd};
use crate::Site;
use crate::cluster::objects::{ObjectRef, Run};

const API: &str = "monitoring.coreos.com/v1";
const KIND: &str = "PodMonitor";
/// Volcano Engine's managed Prometheus reads only the monitors that have it.
const VMP_LABEL: &str = "volcengine.vmp";

struct Monitor {
    name: &'static str,
    selector: Value,
    port: &'static str,
    job: &'static str,
}

/// A failure is a warning, unless `BENCHMARK_POD_MONITORING_STRICT` is set.
pub async fn create(site: &Site) -> Result<()> {
    let (settings, ui) = (&site.cluster.settings, &site.cluster.ui);
    if !settings.pod_monitoring {
        return Ok(());
    }
    if !settings.pod_monitoring_strict && site.cluster.find_kind(API, KIND).await?.is_none() {
        ui.note("no PodMonitors: the cluster has no Prometheus operator");
        return Ok(());
    }
    match apply(site).await.context("no PodMonitors") {
        Err(error) if !settings.pod_monitoring_strict => {
            ui.warn(Warning::Deployment(format!("{error:#}")));
            Ok(())
        }
        outcome => outcome,
    }
}

async fn apply(site: &Site) -> Result<()> {
    let (cluster, namespace) = (&site.cluster, site.stack.namespace.as_str());
    for monitor in monitors(&site.stack) {
        let object = monitor.object(namespace)?;
        // In the journal, a monitor that we may not create would be one that teardown may not delete.
        if OWN_NAMESPACES.contains(&namespace) {
            cluster.apply(&object, namespace).await?;
        } else {
            site.apply(&[object], namespace).await?;
        }
    }
    if matches!(site.stack.provider, Provider::Dynamo(_)) {
        for part in ["frontend", "worker", "planner", "router"] {
            let of_chart = ObjectRef::new(API, KIND, namespace, &format!("dynamo-{part}"));
            if cluster.get(&of_chart).await?.is_some() {
                cluster
                    .patch(&of_chart, &Patch::Merge(json!({"metadata": {"labels": {VMP_LABEL: "true"}}})), Run::Real)
                    .await?;
            }
        }
    }
    Ok(())
}

fn monitors(stack: &Stack) -> Vec<Monitor> {
    let monitor = |name, selector, port, job| Monitor { name, selector, port, job };
    let labelled = |key: &str, value: &str| json!({"matchLabels": {key: value}});
    let engines = json!({"matchLabels": common_labels(stack)});
    match stack.provider {
        Provider::Plain(_) => vec![monitor("vllm", engines, "http", "brixbench-vllm")],
        Provider::Aibrix(_) => {
            vec![monitor("aibrix-vllm", labelled("model.aibrix.ai/engine", "vllm"), "http", "brixbench-vllm")]
        }
        Provider::Llmd(_) => {
            let router = labelled("llm-d-router-gateway", &format!("{}-epp", llmd::RELEASE));
            vec![
                monitor("llmd-vllm", engines, "modelserver", "llmd-vllm"),
                monitor("llmd-epp", router, "metrics", "llmd-epp"),
            ]
        }
        Provider::Dynamo(_) => {
            let frontend = dynamo::frontend(stack);
            let names: Vec<_> = dynamo::components(stack)
                .iter()
                .map(|component| component.name)
                .filter(|name| *name != frontend)
                .collect();
            let workers = json!({"matchExpressions": [{"key": dynamo::COMPONENT, "operator": "In", "values": names}]});
            vec![
                monitor("dynamo-vllm-worker", workers.clone(), "system", "dynamo-vllm-worker"),
                monitor("dynamo-frontend", labelled(dynamo::COMPONENT, frontend), "http", "dynamo-vllm-frontend"),
                // Only the workers that run the block manager have this port.
                monitor("dynamo-kvbm", workers, "kvbm-metrics", "dynamo-kvbm"),
            ]
        }
    }
}

/// Those that the pods of all the manifest's workloads share.
fn common_labels(stack: &Stack) -> Map<String, Value> {
    let workloads = stack.manifest.objects.iter().filter(|object| object.is_workload());
    let all = workloads.filter_map(|object| object.body["spec"]["template"]["metadata"]["labels"].as_object().cloned());
    let shared =
        all.reduce(|some, others| some.into_iter().filter(|(key, value)| others.get(key) == Some(value)).collect());
    shared.unwrap_or_default()
}

impl Monitor {
    fn object(&self, namespace: &str) -> Result<Object> {
        let labels =
            json!({VMP_LABEL: "true", "app.kubernetes.io/part-of": "brixbench", "brixbench.aibrix.ai/managed": "true"});
        let endpoint = json!({
            "port": self.port, "path": "/metrics", "interval": "15s", "honorLabels": true,
            "relabelings": [{"action": "replace", "targetLabel": "job", "replacement": self.job}],
        });
        Object::new(json!({
            "apiVersion": API, "kind": KIND,
            "metadata": {"name": format!("brixbench-{}-metrics", self.name), "labels": labels},
            "spec": {"namespaceSelector": {"matchNames": [namespace]}, "selector": self.selector, "podMetricsEndpoints": [endpoint]},
        }))
    }
}
