//! What an object's status means. These are plain predicates; the waiting is elsewhere.

use anyhow::{Result, bail};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub enum Check<T> {
    Ready(T),
    /// With the state, for people.
    Waiting(String),
}

/// Whether a workload has all its replicas ready, at its newest spec. Kinds with no such state are ready as they exist.
pub fn of(kind: &str, object: Option<&Value>) -> Result<Check<()>> {
    let Some(object) = object else { return Ok(Check::Waiting("it does not exist".into())) };
    let status = &object["status"];
    let count = |key: &str| status[key].as_u64().unwrap_or(0);
    let replicas = object["spec"]["replicas"].as_u64().unwrap_or(1);
    let (wanted, ready, updated, existing) = match kind {
        "Deployment" => (replicas, count("availableReplicas"), count("updatedReplicas"), count("replicas")),
        "StatefulSet" | "LeaderWorkerSet" => {
            (replicas, count("readyReplicas"), count("updatedReplicas"), count("replicas"))
        }
        "ReplicaSet" => (replicas, count("readyReplicas"), count("replicas"), count("replicas")),
        "DaemonSet" => {
            let wanted = count("desiredNumberScheduled");
            (wanted, count("numberAvailable"), count("updatedNumberScheduled"), wanted)
        }
        "Job" => {
            return match condition(object, "Failed") {
                Some(failed) => bail!("it failed: {failed}"),
                None => Ok(has(object, "Complete")),
            };
        }
        "Pod" if status["phase"] == "Succeeded" => return Ok(Check::Ready(())),
        "Pod" => return Ok(has(object, "Ready")),
        "CustomResourceDefinition" => return Ok(has(object, "Established")),
        _ => return Ok(Check::Ready(())),
    };
    // A LeaderWorkerSet need not report a generation.
    let observed = status["observedGeneration"].as_u64().or((kind == "LeaderWorkerSet").then_some(u64::MAX));
    if observed < object["metadata"]["generation"].as_u64() {
        return Ok(Check::Waiting("its controller has not seen it yet".into()));
    }
    // The ServiceAccount of a new namespace comes a moment after it.
    if let Some(failure) = condition(object, "ReplicaFailure").filter(|message| !message.contains("serviceaccount")) {
        bail!("its pods are refused: {failure}");
    }
    Ok(match () {
        () if ready < wanted => Check::Waiting(format!("{ready} of {wanted} replicas are ready")),
        () if updated < wanted || existing > updated => Check::Waiting("old replicas are still there".into()),
        () => Check::Ready(()),
    })
}

/// The message of a condition that is true.
pub fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|condition| condition["type"] == name && condition["status"] == "True")?;
    Some(found["message"].as_str().unwrap_or_default())
}

fn has(object: &Value, name: &str) -> Check<()> {
    condition(object, name).map_or_else(|| Check::Waiting(format!("it is not {name}")), |_| Check::Ready(()))
}

/// What stands between a pod and its work. Its phase alone says Pending or Running through all of these.
#[derive(Debug, PartialEq)]
pub enum Trouble {
    /// An autoscaler may end it.
    Unscheduled(String),
    /// The kubelet will try again, and that may work.
    Retrying(String),
    /// It ended in failure, for good or too many times.
    Crashed(String),
    Hopeless(String),
}

pub fn trouble(pod: &Value, restart_budget: u32) -> Option<Trouble> {
    let status = &pod["status"];
    for container in container_statuses(pod) {
        let name = container["name"].as_str().unwrap_or_default();
        let waiting = &container["state"]["waiting"];
        let said = || format!("container {name}: {}", reason_and_message(waiting));
        match waiting["reason"].as_str().unwrap_or_default() {
            "InvalidImageName" | "ErrImageNeverPull" => return Some(Trouble::Hopeless(said())),
            "ErrImagePull" | "ImagePullBackOff" | "CreateContainerConfigError" | "CreateContainerError" => {
                return Some(Trouble::Retrying(said()));
            }
            _ => {}
        }
        let restarts = container["restartCount"].as_u64().unwrap_or(0);
        let exit = &container["state"]["terminated"];
        let never_restarts = pod["spec"]["restartPolicy"] == "Never";
        let has_exited = exit.is_object() && (exit["exitCode"] != 0 || (restarts > 0 && exit["reason"] != "Completed"));
        let is_down = has_exited || waiting["reason"] == "CrashLoopBackOff";
        if is_down && (never_restarts || restarts >= restart_budget.into()) {
            let loops =
                if never_restarts { String::new() } else { format!(" is in a crash loop ({restarts} restarts): it") };
            return Some(Trouble::Crashed(format!("container {name}{loops} {}", last_exit(container))));
        }
    }
    if status["phase"] == "Failed" {
        return Some(Trouble::Crashed(reason_and_message(status)));
    }
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let unscheduled =
        conditions.find(|condition| condition["type"] == "PodScheduled" && condition["status"] == "False");
    unscheduled.map(|condition| Trouble::Unscheduled(reason_and_message(condition)))
}

pub fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|key| pod["status"][key].as_array()).flatten()
}

pub fn restarts(pod: &Value) -> u64 {
    container_statuses(pod).filter_map(|container| container["restartCount"].as_u64()).sum()
}

/// Such as `exited with code 137 (OOMKilled)`.
pub fn last_exit(container: &Value) -> String {
    let exit =
        [&container["state"]["terminated"], &container["lastState"]["terminated"]].into_iter().find(|e| e.is_object());
    exit.map_or("exited".into(), |exit| format!("exited with code {} ({})", exit["exitCode"], reason_and_message(exit)))
}

fn reason_and_message(state: &Value) -> String {
    let parts: Vec<_> = ["reason", "message"].iter().filter_map(|key| state[key].as_str()).map(str::trim).collect();
    if parts.is_empty() { "no reason given".into() } else { parts.join(": ") }
}
