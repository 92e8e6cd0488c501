use std::time::Duration;

use brixbench_deploy::cluster::{ObjectRef, Pods};
use serde_json::{Value, json};

use crate::deploy::api_server::*;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/bench/deployments";
const PODS: &str = "/api/v1/namespaces/bench/pods";
const EVENTS: &str = "/api/v1/namespaces/bench/events";
const LOG: &str = "/api/v1/namespaces/bench/pods/engine-0/log";

fn deployment(available: u32) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "engine", "generation": 1},
        "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "engine"}}},
        "status": {"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": available},
    })
}

fn pod(container: &str) -> Value {
    let mut container: Value = serde_yaml::from_str(container).unwrap();
    container["name"] = "vllm".into();
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "engine-0", "namespace": "bench", "uid": "1"},
        "status": {"containerStatuses": [container]},
    })
}

fn running() -> Value {
    pod("{state: {running: {}}}")
}

fn unpulled() -> Value {
    pod("{state: {waiting: {reason: ImagePullBackOff, message: Back-off pulling image}}}")
}

fn pull_events(pulls: u32, failures: u32) -> Reply {
    list(&[
        json!({"type": "Normal", "reason": "Pulling", "message": "Pulling image \"vllm\"", "count": pulls}),
        json!({"type": "Warning", "reason": "Failed", "message": "Failed to pull image \"vllm\"", "count": failures}),
    ])
}

/// A Deployment that is not ready yet, with its one pod.
fn starting(pod: Value, then: impl IntoIterator<Item = Step>) -> ApiServer {
    let first = [
        step("GET", &format!("{DEPLOYMENTS}/engine"), ok(&deployment(0))),
        step("GET", DEPLOYMENTS, list(&[deployment(0)])),
        step("GET", PODS, list(&[pod])),
    ];
    ApiServer::in_any_order(first.into_iter().chain(then))
}

async fn wait(server: &ApiServer) -> anyhow::Result<Pods> {
    let cluster = server.cluster_with(|settings| {
        settings.ready_timeout = Duration::from_secs(120);
        settings.restart_budget = 2;
    });
    let outcome = cluster.await_rollout(&ObjectRef::new("apps/v1", "Deployment", "bench", "engine")).await;
    server.assert_done();
    outcome
}

#[tokio::test(start_paused = true)]
async fn a_rollout_is_awaited_through_a_restart_within_the_budget() {
    let crashed_once = pod("{restartCount: 1, state: {waiting: {reason: CrashLoopBackOff}}}");
    let ready = step("WATCH", DEPLOYMENTS, Reply::Events(vec![event("MODIFIED", &deployment(1))]));
    assert_eq!(wait(&starting(crashed_once, [ready])).await.unwrap(), Pods::labelled("bench", "app=engine"));
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_ends_the_wait_with_the_exit_the_events_and_the_log() {
    let looping = pod("{restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}},
          lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}");
    let server = starting(
        running(),
        [
            step("WATCH", PODS, Reply::Events(vec![event("MODIFIED", &looping)])),
            step("GET", EVENTS, list(&[json!({"type": "Warning", "reason": "BackOff", "message": "restarting"})])),
            step("GET", LOG, Reply::Body(200, "loading weights\n".into())),
        ],
    );
    assert_eq!(
        error_of(wait(&server).await),
        "pod bench/engine-0: container vllm is in a crash loop (2 restarts): it exited with code 137 (OOMKilled)\n  \
         event: BackOff: restarting\n  | loading weights"
    );
}

#[tokio::test(start_paused = true)]
async fn an_image_that_cannot_be_pulled_ends_the_wait_with_the_cause() {
    let no_log = step("GET", LOG, failure(400, "BadRequest", "container is waiting to start"));
    let server = starting(unpulled(), [step("GET", EVENTS, pull_events(2, 2)).repeated(), no_log]);
    assert_eq!(
        error_of(wait(&server).await),
        "pod bench/engine-0: container vllm: ImagePullBackOff: Back-off pulling image\n  \
         event: Failed: Failed to pull image \"vllm\""
    );
}

#[tokio::test(start_paused = true)]
async fn a_second_pull_that_is_under_way_gets_the_whole_ready_timeout() {
    let server = starting(unpulled(), [step("GET", EVENTS, pull_events(2, 1)).repeated()]);
    assert!(error_of(wait(&server).await).starts_with("gave up on Deployment bench/engine after 2m"));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_gives_the_last_state_that_was_seen() {
    let server = starting(running(), []);
    assert_eq!(error_of(wait(&server).await), "gave up on Deployment bench/engine after 2m: 0 of 1 replicas are ready");
    assert_eq!(server.said(), ["note: waiting for Deployment bench/engine: 0 of 1 replicas are ready"]);
}
