//! AIBrix's own kind of workload.

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use crate::Site;
use crate::cluster::{Check, items, replicas, true_condition};

pub async fn await_all(site: &Site) -> Result<()> {
    let cluster = &site.cluster;
    let waits = site.stack.manifest.of_kind("StormService").map(async |object| {
        let target = cluster.place(object, &site.stack.namespace).await?;
        let has_status = |found: Option<&Value>| {
            let seen = found.is_some_and(|found| found["status"].is_object());
            Ok(Check::ready_if(seen, "it has no status; does AIBrix's controller run?"))
        };
        cluster.wait_for(&target, site.notice_limit(), has_status).await?;
        cluster.wait_for(&target, cluster.settings.ready_timeout, |found| Ok(readiness(found))).await
    });
    try_join_all(waits).await.map(drop)
}

/// Whether every role of a StormService has all its pods ready, at the newest spec.
pub fn readiness(service: Option<&Value>) -> Check<()> {
    let Some(service) = service else { return Check::Waiting("it does not exist".into()) };
    let (spec, status) = (&service["spec"], &service["status"]);
    if status["observedGeneration"].as_u64() < service["metadata"]["generation"].as_u64() {
        return Check::Waiting("its controller has not seen it yet".into());
    }
    // The controller reports a passing conflict this way too, so it is no reason to give up.
    if let Some(failure) = true_condition(service, "ReplicaFailure") {
        return Check::Waiting(failure.into());
    }
    let short = |name: &str, status: &Value, wanted: u64| {
        let ready = status["updatedReadyReplicas"].as_u64().unwrap_or(0);
        (ready < wanted).then(|| format!("{name} has {ready} of {wanted} ready"))
    };
    let of_role = |role: &Value| {
        let found = items(&status["roleStatuses"]).iter().find(|found| found["name"] == role["name"]);
        let wanted = replicas(spec).saturating_mul(replicas(role));
        short(&format!("role {}", role["name"].as_str().unwrap_or_default()), found.unwrap_or(&Value::Null), wanted)
    };
    let waiting: Vec<_> = match status.get("roleStatuses") {
        Some(_) => items(&spec["template"]["spec"]["roles"]).iter().filter_map(of_role).collect(),
        // Older controllers count only whole RoleSets.
        None => short("its set of RoleSets", status, replicas(spec)).into_iter().collect(),
    };
    Check::ready_if(waiting.is_empty(), waiting.join(", "))
}
