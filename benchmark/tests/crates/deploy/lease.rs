use std::time::Duration;

use brixbench_deploy::cluster::Locks;
use serde_json::{Value, json};

use crate::deploy::api_server::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/state/leases";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/state/leases/brixbench-lock.bench";
/// A lease's age is read from the real clock, so these are far from any day on which the tests run.
const LAPSED: &str = "2001-01-01T00:00:00.000000Z";
const FRESH: &str = "2999-01-01T00:00:00.000000Z";

fn theirs(renewed: &str) -> Value {
    json!({
        "metadata": {"name": "brixbench-lock.bench", "uid": "theirs", "resourceVersion": "7"},
        "spec": {"holderIdentity": "ann", "acquireTime": LAPSED, "renewTime": renewed, "leaseDurationSeconds": 180},
    })
}

fn taking_a_free_lease() -> Vec<Step> {
    vec![step("GET", LEASE, not_found()), step("POST", LEASES, Reply::Echo)]
}

async fn acquire(server: &ApiServer) -> anyhow::Result<Locks> {
    let mut locks = Locks::new(&server.cluster(), "a test");
    locks.acquire("bench").await?;
    Ok(locks)
}

/// The lease that this process writes, as the server then has it.
async fn ours() -> Value {
    let server = ApiServer::in_order(taking_a_free_lease());
    acquire(&server).await.unwrap();
    let mut lease = server.bodies("POST", LEASES).remove(0);
    lease["metadata"]["uid"] = "ours".into();
    lease["spec"]["acquireTime"] = LAPSED.into();
    lease
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_another_run_holds_is_refused_with_its_holder() {
    let server = ApiServer::in_order([step("GET", LEASE, ok(&theirs(FRESH)))]);
    let error = error_of(acquire(&server).await);

    server.assert_done();
    assert_eq!(
        error,
        "namespace bench is in use by ann, since 2001-01-01T00:00:00Z; if that run is dead, its lock lapses within 180 s"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_lease_is_taken_over_at_the_version_that_was_read() {
    let server = ApiServer::in_order([step("GET", LEASE, ok(&theirs(LAPSED))), step("PUT", LEASE, Reply::Echo)]);
    acquire(&server).await.unwrap();

    server.assert_done();
    let written = server.bodies("PUT", LEASE).remove(0);
    assert_eq!(written["metadata"]["resourceVersion"], "7");
    assert!(written["spec"]["holderIdentity"].as_str().unwrap().ends_with("(a test)"));
    assert_ne!(written["spec"]["acquireTime"], LAPSED);
}

#[tokio::test(start_paused = true)]
async fn the_lease_of_a_dead_process_on_this_machine_is_taken_over_at_once() {
    let mut lease = theirs(FRESH);
    lease["metadata"]["annotations"] = ours().await["metadata"]["annotations"].take();
    // Above the kernel's highest process id.
    lease["metadata"]["annotations"]["brixbench.aibrix.ai/pid"] = i32::MAX.to_string().into();
    let server = ApiServer::in_order([step("GET", LEASE, ok(&lease)), step("PUT", LEASE, Reply::Echo)]);
    acquire(&server).await.unwrap();
    server.assert_done();
}

#[tokio::test(start_paused = true)]
async fn the_loser_of_a_race_for_a_lease_is_told_who_won() {
    let server = ApiServer::in_order([
        step("GET", LEASE, not_found()),
        step("POST", LEASES, failure(409, "AlreadyExists", "it already exists")),
        step("GET", LEASE, ok(&theirs(FRESH))),
    ]);
    let error = error_of(acquire(&server).await);

    server.assert_done();
    assert!(error.contains("in use by ann"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_and_then_released_by_its_uid() {
    let lease = ours().await;
    let mut script = taking_a_free_lease();
    script.extend([
        step("GET", LEASE, ok(&lease)),
        step("PUT", LEASE, Reply::Echo),
        step("GET", LEASE, ok(&lease)),
        step("DELETE", LEASE, deleted()),
    ]);
    let server = ApiServer::in_order(script);
    let locks = acquire(&server).await.unwrap();
    tokio::time::sleep(Duration::from_secs(15)).await;
    locks.release().await;

    server.assert_done();
    assert_eq!(server.bodies("PUT", LEASE)[0]["spec"]["acquireTime"], LAPSED);
    assert_eq!(server.bodies("DELETE", LEASE)[0]["preconditions"]["uid"], "ours");
    assert_eq!(server.said(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_fails_the_check_and_is_not_released() {
    let mut script = taking_a_free_lease();
    script.push(step("GET", LEASE, ok(&theirs(FRESH))).repeated());
    let server = ApiServer::in_order(script);
    let locks = acquire(&server).await.unwrap();
    let error = error_of(locks.verify().await);
    locks.release().await;

    server.assert_done();
    assert!(error.starts_with("this run has lost its lock: namespace bench is in use by ann"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_was_lost_for_a_while_fails_the_check() {
    let mut script = taking_a_free_lease();
    script.push(step("GET", LEASE, ok(&theirs(FRESH))));
    script.extend(taking_a_free_lease());
    let server = ApiServer::in_order(script);
    let locks = acquire(&server).await.unwrap();
    tokio::time::sleep(Duration::from_secs(15)).await;
    let error = error_of(locks.verify().await);

    server.assert_done();
    assert_eq!(error, "another run took this run's lock for a while");
}
