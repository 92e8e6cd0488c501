//! What a pod's spec and status mean.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, PodCondition};

use super::{Container, Meta, Pod};

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

fn condition<'a>(pod: &'a Pod, name: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|found| found.type_ == name && found.status == status)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready", "True").is_some()
}

/// Whether it is ready, and not on its way out.
pub fn serves(pod: &Pod) -> bool {
    is_ready(pod) && !pod.is_terminating()
}

/// The seconds from its creation until it became ready.
pub fn startup_s(pod: &Pod) -> Option<f64> {
    let ready_at = condition(pod, "Ready", "True")?.last_transition_time.as_ref()?.0;
    Some(ready_at.duration_since(pod.metadata.creation_timestamp.as_ref()?.0).as_secs_f64())
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn containers(pod: &Pod) -> &[Container] {
    pod.spec.as_ref().map_or(&[], |spec| &spec.containers)
}

/// Of the init containers, and then of the others.
pub fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

pub fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    statuses(pod).find(|status| status.name == container)
}

pub fn restarts(pod: &Pod) -> u32 {
    statuses(pod).map(|container| container.restart_count.unsigned_abs()).sum()
}

pub fn is_running(container: &ContainerStatus) -> bool {
    container.state.as_ref().is_some_and(|state| state.running.is_some())
}

pub fn waiting(container: &ContainerStatus) -> Option<&ContainerStateWaiting> {
    container.state.as_ref()?.waiting.as_ref()
}

pub fn exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

pub fn previous_exit(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.last_state.as_ref()?.terminated.as_ref()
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

pub fn trouble(pod: &Pod, restart_budget: u32) -> Option<Trouble> {
    let never_restarts = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() == Some("Never"));
    for container in statuses(pod) {
        let (name, restarts) = (&container.name, container.restart_count.unsigned_abs());
        let ContainerStateWaiting { reason, message } = waiting(container).cloned().unwrap_or_default();
        let said = || format!("container {name}: {}", reason_and_message(&reason, &message));
        let is_down = match reason.as_deref().unwrap_or_default() {
            "InvalidImageName" | "ErrImageNeverPull" => return Some(Trouble::Hopeless(said())),
            "ErrImagePull" | "ImagePullBackOff" | "CreateContainerConfigError" | "CreateContainerError" => {
                return Some(Trouble::Retrying(said()));
            }
            "CrashLoopBackOff" => true,
            _ => exit(container).is_some_and(|exit| {
                exit.exit_code != 0 || (restarts > 0 && exit.reason.as_deref() != Some("Completed"))
            }),
        };
        if is_down && never_restarts {
            return Some(Trouble::Crashed(format!("container {name} {}", last_exit(container))));
        }
        if is_down && restarts >= restart_budget {
            let cause =
                format!("container {name} is in a crash loop ({restarts} restarts): it {}", last_exit(container));
            return Some(Trouble::Crashed(cause));
        }
    }
    let status = pod.status.as_ref()?;
    if phase(pod) == "Failed" {
        return Some(Trouble::Crashed(reason_and_message(&status.reason, &status.message)));
    }
    let unscheduled = condition(pod, "PodScheduled", "False")?;
    Some(Trouble::Unscheduled(reason_and_message(&unscheduled.reason, &unscheduled.message)))
}

/// How a container that ran in `old` has ended since.
pub fn stopped_since(old: &Pod, pod: &Pod) -> Option<String> {
    let has_restarted = restarts(pod) > restarts(old);
    let stopped = statuses(pod).find(|container| {
        let has_ended = exit(container).is_some() || (has_restarted && container.restart_count != 0);
        has_ended && status_of(old, &container.name).is_some_and(is_running)
    })?;
    Some(format!("container {} {}", stopped.name, last_exit(stopped)))
}

/// Such as `exited with code 137 (OOMKilled)`.
fn last_exit(container: &ContainerStatus) -> String {
    let Some(exit) = exit(container).or(previous_exit(container)) else { return "exited".into() };
    format!("exited with code {} ({})", exit.exit_code, reason_and_message(&exit.reason, &exit.message))
}

fn reason_and_message(reason: &Option<String>, message: &Option<String>) -> String {
    let parts: Vec<_> = reason.iter().chain(message).map(|text| text.trim()).collect();
    if parts.is_empty() { "no reason given".into() } else { parts.join(": ") }
}
