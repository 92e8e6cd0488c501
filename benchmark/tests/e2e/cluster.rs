//! The main path on a real Kubernetes.

use rstest::rstest;
use rustix::process::Signal;
use serde_json::json;

use crate::sandbox::{BARE_IMAGE, CLIENT_IMAGE, MANIFEST, RECORDS, SCENARIO, Sandbox, WORKLOAD, kubectl, part, until};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains, warnings_of};

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn engine_and_client_run_in_pods_and_leave_their_evidence() {
    let sandbox = Sandbox::in_own_namespace();
    sandbox.edit(MANIFEST, "          ports:", "          resources: {limits: {nvidia.com/gpu: 1}}\n          env: [{name: HF_TOKEN, value: open-sesame}]\n          ports:");
    assert_contains(&sandbox.brixbench("doctor").exits(0), "1 of 1 ready, with 16 GPUs");
    assert!(sandbox.run().exits(0).starts_with("Target: context brixbench-sandbox at https://"));

    sandbox.assert_nothing_left();
    assert_eq!(sandbox.good_records(RECORDS).len(), 64);
    let result = sandbox.result("sandbox");
    assert_eq!((&result["metrics"]["completed"], &result["simulated"]), (&json!(60), &json!(true)));
    let pods = result["provenance"]["pods"].as_array().unwrap();
    assert_eq!(pods.len(), 2);
    assert_eq!(warnings_of(&result), [""; 0]);
    for pod in pods {
        assert!(
            pod["node"].is_string() && pod["gpuType"].is_string() && pod["gpus"] == 1 && pod["restarts"] == 0,
            "{pod}"
        );
        assert_contains(pod["images"]["brixbench.local/sim:dev"].as_str().unwrap(), "sha256:");
        assert_contains(
            &sandbox.read(&format!("sandbox/engine-logs/{}.log", pod["name"].as_str().unwrap())),
            "listening",
        );
    }
    assert_eq!(sandbox.json("sandbox/engine-metrics.json")["engines"].as_array().unwrap().len(), 2);
    assert_contains(&sandbox.read("sandbox/vllm-bench-client.log"), "waiting for the client on");
    assert_contains(&sandbox.read("sandbox/vllm-bench-pod.yaml"), BARE_IMAGE);
    assert_contains(&sandbox.read("sandbox/resource-yaml/deployment-simulator.yaml"), "HF_TOKEN");
    std::process::Command::new("grep").args(["-r", "open-sesame"]).arg(sandbox.run_dir()).exits(1);
    assert_contains(&sandbox.json("metadata.json")["timings"]["sandbox"].to_string(), "namespace deletion");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_foreign_namespace_is_left_as_it_was_found() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    let namespace = sandbox.namespace;
    kubectl(&format!("create configmap theirs -n {namespace} --from-literal owner=them"));
    let ours = format!(
        "apiVersion: v1\nkind: Namespace\nmetadata: {{name: {namespace}}}\n---\n\
         apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: theirs}}\ndata: {{owner: us}}\n---\napiVersion: apps/v1"
    );
    sandbox.edit(MANIFEST, "apiVersion: apps/v1", &ours);
    sandbox.run().exits(0);
    assert_contains(&sandbox.read("sandbox/resource-yaml/configmap-theirs.yaml"), "owner: us");
    assert_eq!(kubectl(&format!("get configmap theirs -n {namespace} -o jsonpath={{.data.owner}}")), "them");
    sandbox.assert_nothing_left();
    kubectl(&format!("delete configmap theirs -n {namespace}"));
}

#[rstest]
#[case::bad_image("sim:dev", "absent:dev", &["container engine: ", "brixbench.local/absent:dev"])]
#[case::crash_loop("--port=8000", "--no-such-flag", &["crash loop (2 restarts)", "| error: unexpected argument '--no-such-flag'"])]
#[case::too_few_gpus("          ports:", "          resources: {limits: {nvidia.com/gpu: 64}}\n          ports:", &["Insufficient nvidia.com/gpu"])]
#[case::unknown_field("  replicas: 2", "  replicsa: 2", &["simulator.yaml:1: cannot apply Deployment simulator", "replicsa"])]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_doomed_engine_fails_early_with_the_cause(#[case] from: &str, #[case] to: &str, #[case] causes: &[&str]) {
    let sandbox = Sandbox::in_foreign_namespace();
    sandbox.edit(MANIFEST, from, to);
    sandbox.run().env("BENCHMARK_PENDING_TIMEOUT", "2s").env("BENCHMARK_READY_TIMEOUT", "3m").exits(1);
    causes.iter().for_each(|cause| assert_contains(&sandbox.error(), cause));
    assert_contains(&sandbox.read("sandbox/resource-yaml/events.yaml"), "kind: List");
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_missing_permission_is_named_before_anything_is_touched() {
    let sandbox = Sandbox::in_own_namespace();
    for mut command in [sandbox.run(), sandbox.brixbench("doctor")] {
        let output = command.env("KUBECONFIG", sandbox.kubeconfig_of("nobody")).exits(2);
        assert_contains(
            &output,
            "create, delete, get, list, patch, watch deployments.apps in namespace brixbench-adhoc",
        );
    }
    assert!(!sandbox.path().join("testdata/logs").exists());
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn without_exec_the_error_says_what_to_do_and_that_works() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    let resources = "namespaces,nodes,leases.coordination.k8s.io,secrets,pods,pods/log,pods/portforward,services,events,\
                     endpointslices.discovery.k8s.io,deployments.apps";
    kubectl(&format!("create clusterrole no-exec --verb=* --resource={resources}"));
    kubectl("create clusterrolebinding no-exec --clusterrole=no-exec --user=no-exec");
    let run = || {
        let mut command = sandbox.run();
        command.env("KUBECONFIG", sandbox.kubeconfig_of("no-exec"));
        command
    };
    sandbox.edit(WORKLOAD, CLIENT_IMAGE, BARE_IMAGE);
    let refused = run().output().unwrap();
    let error = sandbox.error();
    sandbox.edit(WORKLOAD, BARE_IMAGE, CLIENT_IMAGE);
    let mended = run().output().unwrap();
    kubectl("delete clusterrolebinding,clusterrole no-exec");

    assert_eq!((refused.status.code(), mended.status.code()), (Some(1), Some(0)), "{refused:?}\n{mended:?}");
    assert_contains(&error, "exec into pods is forbidden. Use an image that holds the client");
}

#[test]
#[ignore = "needs the one-node cluster and a tokenizer; run by cargo xtask e2e"]
fn several_clients_share_one_schedule_and_get_the_tokenizer_uploaded() {
    let sandbox = Sandbox::in_foreign_namespace();
    sandbox.edit(WORKLOAD, "kind: native", "kind: native\nclients: 3\npodSpec: {nodeSelector: {kubernetes.io/os: linux}}\npodEnv: [{name: GREETING, value: hello}]");
    sandbox.edit(WORKLOAD, "builtin", part("TOKENIZER").to_str().unwrap());
    sandbox.run().exits(0);
    let measured = sandbox.good_records(RECORDS).into_iter().filter(|record| record.scheduled_ns >= 0);
    let mut sent: Vec<_> = measured.map(|record| (record.id, u64::from(record.client))).collect();
    sent.sort();
    assert_eq!(sent, Vec::from_iter((0..60).map(|id| (id, id % 3))));
    assert!(sandbox.result("sandbox")["metrics"]["clock_skew_bound_ms"].as_f64().unwrap() > 0.0);
    for text in ["job-completion-index", "kubernetes.io/os: linux", "GREETING"] {
        assert_contains(&sandbox.read("sandbox/vllm-bench-pod.yaml"), text);
    }
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn teardown_waits_for_client_pods_that_are_slow_to_stop() {
    let sandbox = Sandbox::in_foreign_namespace().lasting(600);
    sandbox.edit(WORKLOAD, "kind: native", "kind: native\nclients: 2");
    let mut run = Running::start(&mut sandbox.run());
    run.until_recorded(&sandbox, "sandbox/records-0.arrow");
    let pod = format!("pod {} -n {}", sandbox.pod("brixbench.aibrix.ai/client"), sandbox.namespace);
    let set_finalizers =
        |list| kubectl(&format!(r#"patch {pod} --type=merge -p {{"metadata":{{"finalizers":{list}}}}}"#));
    set_finalizers(r#"["brixbench.local/slow"]"#);
    run.signal(Signal::INT);
    until(|| !kubectl(&format!("get {pod} -o jsonpath={{.metadata.deletionTimestamp}}")).is_empty());
    let jobs = kubectl(&format!("get jobs -n {} -o name", sandbox.namespace));
    set_finalizers("null");
    assert_ne!(jobs, "", "teardown waits for the Job, so it has to outlast its pods");
    run.exits(Some(130));
    sandbox.assert_nothing_left();
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn the_vllm_client_gets_its_arguments_as_a_list_and_its_results_become_records() {
    let sandbox = Sandbox::in_foreign_namespace();
    sandbox.edit(
        WORKLOAD,
        &format!("kind: native\nimage: {CLIENT_IMAGE}"),
        "kind: vllm-bench\nimage: vllm/vllm-openai:v0.31.0",
    );
    sandbox.edit(WORKLOAD, "model: sim", "model: sim\n  endpoint-type: openai-chat\n  label: 'a \"b\" $(HOME) $patch'");
    assert_contains(&sandbox.run().exits(0), "trying again in this client's spelling");
    let per_pod = sandbox.result("sandbox")["provenance"]["requestsPerPod"].take();
    assert!(per_pod.as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum::<u64>() >= 60, "{per_pod}");
    assert_eq!(sandbox.json("sandbox/vllm-bench-results.json")["label"], "a \"b\" $(HOME) $patch");
    assert_eq!(sandbox.good_records(RECORDS).len(), 60);
    assert!(!sandbox.json("sandbox/timeslices.json")["timeslices"].as_array().unwrap().is_empty());
    assert_contains(&sandbox.read("sandbox/vllm-bench-client.log"), "==> warmup <==");

    sandbox.edit(WORKLOAD, "vllmArgs:", "extraArgs: [--no-such-flag]\nvllmArgs:");
    sandbox.run().exits(1);
    assert_contains(&sandbox.error(), "--no-such-flag");
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_client_pod_that_would_be_refused_starts_no_engine() {
    let sandbox = Sandbox::in_foreign_namespace();
    sandbox.edit(WORKLOAD, "kind: native", "kind: native\nclients: 2\npodSpec: {priorityClassName: absent}");
    sandbox.run().exits(1);
    assert_contains(&sandbox.error(), "the client's pod would be refused, so no engine was started: ");
    assert!(!sandbox.run_dir().join("sandbox/resource-yaml/deployment-simulator.yaml").exists());
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_replica_that_a_kept_connection_never_reaches_is_named() {
    let sandbox = Sandbox::in_foreign_namespace();
    sandbox.edit(WORKLOAD, "connection-per-request: true", "connection-per-request: false");
    sandbox.edit(WORKLOAD, "concurrency: 16", "concurrency: 1");
    sandbox.edit(WORKLOAD, "random-output-len: 32", "random-output-len: 2");
    assert_contains(&sandbox.run().exits(0), "served next to none of the load");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn reset_and_cleanup_decide_what_stays() {
        let sandbox = Sandbox::in_own_namespace().lasting(1);
        let uid = || kubectl("get namespace brixbench-adhoc --ignore-not-found -o jsonpath={.metadata.uid}");
        let run = |reset: &str, cleanup: &str| {
            let before = uid();
            let output = sandbox
                .run()
                .env("BENCHMARK_RESET_BEFORE_TEST", reset)
                .arg(format!("-benchmark.cleanup={cleanup}"))
                .exits(0);
            let after = if uid().is_empty() {
                "gone"
            } else if uid() == before {
                "same"
            } else {
                "new"
            };
            (output.contains("undoing what an earlier case left"), after)
        };
        assert_eq!(run("false", "false"), (false, "new"));
        assert_eq!(run("false", "false"), (false, "same"));
        assert_eq!(run("true", "false"), (true, "new"));
        assert_eq!(run("false", "true"), (false, "gone"));
        kubectl("create namespace brixbench-adhoc");
        assert_contains(&sandbox.run().exits(0), "deleting namespace brixbench-adhoc");
        sandbox.assert_nothing_left();
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn the_points_of_a_matrix_share_their_pods() {
        let sandbox = Sandbox::in_foreign_namespace().lasting(1);
        sandbox.edit(
            SCENARIO,
            "    provider:",
            "    matrix: {rate: [30, 60]}\n    expect: {logs: listening}\n    provider:",
        );
        sandbox.run().exits(0);
        assert_eq!(
            sandbox.result("sandbox-r30")["provenance"]["pods"],
            sandbox.result("sandbox-r60")["provenance"]["pods"]
        );
        sandbox.assert_nothing_left();
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn several_clients_share_each_class_and_get_its_files_uploaded() {
        let sandbox = Sandbox::in_foreign_namespace();
        let classes = "classes:
  agents: {dataset-name: agent_trace, dataset-path: Corpus, num-prompts: 4}
  log: {dataset-name: requests, dataset-path: a/rows.jsonl}
  other: {dataset-name: requests, dataset-path: b/rows.jsonl}
  rotated: {dataset-name: requests, dataset-path: rotated}";
        sandbox.edit(WORKLOAD, "kind: native", &format!("kind: native\nclients: 2\n{classes}"));
        let turns =
            r#"[{"t": 0, "in": 64, "out": 2, "hash_ids": [0]}, {"t": 0.1, "in": 128, "out": 2, "hash_ids": [0, 1]}]"#;
        for name in ["A b", "a-B"] {
            sandbox.write(
                &format!("Corpus/{name}.json"),
                &format!(r#"{{"id": "{name}", "block_size": 64, "requests": {turns}}}"#),
            );
        }
        sandbox.write("a/rows.jsonl", &"{\"prompt\": \"a\", \"max_tokens\": 2}\n".repeat(3));
        sandbox.write("b/rows.jsonl", &"{\"input\": \"b\", \"max_output_tokens\": 2}\n".repeat(5));
        let embedding = "{\"path\": \"/v1/embeddings\", \"input\": \"c\"}\n";
        sandbox.write("rotated/gateway.log", embedding);
        let older = sandbox.path().join(format!("rotated/{}.log.1.zst", "gateway".repeat(20)));
        std::fs::write(older, zstd::encode_all(embedding.as_bytes(), 1).unwrap()).unwrap();
        sandbox.run().exits(0);

        let classes = &sandbox.result("sandbox")["metrics"]["classes"];
        let completed = ["agents", "log", "other", "rotated"].map(|class| classes[class]["completed"].as_u64());
        assert_eq!(completed, [8, 3, 5, 2].map(Some));
        let records =
            sandbox.good_records(RECORDS).into_iter().filter(|record| record.scheduled_ns >= 0 && record.turn == 1);
        let mut sessions: Vec<_> = records.map(|record| (record.id, record.client, record.session.unwrap())).collect();
        sessions.sort();
        assert_eq!(
            sessions,
            [(0, 0, "A b"), (1, 1, "a-B"), (2, 0, "A b"), (3, 1, "a-B")].map(|(id, client, name)| (
                id,
                client,
                name.to_owned()
            ))
        );
    }

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn a_key_that_only_the_clients_pod_has_blocks_no_probe_and_reaches_no_file() {
        let sandbox = Sandbox::in_foreign_namespace().lasting(1);
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: key}, data: {key: c2VzYW1lLWluLWJhc2U2NA==}}";
        let entry = "{name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: key, key: key}}}";
        sandbox.edit(MANIFEST, "apiVersion: apps/v1", &format!("{secret}\n---\napiVersion: apps/v1"));
        sandbox.edit(WORKLOAD, "kind: native", &format!("kind: native\npodEnv: [{entry}]"));
        sandbox.run().exits(0);
        std::process::Command::new("grep").args(["-rE", "sesame|c2VzYW1l"]).arg(sandbox.run_dir()).exits(1);
    }
}
