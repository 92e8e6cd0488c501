//! What a pod's spec and status mean.

use brixbench_model::Startup;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, EnvVar, PodCondition,
};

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

/// Divides the start of a ready pod. Its times are in whole seconds, by the clocks of the cluster.
pub fn startup(pod: &Pod) -> Option<Startup> {
    let time = |name: &str| Some(condition(pod, name, "True")?.last_transition_time.as_ref()?.0);
    let (created, scheduled, ready) =
        (pod.metadata.creation_timestamp.as_ref()?.0, time("PodScheduled")?, time("Ready")?);
    let started =
        |container: &ContainerStatus| Some(container.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0);
    let running = statuses(pod).filter_map(started).max()?;
    let between = |from: Timestamp, to: Timestamp| Some(to.duration_since(from).as_secs_f64().max(0.0));
    Some(Startup {
        scheduling_s: between(created, scheduled),
        image_pull_s: between(scheduled, running),
        model_load_s: between(running, ready),
        ..Startup::default()
    })
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn containers(pod: &Pod) -> &[Container] {
    pod.spec.as_ref().map_or(&[], |spec| &spec.containers)
}

/// Whether it has ended for good, and so holds nothing of its node.
pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// Whether it is a worker of an engine that spans several pods, and not that engine's leader.
pub fn is_follower(pod: &Pod) -> bool {
    let is_worker = pod.label("leaderworkerset.sigs.k8s.io/worker-index").is_some_and(|index| index != "0")
        || pod.label("ray.io/node-type") == Some("worker");
    // A rank is often a variable, whose value the spec does not show.
    is_worker || command_words(pod).any(|word| word == "--headless" || word.starts_with("--node-rank"))
}

/// Whether its server listens on the pod's own address alone, which a port-forward does not reach.
pub fn listens_on_its_own_address(pod: &Pod) -> bool {
    let is_address = |variable: &&EnvVar| {
        let field = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
        field.is_some_and(|field| field.field_path.starts_with("status.podIP"))
    };
    let variables: Vec<_> = containers(pod).iter().flat_map(|it| it.env.iter().flatten()).filter(is_address).collect();
    let words: Vec<_> = command_words(pod).flat_map(|word| word.split('=')).collect();
    words.array_windows().any(|[flag, host]| *flag == "--host" && variables.iter().any(|it| host.contains(&it.name)))
}

fn command_words(pod: &Pod) -> impl Iterator<Item = &str> {
    let texts = containers(pod).iter().flat_map(|container| container.command.iter().chain(&container.args).flatten());
    texts.flat_map(|text| text.split_whitespace())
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
    // The kubelet stops a native sidecar once the pod's work is done, and its exit code then says nothing.
    let own = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let is_done = own.map(|container| exit(container).is_some()).reduce(|a, b| a && b) == Some(true);
    let initializers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    let sidecars: Vec<_> =
        initializers.filter(|it| it.restart_policy.as_deref() == Some("Always")).map(|it| &it.name).collect();
    for container in statuses(pod).filter(|container| !(is_done && sidecars.contains(&&container.name))) {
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
        if is_down && never_restarts && !sidecars.contains(&name) {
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
