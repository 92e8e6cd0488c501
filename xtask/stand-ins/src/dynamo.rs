//! Dynamo's operator: a graph owns a DynamoComponentDeployment for each service, which owns a Deployment. Both kinds
//! carry its finalizer, so a teardown that removes the operator first hangs here as it does on the real one.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Cluster, name, replicas};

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
    for (service, spec) in graph["spec"]["services"].as_object().into_iter().flatten() {
        let labels = json!({
            "nvidia.com/dynamo-graph-deployment-name": name(graph),
            "nvidia.com/dynamo-component": service,
            "nvidia.com/dynamo-component-type": spec["componentType"],
            "nvidia.com/dynamo-sub-component-type": spec["subComponentType"].as_str().unwrap_or_default(),
        });
        let metadata = json!({"name": format!("{}-{}", name(graph), service.to_lowercase()), "labels": labels});
        let object = |api, kind, spec| json!({"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec});
        let component = cluster.ensure(graph, object(API, "DynamoComponentDeployment", spec.clone())).await?;
        let deployment = cluster.ensure(&component, object("apps/v1", "Deployment", deployment(spec, &labels))).await?;
        if spec["componentType"] == "frontend" {
            let ports = json!({"selector": labels, "ports": [{"name": "http", "port": 8000}]});
            cluster.ensure(&component, object("v1", "Service", ports)).await?;
        }
        let ready = deployment["status"]["readyReplicas"].as_u64().unwrap_or(0);
        all_ready &= ready == replicas(spec);
        services[service] = json!({
            "componentKind": "Deployment", "componentName": name(&deployment),
            "replicas": replicas(spec), "updatedReplicas": replicas(spec), "readyReplicas": ready,
        });
    }
    let (state, ready) = if all_ready { ("successful", "True") } else { ("pending", "False") };
    let conditions = json!([{"type": "Ready", "status": ready}]);
    cluster.set_status(graph, json!({"state": state, "services": services, "conditions": conditions})).await
}

fn deployment(service: &Value, labels: &Value) -> Value {
    let mut main = service["extraPodSpec"]["mainContainer"].clone();
    main["name"] = "main".into();
    main["readinessProbe"] = json!({"tcpSocket": {"port": 8000}, "periodSeconds": 1});
    main["resources"] =
        json!({"limits": {"nvidia.com/gpu": service["resources"]["limits"]["gpu"].as_str().unwrap_or("0")}});
    json!({
        "replicas": replicas(service),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [main]}},
    })
}
