//! Dynamo's operator: a graph owns a DynamoComponentDeployment for each component, which owns a Deployment. Both kinds
//! carry its finalizer, so a teardown that removes the operator first hangs here as it does on the real one.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Cluster, items, name, replicas, text};

const API: &str = "nvidia.com/v1alpha1";
const FINALIZER: &str = "nvidia.com/finalizer";

pub async fn reconcile(cluster: &Cluster, namespace: &str) -> Result<()> {
    for component in cluster.list(API, "DynamoComponentDeployment", Some(namespace), "").await? {
        cluster.hold(&component, FINALIZER).await?;
    }
    for graph in cluster.list(API, "DynamoGraphDeployment", Some(namespace), "").await? {
        if cluster.hold(&graph, FINALIZER).await? {
            sync(cluster, &graph).await?;
        }
    }
    Ok(())
}

async fn sync(cluster: &Cluster, graph: &Value) -> Result<()> {
    let (mut services, mut all_ready) = (json!({}), true);
    for Component { name: service, role, replicas, pod } in components(graph) {
        let labels = json!({
            "nvidia.com/dynamo-graph-deployment-name": name(graph),
            "nvidia.com/dynamo-component": service,
            "nvidia.com/dynamo-component-type": role,
        });
        let metadata = json!({"name": format!("{}-{}", name(graph), service.to_lowercase()), "labels": labels});
        let object = |api, kind, spec| json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec});
        let component =
            cluster.ensure(graph, object(API, "DynamoComponentDeployment", json!({"replicas": replicas}))).await?;
        let deployment =
            cluster.ensure(&component, object("apps/v1", "Deployment", deployment(pod, replicas, &labels))).await?;
        if role == "frontend" {
            let ports = json!({"selector": labels, "ports": [{"name": "http", "port": 8000}]});
            cluster.ensure(&component, object("v1", "Service", ports)).await?;
        }
        let ready = deployment["status"]["readyReplicas"].as_u64().unwrap_or(0);
        all_ready &= ready == replicas;
        services[service] = json!({
            "componentKind": "Deployment", "componentName": name(&deployment),
            "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready,
        });
    }
    let (state, ready) = if all_ready { ("successful", "True") } else { ("pending", "False") };
    let conditions = json!([{"type": "Ready", "status": ready}]);
    cluster.set_status(graph, json!({"state": state, "services": services, "conditions": conditions})).await
}

struct Component<'a> {
    name: &'a str,
    role: &'a str,
    replicas: u64,
    pod: Value,
}

/// Of `v1beta1`, or the services of `v1alpha1`. The real operator converts between the two.
fn components(graph: &Value) -> Vec<Component<'_>> {
    let listed = items(&graph["spec"]["components"]).iter().map(|spec| Component {
        name: text(&spec["name"]),
        role: text(&spec["type"]),
        replicas: replicas(spec),
        pod: spec["podTemplate"]["spec"].clone(),
    });
    let mapped = graph["spec"]["services"].as_object().into_iter().flatten().map(|(name, spec)| Component {
        name,
        role: text(&spec["componentType"]),
        replicas: replicas(spec),
        pod: json!({"containers": [spec["extraPodSpec"]["mainContainer"]]}),
    });
    listed.chain(mapped).collect()
}

fn deployment(mut pod: Value, replicas: u64, labels: &Value) -> Value {
    let main = &mut pod["containers"][0];
    main["name"] = "main".into();
    main["readinessProbe"] = json!({"tcpSocket": {"port": 8000}, "periodSeconds": 1});
    json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}})
}
