use std::time::Duration;

use brixbench_deploy::cluster::{Editor, Inheritance, ObjectRef, decode};
use brixbench_scenario::manifest::Object;
use k8s_openapi::ByteString;
use kube::api::Patch;
use rstest::rstest;
use serde_json::{Value, json};

use crate::deploy::api_server::*;

const JOURNALS: &str = "/api/v1/namespaces/state/secrets";
const JOURNAL: &str = "/api/v1/namespaces/state/secrets/brixbench-journal.bench";
const NAMESPACE: &str = "/api/v1/namespaces/bench";
const CONFIG: &str = "/api/v1/namespaces/bench/configmaps/config";
const STORMS: &str = "/apis/orchestration.aibrix.ai/v1alpha1/namespaces/bench/stormservices";
const STORM: &str = "/apis/orchestration.aibrix.ai/v1alpha1/namespaces/bench/stormservices/engine";
const ROUTING: &str = "/api/v1/namespaces/shared/configmaps/routing";
const CREATED: &str = "brixbench.aibrix.ai/created";

fn config() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "config"}})
}

fn storm() -> Value {
    json!({"apiVersion": "orchestration.aibrix.ai/v1alpha1", "kind": "StormService", "metadata": {"name": "engine"}})
}

fn namespace() -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "bench"}})
}

fn ours(mut object: Value) -> Value {
    object["metadata"]["labels"] = json!({CREATED: "true"});
    object
}

fn routing(uid: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "routing", "uid": uid}, "data": data})
}

fn delete_step(object: &Value) -> Value {
    let (api_version, kind, name) = (&object["apiVersion"], &object["kind"], &object["metadata"]["name"]);
    json!({"delete": {"apiVersion": api_version, "kind": kind, "namespace": "bench", "name": name}})
}

fn secret_of(journal: &Value) -> Value {
    json!({"data": {"journal.json": ByteString(journal.to_string().into())}})
}

fn journal_in(secret: &Value) -> Value {
    let stored: ByteString = decode(&secret["data"]["journal.json"]).unwrap();
    serde_json::from_slice(&stored.0).unwrap()
}

fn steps_in(secret: &Value) -> Value {
    journal_in(secret)["steps"].take()
}

/// A reset and an opening where the namespace is someone else's.
fn opening_a_foreign_namespace() -> Vec<Step> {
    let found = step("GET", NAMESPACE, ok(&namespace()));
    vec![step("GET", JOURNALS, list(&[])), found.clone(), found]
}

/// The beginning of a reset that finds a journal, in someone else's namespace.
fn finding(secret: Value) -> Vec<Step> {
    vec![step("GET", JOURNALS, list(&[secret])), step("GET", NAMESPACE, ok(&namespace()))]
}

fn finding_steps(steps: &[Value]) -> Vec<Step> {
    finding(secret_of(&json!({"version": 2, "namespace": "bench", "shared": [], "steps": steps})))
}

async fn open(server: &ApiServer) -> Editor {
    let editor = Editor::new(&server.cluster(), "bench");
    editor.open(editor.reset(&["shared"], Inheritance::Nothing).await.unwrap()).await.unwrap();
    editor
}

async fn reset(server: &ApiServer) -> anyhow::Result<()> {
    Editor::new(&server.cluster(), "bench").reset(&[], Inheritance::Nothing).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn each_change_follows_its_undo_step_and_teardown_goes_backwards() {
    let server = ApiServer::in_order([
        step("GET", JOURNALS, list(&[])),
        step("GET", NAMESPACE, not_found()),
        step("GET", NAMESPACE, not_found()),
        step("PATCH", JOURNAL, Reply::Echo),
        step("POST", "/api/v1/namespaces", Reply::Echo),
        step("GET", "/api/v1/namespaces/bench/serviceaccounts", list(&[json!({"metadata": {"name": "default"}})])),
        step("GET", NAMESPACE, ok(&ours(namespace()))),
        step("PATCH", JOURNAL, Reply::Echo),
        step("PATCH", CONFIG, Reply::Echo),
        step("PATCH", STORM, Reply::Echo),
        // Teardown sees the custom resource go before it deletes anything else.
        step("DELETE", STORM, deleted()),
        step("GET", STORM, ok(&storm())),
        step("GET", STORMS, list(&[storm()])),
        step("WATCH", STORMS, Reply::Events(vec![event("DELETED", &storm())])),
        step("DELETE", CONFIG, deleted()),
        step("GET", NAMESPACE, ok(&ours(namespace()))),
        step("DELETE", NAMESPACE, ok(&ours(namespace()))),
        step("GET", NAMESPACE, not_found()),
        step("DELETE", JOURNAL, deleted()),
    ]);
    let editor = open(&server).await;
    editor.apply(&[config(), storm()].map(|body| Object::new(body).unwrap())).await.unwrap();
    editor.undo().await.unwrap();

    server.assert_done();
    let stored: Vec<_> = server.bodies("PATCH", JOURNAL).iter().map(steps_in).collect();
    let first = json!({"namespace": "bench"});
    assert_eq!(stored, [json!([first]), json!([first, delete_step(&config()), delete_step(&storm())])]);
    assert_eq!(server.bodies("PATCH", CONFIG), [ours(config())]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_changed_where_the_journal_cannot_be_written() {
    let mut script = opening_a_foreign_namespace();
    script.extend([
        step("GET", NAMESPACE, ok(&namespace())),
        step("GET", CONFIG, not_found()),
        step("PATCH", JOURNAL, failure(403, "Forbidden", "secrets is forbidden")),
    ]);
    let server = ApiServer::in_order(script);
    let applied = open(&server).await.apply(&[Object::new(config()).unwrap()]).await;

    server.assert_done();
    assert!(error_of(applied).ends_with("secrets is forbidden"));
}

/// The journal of a run that set `a` and `b` from `old` to `new`, and was killed while it sent that change.
async fn journal_of_a_killed_run() -> Value {
    let mut script = opening_a_foreign_namespace();
    script.extend([
        step("GET", ROUTING, ok(&routing("1", json!({"a": "old", "b": "old"})))),
        step("DRY-RUN", ROUTING, ok(&routing("1", json!({"a": "new", "b": "new"})))),
        step("PATCH", JOURNAL, Reply::Echo),
        step("PATCH", ROUTING, Reply::Silence),
    ]);
    let server = ApiServer::in_order(script);
    let editor = open(&server).await;
    let target = ObjectRef::new("v1", "ConfigMap", "shared", "routing");
    let patch = Patch::Merge(json!({"data": {"a": "new", "b": "new"}}));
    tokio::time::timeout(Duration::from_secs(1), editor.patch(&target, &patch)).await.unwrap_err();
    server.assert_done();
    server.bodies("PATCH", JOURNAL).remove(0)
}

#[rstest]
#[case::killed_before_the_change(routing("1", json!({"a": "old", "b": "old"})))]
#[case::reinstalled_since(routing("2", json!({"a": "new", "b": "new"})))]
#[tokio::test(start_paused = true)]
async fn an_object_that_does_not_have_our_change_is_not_written(#[case] current: Value) {
    let mut script = finding(journal_of_a_killed_run().await);
    script.extend([step("GET", ROUTING, ok(&current)).repeated(), step("DELETE", JOURNAL, deleted())]);
    let server = ApiServer::in_order(script);
    reset(&server).await.unwrap();
    server.assert_done();
}

#[tokio::test(start_paused = true)]
async fn a_field_that_someone_sets_during_the_restore_stays_and_is_named() {
    let (as_left, edited) = (json!({"a": "new", "b": "new"}), json!({"a": "new", "b": "theirs"}));
    let restored = routing("1", json!({"a": "old", "b": "theirs"}));
    let mut script = finding(journal_of_a_killed_run().await);
    script.extend([
        step("GET", ROUTING, ok(&routing("1", as_left.clone()))),
        step("GET", ROUTING, ok(&routing("1", as_left))),
        step("PUT", ROUTING, conflict()),
        step("GET", ROUTING, ok(&routing("1", edited))),
        step("PUT", ROUTING, Reply::Echo),
        step("GET", ROUTING, ok(&restored)),
        step("GET", "/api/v1/namespaces/shared/configmaps", list(std::slice::from_ref(&restored))),
        step("DELETE", JOURNAL, deleted()),
    ]);
    let server = ApiServer::in_order(script);
    reset(&server).await.unwrap();

    server.assert_done();
    assert_eq!(server.bodies("PUT", ROUTING)[1], restored);
    let warning = "warning: someone else has since set these of ConfigMap shared/routing, so they stay: data.b";
    assert!(server.said().contains(&warning.into()), "{:?}", server.said());
}

#[tokio::test(start_paused = true)]
async fn a_strangers_object_and_namespace_in_the_place_of_ours_are_not_deleted() {
    let mut script = finding_steps(&[json!({"namespace": "other"}), delete_step(&config())]);
    script.extend([
        step("GET", CONFIG, ok(&config())),
        step("GET", "/api/v1/namespaces/other", ok(&json!({"metadata": {"name": "other"}}))),
        step("DELETE", JOURNAL, deleted()),
    ]);
    let server = ApiServer::in_order(script);
    reset(&server).await.unwrap();
    server.assert_done();
}

/// A reset up to its first wait for an object that a finalizer holds, and that object.
fn meeting_a_finalizer() -> (Vec<Step>, Value) {
    let mut held = ours(storm());
    held["metadata"]["finalizers"] = json!(["aibrix.ai/hold"]);
    held["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    let mut script = finding_steps(&[delete_step(&storm())]);
    script.extend([
        step("GET", STORM, ok(&ours(storm()))),
        step("DELETE", STORM, ok(&held)),
        step("GET", STORM, ok(&held)),
        step("GET", STORMS, list(std::slice::from_ref(&held))),
        step("GET", STORM, ok(&held)),
    ]);
    (script, held)
}

#[tokio::test(start_paused = true)]
async fn a_stuck_finalizer_is_named_and_the_journal_stays() {
    let server = ApiServer::in_order(meeting_a_finalizer().0);
    let error = error_of(reset(&server).await);

    server.assert_done();
    assert!(error.contains("\n  StormService bench/engine is held by aibrix.ai/hold\n"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_stuck_finalizer_is_stripped_on_request() {
    let (mut script, held) = meeting_a_finalizer();
    script.extend([
        step("PATCH", STORM, ok(&held)),
        step("GET", STORMS, list(&[])),
        step("DELETE", JOURNAL, deleted()),
    ]);
    let server = ApiServer::in_order(script);
    let cluster = server.cluster_with(|settings| settings.strip_finalizers = true);
    Editor::new(&cluster, "bench").reset(&[], Inheritance::Nothing).await.unwrap();

    server.assert_done();
    assert_eq!(server.bodies("PATCH", STORM), [json!({"metadata": {"finalizers": null}})]);
}

#[tokio::test(start_paused = true)]
async fn the_first_releases_journal_restores_a_shared_gateway_for_a_case_in_another_namespace() {
    const GATEWAYS: &str = "/apis/apps/v1/namespaces/aibrix-system/deployments";
    let journal: Value = serde_json::from_str(include_str!("../../fixtures/format-1/journal.json")).unwrap();
    let saved = &journal["steps"][2]["restore"]["saved"];
    let image = "/spec/template/spec/containers/0/image";
    let mut changed = saved.clone();
    *changed.pointer_mut(image).unwrap() = "ours".into();
    let mut ready = saved.clone();
    ready["status"] = json!({"observedGeneration": 3, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let gateway = format!("{GATEWAYS}/aibrix-gateway-plugins");
    let its_secret = format!("{JOURNALS}/brixbench-journal.brixbench-adhoc");
    let server = ApiServer::in_order([
        step("GET", JOURNALS, list(&[secret_of(&journal)])),
        step("GET", &gateway, ok(&changed)),
        step("GET", &gateway, ok(&changed)),
        step("GET", &gateway, ok(&changed)),
        step("PUT", &gateway, Reply::Echo),
        step("GET", &gateway, ok(saved)),
        step("GET", GATEWAYS, list(&[ready])),
        step("PATCH", &its_secret, Reply::Echo),
    ]);
    let cluster = server.cluster_with(|settings| settings.reset = false);
    Editor::new(&cluster, "bench").reset(&["aibrix-system"], Inheritance::Nothing).await.unwrap();

    server.assert_done();
    assert_eq!(server.bodies("PUT", &gateway)[0].pointer(image), saved.pointer(image));
    let mut rest = journal["steps"].clone();
    rest.as_array_mut().unwrap().remove(2);
    assert_eq!(steps_in(&server.bodies("PATCH", &its_secret)[0]), rest);
}

#[tokio::test(start_paused = true)]
async fn a_change_in_a_journal_of_9b96212_is_taken_back_and_the_rest_is_stored_in_version_2() {
    const CONFIGS: &str = "/api/v1/namespaces/kube-public/configmaps";
    let mut journal: Value =
        serde_json::from_str(include_str!("../../fixtures/format-1-9b96212/journal.json")).unwrap();
    journal["shared"] = json!(["kube-public"]);
    let saved = &journal["steps"][1]["restore"]["saved"];
    let mut changed = saved.clone();
    // Someone else has changed the timeout since. Only the stored change can tell that from our own work.
    changed["data"] = json!({"algorithm": "prefix-cache", "blockSize": "128", "timeout": "60"});
    let (config, its_secret) = (format!("{CONFIGS}/routing"), format!("{JOURNALS}/brixbench-journal.brixbench-adhoc"));
    let server = ApiServer::in_order([
        step("GET", JOURNALS, list(&[secret_of(&journal)])),
        step("GET", &config, ok(&changed)),
        step("GET", &config, ok(&changed)),
        step("PUT", &config, Reply::Echo),
        step("GET", &config, ok(saved)),
        step("GET", CONFIGS, list(std::slice::from_ref(saved))),
        step("PATCH", &its_secret, Reply::Echo),
    ]);
    let cluster = server.cluster_with(|settings| settings.reset = false);
    Editor::new(&cluster, "bench").reset(&["kube-public"], Inheritance::Nothing).await.unwrap();

    server.assert_done();
    assert_eq!(server.bodies("PUT", &config)[0]["data"], json!({"algorithm": "random", "timeout": "60"}));
    journal["steps"].as_array_mut().unwrap().remove(1);
    journal["version"] = 2.into();
    assert_eq!(journal_in(&server.bodies("PATCH", &its_secret)[0]), journal);
}

#[tokio::test(start_paused = true)]
async fn a_journal_holds_only_what_was_changed_of_an_object() {
    let target = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shared", "name": "routing"});
    let (before, after) = (json!({"data": {"a": "old", "b": "old"}}), json!({"data": {"a": "new", "b": "new"}}));
    let restore = json!({"target": target, "uid": "1", "change": {"before": before, "after": after, "owners": []}});
    assert_eq!(steps_in(&journal_of_a_killed_run().await), json!([{"restore": restore}]));
}

#[tokio::test(start_paused = true)]
async fn a_journal_of_a_later_version_is_refused_and_nothing_is_undone() {
    let journal = json!({"version": 3, "namespace": "bench", "shared": [], "steps": [delete_step(&config())]});
    let server = ApiServer::in_order([step("GET", JOURNALS, list(&[secret_of(&journal)]))]);
    let error = error_of(reset(&server).await);

    server.assert_done();
    assert!(error.starts_with("cannot read Secret state/brixbench-journal.bench: it has version 3"), "{error}");
}
