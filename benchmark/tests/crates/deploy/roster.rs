//! The engines that were ready must be those that serve, until the end.

use std::time::Duration;

use brixbench_deploy::cluster::{Leeway, Pods};
use rstest::rstest;
use serde_json::{Value, json};

use super::api_server::{ApiServer, Reply, Step, error_of, event, list, step};

const PODS: &str = "/api/v1/namespaces/bench/pods";

fn pod(name: &str, ready: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "bench", "uid": name},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
    })
}

fn both_ready() -> [Value; 2] {
    [pod("a", "True"), pod("b", "True")]
}

fn engines() -> Pods {
    Pods::labelled("bench", "app=engine")
}

fn listing(pods: &[Value]) -> Step {
    step("GET", PODS, list(pods)).repeated()
}

fn no_events() -> Step {
    step("GET", "/api/v1/namespaces/bench/events", list(&[])).repeated()
}

#[rstest]
#[case::lost(vec![pod("a", "True")], "pod bench/b: it was deleted before the load")]
#[case::replaced(vec![pod("a", "True"), pod("c", "False")], "pod bench/b: it was deleted before the load")]
#[case::unready(vec![pod("a", "True"), pod("b", "False")], "pod bench/b: it stopped being ready before the load")]
#[tokio::test(start_paused = true)]
async fn an_engine_that_goes_after_ready_keeps_the_load_from_starting(#[case] now: Vec<Value>, #[case] cause: &str) {
    let at_ready = ApiServer::in_any_order([listing(&both_ready())]).cluster();
    let roster = at_ready.ready_roster(&engines(), Leeway::None).await.unwrap();
    let error = error_of(ApiServer::in_any_order([listing(&now), no_events()]).cluster().call_roll(&roster).await);
    assert!(error.starts_with(cause) && error.contains("`elastic: true`"), "{error}");
}

#[rstest]
#[case::lost(event("DELETED", &pod("b", "True")), "b: it was deleted during the load")]
#[case::unready(event("MODIFIED", &pod("b", "False")), "b: it stopped being ready during the load")]
#[case::added(event("ADDED", &pod("c", "True")), "c: it joined the engines during the load")]
#[tokio::test(start_paused = true)]
async fn a_change_ends_the_load_unless_the_case_is_elastic(
    #[case] change: Value,
    #[case] cause: &str,
    #[values(Leeway::None, Leeway::Elastic)] leeway: Leeway,
) {
    let at_ready = ApiServer::in_any_order([listing(&both_ready())]).cluster();
    let rosters = [at_ready.ready_roster(&engines(), leeway).await.unwrap()];
    let server = ApiServer::in_any_order([
        listing(&both_ready()),
        step("WATCH", PODS, Reply::Events(vec![change])),
        no_events(),
    ]);
    let ended = tokio::time::timeout(Duration::from_secs(60), server.cluster().disturbance(&rosters)).await;
    assert_eq!(ended.is_ok(), leeway == Leeway::None);
    let said = ended.map_or_else(|_| server.said().concat(), |error| error.to_string());
    assert!(said.contains(cause), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_not_ready_yet_is_awaited_although_its_workload_says_so() {
    let cluster = ApiServer::in_any_order([listing(&[pod("a", "True"), pod("b", "False")])]).cluster();
    assert!(error_of(cluster.ready_roster(&engines(), Leeway::None).await).ends_with("b is not ready"));
}
