use rstest::rstest;
use serde_json::json;

use crate::scenario::{Edits, adding, read};

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{text}");
}

const PLAIN: (&str, &str) = ("aibrix\n    version: v0.6.0", "plain");

#[rstest]
#[case("matrix: {variables.FLAGS: [[], [--a, 1], [--b=c]]}", &["one-none", "one-a-1", "one-b-c"])]
#[case("matrix: {variables.FLAGS: [[--api-key, sesame-in-a-list]]}", &["one-secret1"])]
#[case("matrix: {variables.FLAGS: {lean: [], fat: [--a, 1]}, rate: [2]}", &["one-lean-r2", "one-fat-r2"])]
#[case("matrix: {size: {small: {variables.FLAGS: [], rate: 1}, large: {variables: {FLAGS: [--a]}, rate: 9}}}", &["one-small", "one-large"])]
fn names_stay_readable(#[case] matrix: &str, #[case] expected: &[&str]) {
    let scenario = read(&[("fullstack: false", matrix), ("serve, m]", "serve, m, '${FLAGS}']")]).unwrap();
    assert_eq!(Vec::from_iter(scenario.cases.iter().map(|case| case.name.as_str())), expected);
}

#[test]
fn a_named_set_changes_its_keys_together() {
    let matrix = "matrix: {size: {small: {variables.N: 1, rate: 2}, large: {variables.N: 4, rate: 8}}}";
    let scenario = read(&[("fullstack: false", matrix), ("replicas: 2", "replicas: ${N}")]).unwrap();
    let points = scenario
        .cases
        .iter()
        .map(|case| (case.serving.stack().unwrap().topology.roles[0].replicas, case.workload.options.request_rate.0));
    assert_eq!(Vec::from_iter(points), [(1, 2.0), (4, 8.0)]);
}

#[rstest]
#[case("[]", "'${FLAGS}'", json!([]))]
#[case("[--a, 1, b c]", "'${FLAGS}'", json!(["--a", "1", "b c"]))]
#[case("[--a, b c]", "'exec x ${FLAGS}'", json!(["exec x --a 'b c'"]))]
fn a_list_stands_for_its_arguments(#[case] list: &str, #[case] place: &str, #[case] expected: serde_json::Value) {
    let scenario = read(&[
        ("fullstack: false", &format!("variables: {{FLAGS: {list}}}")),
        ("serve, m]", &format!("serve, m, {place}]")),
    ])
    .unwrap();
    let pod = &scenario.cases[0].serving.stack().unwrap().manifest.objects[0].body["spec"]["template"]["spec"];
    assert_eq!(json!(pod["containers"][0]["command"].as_array().unwrap()[3..]), expected);
}

#[rstest]
#[case("    matrix: {rate: [1], size: {a: {rate: 2}}}", "another line of the matrix sets `request-rate` too")]
#[case(
    "    secrets: {hf: {token: hunter2-hunter2}}",
    "demo.yaml:11: Tests[0].secrets.hf.token: expected `{env: VARIABLE}`"
)]
#[case("    secrets: {hf: {copyFrom: login}}", "expected NAMESPACE/NAME")]
#[case("    secrets: {../x: {copyFrom: a/b}}", "is no name for Kubernetes")]
#[case("    gpus: 2", "provider aibrix has no use for this key")]
fn a_slip_in_a_case_is_named(#[case] keys: &str, #[case] cause: &str) {
    let error = adding(keys).unwrap_err();
    assert_contains(&error, cause);
    assert!(!error.contains("hunter2"));
}

#[rstest]
#[case(&[("type: vllm", "type: vllm\n      kustomize: x")], "give only one of `manifest`, `helm` and `kustomize`")]
#[case(&[("aibrix\n    version: v0.6.0", "service"), ("manifest: engine.yaml", "service: router:80")], "expected NAMESPACE/NAME:PORT")]
#[case(&[PLAIN, ("type: vllm", "type: vllm\n      service: absent:80")], "the manifest has no Service `absent`")]
#[case(&[PLAIN, ("apps/v1", "example.com/v1"), ("type: vllm", "type: vllm\n      service: made")], "if a controller makes it, write `made:PORT`")]
fn a_slip_in_an_engine_is_named(#[case] edits: Edits, #[case] cause: &str) {
    assert_contains(&read(edits).unwrap_err(), cause);
}

#[rstest]
#[case("kind: PersistentVolumeClaim, metadata: {name: x}", Some("is deleted after each case"))]
#[case("kind: PersistentVolumeClaim, metadata: {name: x, annotations: {helm.sh/resource-policy: keep}}", None)]
#[case("kind: Secret, metadata: {name: x}, stringData: {token: '${HF_TOKEN}'}", Some("that nothing fills in"))]
#[case("kind: Secret, metadata: {name: x}, stringData: {run.sh: 'echo ${HOME}'}", None)]
fn an_object_that_is_unlikely_to_be_meant_is_warned_of(#[case] keys: &str, #[case] expected: Option<&str>) {
    let scenario = read(&[PLAIN, ("---\n", &format!("---\n{{apiVersion: v1, {keys}}}\n---\n"))]).unwrap();
    let warnings = &scenario.cases[0].warnings;
    assert_eq!(warnings.len(), usize::from(expected.is_some()), "{warnings:?}");
    expected.inspect(|text| assert_contains(&warnings[0], text));
}

#[rstest]
#[case("ray.example.com/v1, kind: RayClusterFleet", "replicas: 3, template: {spec: {headGroupSpec: {template: {spec: {containers: [{args: [vllm serve m]}]}}}}}", &[3])]
#[case("serving.kserve.io/v1alpha1, kind: LLMInferenceService", "replicas: 3, model: {name: m}, prefill: {replicas: 1}", &[1, 3])]
fn an_operators_kind_is_read_for_its_replicas(#[case] kind: &str, #[case] spec: &str, #[case] expected: &[u32]) {
    let object = format!("{{apiVersion: {kind}, metadata: {{name: x}}, spec: {{{spec}}}}}");
    let scenario =
        read(&[PLAIN, ("type: vllm", "type: vllm\n      service: made:80"), (super::MANIFEST, &object)]).unwrap();
    let roles = &scenario.cases[0].serving.stack().unwrap().topology.roles;
    assert_eq!(Vec::from_iter(roles.iter().map(|role| role.replicas)), expected);
}
