use std::time::Duration;

use brixbench_deploy::cluster::ObjectRef;
use rstest::rstest;
use serde_json::{Value, json};

use crate::deploy::api_server::*;

const JOBS: &str = "/apis/batch/v1/namespaces/bench/jobs";
const JOB: &str = "/apis/batch/v1/namespaces/bench/jobs/job";
const LOST: &str = "note: lost the connection to the API server; trying again";

fn job(conditions: Value) -> Value {
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "status": {"conditions": conditions}})
}

fn running() -> Value {
    job(json!([]))
}

fn complete() -> Value {
    job(json!([{"type": "Complete", "status": "True"}]))
}

fn target() -> ObjectRef {
    ObjectRef::new("batch/v1", "Job", "bench", "job")
}

async fn get(server: &ApiServer) -> anyhow::Result<Option<Value>> {
    server.cluster().get(&target()).await
}

async fn wait(server: &ApiServer) -> anyhow::Result<()> {
    server.cluster().await_ready(&target(), Duration::from_secs(3600)).await
}

#[rstest]
#[case::away_for_two_minutes(vec![Reply::ConnectionRefused; 240], &[LOST])]
#[case::silent(vec![Reply::Silence], &[LOST])]
#[case::back_before_it_has_read_its_roles(vec![Reply::ConnectionRefused, failure(403, "Forbidden", "no")], &[LOST])]
#[case::without_its_store(vec![failure(500, "InternalError", "etcdserver: request timed out")], &[])]
#[case::overloaded(vec![failure(429, "TooManyRequests", "try again later")], &[])]
#[tokio::test(start_paused = true)]
async fn a_request_outlasts_an_outage(#[case] outage: Vec<Reply>, #[case] said: &[&str]) {
    let replies = outage.into_iter().chain([ok(&running())]);
    let server = ApiServer::in_order(replies.map(|reply| step("GET", JOB, reply)));
    assert_eq!(get(&server).await.unwrap(), Some(running()));

    server.assert_done();
    assert_eq!(server.said(), said);
}

#[rstest]
#[case(failure(403, "Forbidden", "the reason"))]
#[case(failure(422, "Invalid", "the reason"))]
#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_tried_again(#[case] refusal: Reply) {
    let server = ApiServer::in_order([step("GET", JOB, refusal)]);
    assert_eq!(error_of(get(&server).await), "cannot read Job bench/job: the reason");
    server.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_request_gives_up_on_a_server_that_stays_away() {
    let server = ApiServer::in_order([step("GET", JOB, Reply::ConnectionRefused).repeated()]);
    assert_eq!(error_of(get(&server).await), "cannot read Job bench/job: connection refused");
    server.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_after_an_outage() {
    let server = ApiServer::in_order([
        step("GET", JOBS, list(&[running()])),
        step("WATCH", JOBS, Reply::Cut),
        step("WATCH", JOBS, Reply::ConnectionRefused),
        step("WATCH", JOBS, Reply::Events(vec![event("MODIFIED", &complete())])),
    ]);
    wait(&server).await.unwrap();

    server.assert_done();
    assert_eq!(server.said(), [LOST]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_whose_version_has_expired_lists_again() {
    let expired = json!({"status": "Failure", "reason": "Expired", "code": 410, "message": "too old resource version"});
    let server = ApiServer::in_order([
        step("GET", JOBS, list(&[running()])),
        step("WATCH", JOBS, Reply::Events(vec![json!({"type": "ERROR", "object": expired})])),
        step("GET", JOBS, list(&[complete()])),
    ]);
    wait(&server).await.unwrap();
    server.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_watch_gives_up_on_a_server_that_stays_away() {
    let server = ApiServer::in_order([
        step("GET", JOBS, list(&[running()])),
        step("WATCH", JOBS, Reply::ConnectionRefused).repeated(),
    ]);
    assert_eq!(error_of(wait(&server).await), "cannot watch the cluster: connection refused");
    server.assert_done();
}
