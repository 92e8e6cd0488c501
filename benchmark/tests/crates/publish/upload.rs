use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use brixbench_publish::{Published, Settings, publish_to};
use brixbench_store::files;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{ObjectStore, ObjectStoreExt};
use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::publish::settings::variables;

pub const AGGREGATE: &str = "aggregates/benchmark_metrics.csv";
pub const INDEX: &str = "index/runs.jsonl";

const POD: &str = "\
kind: Pod
spec: {containers: [{env: [{name: HF_TOKEN, value: hf_in_an_env_pair}, {name: PORT, value: '8000'}]}]}
---
kind: Secret
stringData: {anything: in_a_secret_object}
";

pub fn measured() -> Value {
    let role = |stage, replicas| {
        json!({
            "name": stage, "stage": stage, "replicas": replicas, "tensorParallel": 1, "prefixCaching": true,
            "simulatedSlowdown": 1,
        })
    };
    json!({
        "testcase": "A singlenode", "status": "passed", "provider": "aibrix", "version": "v0.6.0",
        "resolvedCommit": "0123456789abcdef", "benchmarkKind": "vllm-bench",
        "metrics": { "model_id": "qwen", "request_rate": "inf", "completed": 8e6, "median_ttft_ms": 12.5 },
        "provenance": {
            "engineType": "vllm", "workload": { "dataset-name": "prefix_repetition", "prefix-repetition-prefix-len": 512 },
            "topology": { "routing": "pd", "roles": [role("prefill", 2), role("decode", 6)] },
            "pods": [{ "images": { "vllm/vllm-openai:v0.23.0": "sha256:0" } }],
        },
    })
}

pub fn run(id: &str, start_second: u8, results: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| files::write(&folder.path().join(name), text).unwrap();
    let metadata = json!({ "runId": id, "startedAt": format!("2026-03-01T23:30:{start_second:02}Z") });
    let simulated = results[0]["simulated"] == true;
    let cases = results.as_array().unwrap();
    let failed = cases.iter().filter(|case| case["status"] == "failed").count();
    let summary = json!({
        "scenario": "Routing", "generatedAt": "2026-03-02T00:00:00Z", "simulated": simulated, "results": results,
        "caseCount": cases.len(), "successful": cases.len() - failed, "failed": failed,
    });
    write("metadata.json", &metadata.to_string());
    write("summary.json", &summary.to_string());
    write("brixbench.log", "");
    write("inputs/scenario.yaml", "Scenario: Routing");
    write("figures/01.png", "pixels");
    write("a-singlenode/bench_results.json", "{}");
    write("a-singlenode/records.arrow", "rows");
    write("a-singlenode/inputs/gateway-overrides/route.yaml", "kind: HTTPRoute");
    write("a-singlenode/resource-yaml/pods.yaml", POD);
    write("a-singlenode/engine-logs/pod.log", "saw hf_in_an_env_pair, store-secret and --api-key on_a_command_line");
    folder
}

async fn publish(store: &dyn ObjectStore, run: &TempDir, changes: &str) -> Result<Published> {
    let settings = Settings::from_env(variables(&format!("{changes} BENCHMARK_TOS_PREFIX=/")))?;
    publish_to(store, run.path(), &settings).await
}

async fn contents(store: &dyn ObjectStore) -> BTreeMap<String, String> {
    let mut objects = BTreeMap::new();
    for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = store.get(&object.location).await.unwrap().bytes().await.unwrap();
        objects.insert(object.location.to_string(), String::from_utf8(bytes.into()).unwrap());
    }
    objects
}

pub fn rows(aggregate: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(aggregate.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[tokio::test]
async fn each_tier_adds_to_the_one_before() {
    let (store, run) = (InMemory::new(), run("r", 0, json!([measured()])));
    let mut added = Vec::<String>::new();
    for tier in ["minimal", "standard", "full"] {
        publish(&store, &run, &format!("BENCHMARK_PUBLISH_TIER={tier}")).await.unwrap();
        let new: Vec<_> = contents(&store).await.into_keys().filter(|path| !added.contains(path)).collect();
        added.extend(std::iter::once(format!("# {tier}")).chain(new));
    }
    insta::assert_snapshot!(added.join("\n"));
    let stored = contents(&store).await;
    assert_eq!((stored[INDEX].lines().count(), rows(&stored[AGGREGATE]).len()), (1, 1));
}

#[tokio::test]
async fn documents_and_rows_hold_only_what_was_recorded() {
    let of_go = json!({
        "testcase": "b-kv-4p4d", "status": "failed", "error": "=refused hf_in_an_env_pair",
        "metrics": { "completed": 0, "mean_ttft_ms": 0 },
    });
    let store = InMemory::new();
    publish(&store, &run("r", 0, json!([measured(), of_go])), "").await.unwrap();
    let stored = contents(&store).await;

    let mut lines = vec![stored[AGGREGATE].lines().next().unwrap().into(), stored[INDEX].clone()];
    for row in rows(&stored[AGGREGATE]) {
        let known = row.iter().filter(|(column, cell)| !cell.is_empty() && *column != "row_updated_at");
        lines.push(known.map(|(column, cell)| format!("{column}: {cell}\n")).collect());
    }
    for name in ["manifest", "status", "versions"] {
        lines.push(stored[&format!("runs/r/{name}.json")].parse::<Value>().unwrap().to_string());
    }
    insta::assert_snapshot!(lines.join("\n"));
}

#[tokio::test]
async fn no_secret_leaves_and_yaml_that_cannot_be_redacted_is_withheld() {
    let (store, run) = (InMemory::new(), run("r", 0, json!([measured()])));
    files::write(&run.path().join("a-singlenode/resource-yaml/torn.yaml"), "value: [in_a_torn_file").unwrap();
    let error = publish(&store, &run, "").await.unwrap_err().to_string();
    assert!(error.contains("torn.yaml is withheld"), "{error}");

    let stored = contents(&store).await;
    let all: String = stored.values().map(String::as_str).collect();
    for secret in ["hf_in_an_env_pair", "in_a_secret_object", "store-secret", "on_a_command_line", "in_a_torn_file"] {
        assert!(!all.contains(secret), "{secret}");
    }
    assert!(stored["runs/r/cases/a-singlenode/manifests/resource-yaml/pods.yaml"].contains("value: '8000'"));
    assert!(stored[INDEX].contains(r#""upload_status":"partial""#));
    assert_eq!(stored["runs/r/tos_upload.json"].parse::<Value>().unwrap()["files_failed"], 1);
}

#[tokio::test]
async fn a_simulated_run_goes_only_on_request_and_marked() {
    let mut result = measured();
    result["simulated"] = true.into();
    let (store, run) = (InMemory::new(), run("r", 0, json!([result])));
    assert!(publish(&store, &run, "").await.unwrap_err().to_string().contains("is simulated"));
    assert!(contents(&store).await.is_empty());

    publish(&store, &run, "BENCHMARK_PUBLISH_SIMULATED=true").await.unwrap();
    let stored = contents(&store).await;
    let row = &rows(&stored[AGGREGATE])[0];
    assert_eq!((&*row["note"], &*row["series_label"]), ("SIMULATED", "SIMULATED Aibrix v0.6.0 + vllm 0.23.0 + pd"));
    for document in [INDEX, "runs/r/manifest.json", "runs/r/status.json"] {
        assert_eq!(stored[document].parse::<Value>().unwrap()["simulated"], true);
    }
}

/// The pause before each write lets all publishers read the same version first.
#[rstest]
#[case::different_ids(["a", "b", "c", "d"])]
#[case::one_id(["a"; 4])]
#[tokio::test]
async fn publishers_at_once_lose_no_row(#[case] ids: [&str; 4]) {
    let slow_writes = ThrottleConfig { wait_put_per_call: Duration::from_millis(5), ..ThrottleConfig::default() };
    let store = ThrottledStore::new(InMemory::new(), slow_writes);
    let runs: Vec<_> = ids.iter().zip(0..).map(|(id, second)| run(id, second, json!([measured()]))).collect();
    futures::future::try_join_all(runs.iter().map(|run| publish(&store, run, ""))).await.unwrap();
    let stored = contents(&store).await;
    assert_eq!((stored[INDEX].lines().count(), rows(&stored[AGGREGATE]).len()), (4, 4));
}

#[rstest]
#[case::other_columns("mine,row_id\n\"kept,\nwhole\",old:x\n", true)]
#[case::not_an_aggregate("a,b\n1,2\n", false)]
#[tokio::test]
async fn what_others_wrote_is_kept(#[case] existing: &'static str, #[case] accepted: bool) {
    let store = InMemory::new();
    store.put(&AGGREGATE.into(), existing.into()).await.unwrap();
    store.put(&INDEX.into(), "not JSON".into()).await.unwrap();
    assert_eq!(publish(&store, &run("r", 0, json!([measured()])), "").await.is_ok(), accepted);
    let stored = contents(&store).await;
    assert!(stored[AGGREGATE].contains(existing.split_once('\n').unwrap().1));
    assert_eq!(stored[AGGREGATE].contains("\n,r:A singlenode,1.0,"), accepted);
    assert!(stored[INDEX].starts_with("not JSON\n{\"run_id\":\"r\""));
}
