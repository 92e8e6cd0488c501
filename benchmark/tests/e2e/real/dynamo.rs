//! Dynamo's operator and chart, with its frontend and mocker in the pods.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{chart, user};
use crate::providers::{User, bundled, object};
use crate::sandbox::{kubectl, on_cluster, part};
use crate::support::{Expect, assert_contains};

const SMALL: &str = "dynamo-operator: {controllerManager: {manager: {resources: {requests: {cpu: 10m}}}}}";

/// The bundled graph with mockers for engines, and the release's version.
fn user_with_graph() -> (User, String) {
    let (user, (chart, version)) = (user(), chart("dynamo"));
    let platform = user.mirrors.write("dynamo/deploy/helm/charts/platform/Chart.yaml", "");
    Command::new("tar")
        .args(["--strip-components=1", "-xzf"])
        .arg(chart)
        .arg("-C")
        .arg(platform.parent().unwrap())
        .exits(0);
    user.mirrors.release("dynamo", &format!("v{version}"));

    let manifest = brixbench_scenario::manifest::Manifest::read(&bundled("deployments/dynamo/replicas.yaml")).unwrap();
    let mut graph = manifest.objects[0].body.clone();
    for component in graph["spec"]["components"].as_array_mut().unwrap() {
        let is_worker = component["type"] == "worker";
        let pod = &mut component["podTemplate"]["spec"];
        pod["volumes"] = json!([{"name": "models", "hostPath": {"path": part("TOKENIZER").to_str()}}]);
        let main = &mut pod["containers"][0];
        main["image"] = format!("nvcr.io/nvidia/ai-dynamo/dynamo-planner:{version}").into();
        main["volumeMounts"] = json!([{"name": "models", "mountPath": "/models", "readOnly": true}]);
        main["env"] = json!([{"name": "HF_HUB_OFFLINE", "value": "1"}]);
        if is_worker {
            main["command"] = json!(["python3", "-m", "dynamo.mocker"]);
            main["args"] = json!(["--model-path", "/models", "--model-name", "qwen3-8b", "--block-size", "16"]);
        }
    }
    user.write("graph.yaml", &graph.to_string());
    user.write("small.yaml", SMALL);
    (user, version)
}

fn run(user: &User, version: &str, keys: &str) -> Command {
    let case = format!(
        "{{name: case, provider: dynamo, version: {version}, engine: {{type: simulator, manifest: graph.yaml}}, \
         benchmark: workload.yaml, vllmArgs: {{num-prompts: 40}}, {keys}}}"
    );
    user.write("scenario.yaml", &format!("{{Scenario: test, Tests: [{case}]}}"));
    user.run(Path::new("scenario.yaml"))
}

fn assert_served(user: &User, scope: &str) {
    let result = user.result("case");
    assert_eq!((result.metrics.named("completed"), &result.provenance.stack["dynamo.scope"][..]), (Some(40.0), scope));
    let counts = &result.provenance.requests_per_pod;
    // The client's ready check is one more.
    assert_eq!((counts.len(), counts.values().sum::<u64>()), (2, 41), "{counts:?}");
}

fn cluster_objects() -> String {
    kubectl(
        "get namespaces,clusterroles,clusterrolebindings,validatingwebhookconfigurations,mutatingwebhookconfigurations -o name",
    )
}

#[test]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn alone_the_operator_gets_the_cluster_and_its_rights_and_webhooks_go_with_it() {
    let (user, version) = user_with_graph();
    let before = cluster_objects();
    run(&user, &version, "").exits(0);
    assert_served(&user, "cluster");
    assert_eq!(cluster_objects(), before);
}

#[test]
#[ignore = "needs the real images and release files; run by cargo xtask e2e --real DIR"]
fn beside_another_teams_operator_their_graphs_stay_readable() {
    let (user, version) = user_with_graph();
    let helm = |words: &str| {
        let mut helm = on_cluster(Command::new("helm"));
        helm.current_dir(user.path()).args(words.split(' ')).args(["--namespace=their-dynamo", "--wait"]);
        helm
    };
    helm("install --create-namespace --values=small.yaml dynamo-platform").arg(chart("dynamo").0).exits(0);
    let definitions = || -> Value { object("crd dynamographdeployments.nvidia.com")["spec"].take() };
    let before = definitions();
    let mut theirs: Value = serde_json::from_slice(&std::fs::read(user.path().join("graph.yaml")).unwrap()).unwrap();
    theirs["spec"]["components"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|component| component["replicas"] = 0.into());
    kubectl(&format!("apply --namespace=their-dynamo {}", user.manifest(&theirs.to_string())));

    run(&user, &version, "platform: {valuesFile: small.yaml}").exits(0);
    assert_served(&user, "namespace");
    assert!(definitions() == before);
    assert_contains(&kubectl("get dynamographdeployments.v1beta1.nvidia.com --namespace=their-dynamo"), "qwen3-8b");

    kubectl("delete dynamographdeployments,dynamocomponentdeployments --all --namespace=their-dynamo");
    helm("uninstall dynamo-platform").exits(0);
    kubectl("delete namespace their-dynamo");
}
