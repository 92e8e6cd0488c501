//! AIBrix's StormService controller. It makes the pods itself, where the real one goes through RoleSets.

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Cluster, is_ready, items, name, replicas, text};

pub async fn reconcile(cluster: &Cluster) -> Result<()> {
    for service in cluster.list("orchestration.aibrix.ai/v1alpha1", "StormService", None, "").await? {
        if cluster.hold(&service, "orchestration.aibrix.ai/stormservice-finalizer").await? {
            sync(cluster, &service).await?;
        }
    }
    Ok(())
}

async fn sync(cluster: &Cluster, service: &Value) -> Result<()> {
    let headless = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name(service)},
        "spec": {"clusterIP": "None", "selector": {"storm-service-name": name(service)}},
    });
    cluster.ensure(service, headless).await?;

    let sets = replicas(&service["spec"]);
    let (mut roles, mut all_ready) = (Vec::new(), true);
    for role in items(&service["spec"]["template"]["spec"]["roles"]) {
        let (wanted, mut ready) = (sets * replicas(role), 0);
        for index in 0..wanted {
            ready +=
                u64::from(is_ready(&cluster.ensure(service, pod(service, role, index % sets, index / sets)).await?));
        }
        all_ready &= ready == wanted;
        roles.push(json!({
            "name": role["name"], "replicas": wanted, "readyReplicas": ready,
            "updatedReplicas": wanted, "updatedReadyReplicas": ready,
        }));
    }
    let revision = format!("{}-1", name(service));
    let status = json!({
        "observedGeneration": service["metadata"]["generation"],
        "replicas": sets, "updatedReplicas": sets, "readyReplicas": if all_ready { sets } else { 0 },
        "currentRevision": revision, "updateRevision": revision, "roleStatuses": roles,
        "conditions": [{"type": if all_ready { "Ready" } else { "Progressing" }, "status": "True"}],
    });
    cluster.set_status(service, status).await
}

fn pod(service: &Value, role: &Value, set: u64, replica: u64) -> Value {
    let role_set = format!("{}-roleset-{set}", name(service));
    let template = &role["template"];
    let mut pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
    pod["metadata"]["name"] = format!("{role_set}-{}-{replica}", text(&role["name"])).into();
    let labels = &mut pod["metadata"]["labels"];
    labels["storm-service-name"] = name(service).into();
    labels["roleset-name"] = role_set.into();
    labels["role-name"] = role["name"].clone();
    pod
}
