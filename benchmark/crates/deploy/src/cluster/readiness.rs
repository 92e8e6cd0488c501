//! Whether an object is ready. These are plain predicates; the waiting is elsewhere.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::{DaemonSetStatus, DeploymentStatus};
use serde_json::Value;

use super::{CRD, decode, items};

#[derive(Debug, PartialEq)]
pub enum Check<T> {
    Ready(T),
    /// With the state, for people.
    Waiting(String),
}

impl<T> Check<T> {
    pub fn ready_with(found: Option<T>, otherwise: impl Into<String>) -> Self {
        found.map_or_else(|| Self::Waiting(otherwise.into()), Self::Ready)
    }
}

impl Check<()> {
    pub fn ready_if(is_ready: bool, otherwise: impl Into<String>) -> Self {
        if is_ready { Self::Ready(()) } else { Self::Waiting(otherwise.into()) }
    }
}

/// Gives the message of an object's condition, if that condition is true.
pub fn true_condition<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let is_true = |condition: &&Value| condition["type"] == name && condition["status"] == "True";
    Some(items(&object["status"]["conditions"]).iter().find(is_true)?["message"].as_str().unwrap_or_default())
}

/// How many the spec of a custom workload asks for.
pub fn replicas(spec: &Value) -> u64 {
    spec["replicas"].as_u64().unwrap_or(1)
}

/// Whether a workload has all its replicas ready, at its newest spec. Kinds with no such state are ready as they exist.
pub fn of(kind: &str, object: Option<&Value>) -> Result<Check<()>> {
    let Some(object) = object else { return Ok(Check::Waiting("it does not exist".into())) };
    let ready_once = |name| Check::ready_if(true_condition(object, name).is_some(), format!("it is not {name}"));
    Ok(match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" | "LeaderWorkerSet" => rollout(kind, object)?,
        "Job" => match true_condition(object, "Failed") {
            Some(failure) => bail!("it failed: {failure}"),
            None => ready_once("Complete"),
        },
        "Pod" if object["status"]["phase"] != "Succeeded" => ready_once("Ready"),
        CRD => ready_once("Established"),
        _ => Check::Ready(()),
    })
}

/// Whether a custom resource says anything against being ready, in the words that most controllers use.
pub fn of_custom(object: Option<&Value>) -> Check<()> {
    let Some(object) = object else { return Check::Waiting("it does not exist".into()) };
    let status = &object["status"];
    if status["observedGeneration"].as_u64().is_some_and(|seen| Some(seen) < object["metadata"]["generation"].as_u64())
    {
        return Check::Waiting("its controller has not seen it yet".into());
    }
    let wanted = object["spec"]["replicas"].as_u64().unwrap_or(0);
    let ready = status["readyReplicas"].as_u64().unwrap_or(wanted);
    Check::ready_if(ready >= wanted, format!("{ready} of {wanted} replicas are ready"))
}

/// The other workloads report under the same names as a Deployment, except that a DaemonSet has its own counts.
fn rollout(kind: &str, object: &Value) -> Result<Check<()>> {
    let status = decode::<Option<DeploymentStatus>>(&object["status"])?.unwrap_or_default();
    // A LeaderWorkerSet need not report a generation.
    let observed = status.observed_generation.or((kind == "LeaderWorkerSet").then_some(i64::MAX));
    if observed < object["metadata"]["generation"].as_i64() {
        return Ok(Check::Waiting("its controller has not seen it yet".into()));
    }
    // The ServiceAccount of a new namespace comes a moment after it.
    if let Some(failure) = true_condition(object, "ReplicaFailure").filter(|text| !text.contains("serviceaccount")) {
        bail!("its pods are refused: {failure}");
    }
    let mut wanted = decode(&object["spec"]["replicas"]).unwrap_or(1);
    let (ready, updated, existing) = match kind {
        "Deployment" => (status.available_replicas, status.updated_replicas, status.replicas),
        "ReplicaSet" => (status.ready_replicas, status.replicas, status.replicas),
        "DaemonSet" => {
            let status = decode::<Option<DaemonSetStatus>>(&object["status"])?.unwrap_or_default();
            wanted = status.desired_number_scheduled;
            (status.number_available, status.updated_number_scheduled, Some(wanted))
        }
        _ => (status.ready_replicas, status.updated_replicas, status.replicas),
    };
    let [ready, updated, existing] = [ready, updated, existing].map(Option::unwrap_or_default);
    if ready < wanted {
        return Ok(Check::Waiting(format!("{ready} of {wanted} replicas are ready")));
    }
    Ok(Check::ready_if(updated >= wanted && existing <= updated, "old replicas are still there"))
}
