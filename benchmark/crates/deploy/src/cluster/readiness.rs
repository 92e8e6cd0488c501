//! Whether an object is ready. These are plain predicates; the waiting is elsewhere.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::objects::{CRD, Crd, decode, items};

#[derive(Debug, PartialEq)]
pub enum Check<T> {
    Ready(T),
    /// With the state, for people.
    Waiting(String),
}

impl Check<()> {
    pub fn ready_if(is_ready: bool, otherwise: impl Into<String>) -> Self {
        if is_ready { Self::Ready(()) } else { Self::Waiting(otherwise.into()) }
    }
}

/// The message of a status's condition that is true. It is a macro because each kind has a condition type of its own.
macro_rules! true_condition {
    ($status:expr, $name:expr) => {{
        let found = $status.conditions.iter().flatten().find(|found| found.type_ == $name && found.status == "True");
        found.map(|found| found.message.clone().unwrap_or_default())
    }};
}
pub(super) use true_condition;

/// The same for a custom resource.
pub fn custom_condition<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let is_true = |condition: &&Value| condition["type"] == name && condition["status"] == "True";
    Some(items(&object["status"]["conditions"]).iter().find(is_true)?["message"].as_str().unwrap_or_default())
}

/// Whether a workload has all its replicas ready, at its newest spec. Kinds with no such state are ready as they exist.
pub fn of(kind: &str, object: Option<&Value>) -> Result<Check<()>> {
    let Some(object) = object else { return Ok(Check::Waiting("it does not exist".into())) };
    match kind {
        "Deployment" => deployment(decode(object)?).check(),
        "StatefulSet" => stateful_set(decode(object)?).check(),
        "ReplicaSet" => replica_set(decode(object)?).check(),
        "DaemonSet" => daemon_set(decode(object)?).check(),
        "LeaderWorkerSet" => leader_worker_set(object).check(),
        "Job" => {
            let status = decode::<Job>(object)?.status.unwrap_or_default();
            if let Some(failure) = true_condition!(status, "Failed") {
                bail!("it failed: {failure}");
            }
            Ok(Check::ready_if(true_condition!(status, "Complete").is_some(), "it is not Complete"))
        }
        "Pod" => {
            let status = decode::<Pod>(object)?.status.unwrap_or_default();
            let has_succeeded = status.phase.as_deref() == Some("Succeeded");
            Ok(Check::ready_if(has_succeeded || true_condition!(status, "Ready").is_some(), "it is not Ready"))
        }
        CRD => {
            let status = decode::<Crd>(object)?.status.unwrap_or_default();
            Ok(Check::ready_if(true_condition!(status, "Established").is_some(), "it is not Established"))
        }
        _ => Ok(Check::Ready(())),
    }
}

/// A workload's replicas, as its controller reports them.
struct Rollout {
    /// Whether the report is about the newest spec.
    is_current: bool,
    failure: Option<String>,
    wanted: i32,
    ready: i32,
    updated: i32,
    existing: i32,
}

impl Rollout {
    fn check(self) -> Result<Check<()>> {
        let Self { wanted, ready, updated, existing, .. } = self;
        if !self.is_current {
            return Ok(Check::Waiting("its controller has not seen it yet".into()));
        }
        // The ServiceAccount of a new namespace comes a moment after it.
        if let Some(failure) = self.failure.filter(|message| !message.contains("serviceaccount")) {
            bail!("its pods are refused: {failure}");
        }
        if ready < wanted {
            return Ok(Check::Waiting(format!("{ready} of {wanted} replicas are ready")));
        }
        Ok(Check::ready_if(updated >= wanted && existing <= updated, "old replicas are still there"))
    }
}

fn deployment(Deployment { metadata, spec, status }: Deployment) -> Rollout {
    let status = status.unwrap_or_default();
    Rollout {
        is_current: status.observed_generation >= metadata.generation,
        failure: true_condition!(status, "ReplicaFailure"),
        wanted: spec.and_then(|spec| spec.replicas).unwrap_or(1),
        ready: status.available_replicas.unwrap_or(0),
        updated: status.updated_replicas.unwrap_or(0),
        existing: status.replicas.unwrap_or(0),
    }
}

fn stateful_set(StatefulSet { metadata, spec, status }: StatefulSet) -> Rollout {
    let status = status.unwrap_or_default();
    Rollout {
        is_current: status.observed_generation >= metadata.generation,
        failure: true_condition!(status, "ReplicaFailure"),
        wanted: spec.and_then(|spec| spec.replicas).unwrap_or(1),
        ready: status.ready_replicas.unwrap_or(0),
        updated: status.updated_replicas.unwrap_or(0),
        existing: status.replicas,
    }
}

fn replica_set(ReplicaSet { metadata, spec, status }: ReplicaSet) -> Rollout {
    let status = status.unwrap_or_default();
    Rollout {
        is_current: status.observed_generation >= metadata.generation,
        failure: true_condition!(status, "ReplicaFailure"),
        wanted: spec.and_then(|spec| spec.replicas).unwrap_or(1),
        ready: status.ready_replicas.unwrap_or(0),
        updated: status.replicas,
        existing: status.replicas,
    }
}

fn daemon_set(DaemonSet { metadata, status, .. }: DaemonSet) -> Rollout {
    let status = status.unwrap_or_default();
    Rollout {
        is_current: status.observed_generation >= metadata.generation,
        failure: true_condition!(status, "ReplicaFailure"),
        wanted: status.desired_number_scheduled,
        ready: status.number_available.unwrap_or(0),
        updated: status.updated_number_scheduled.unwrap_or(0),
        existing: status.desired_number_scheduled,
    }
}

fn leader_worker_set(set: &Value) -> Rollout {
    let (status, generation) = (&set["status"], set["metadata"]["generation"].as_i64());
    let count = |value: &Value| decode::<i32>(value).ok();
    Rollout {
        // It need not report a generation.
        is_current: status["observedGeneration"].as_i64().is_none_or(|observed| Some(observed) >= generation),
        failure: custom_condition(set, "ReplicaFailure").map(Into::into),
        wanted: count(&set["spec"]["replicas"]).unwrap_or(1),
        ready: count(&status["readyReplicas"]).unwrap_or(0),
        updated: count(&status["updatedReplicas"]).unwrap_or(0),
        existing: count(&status["replicas"]).unwrap_or(0),
    }
}
