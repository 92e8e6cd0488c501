//! Charts and kustomizations, with the real helm and kustomize.

use brixbench_scenario::Scenario;
use rstest::rstest;
use serde_json::{Value, json};

use crate::sandbox::{MANIFEST, SCENARIO, Sandbox, pods_of};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains, workspace};

const CHART: &str = "{apiVersion: v2, name: model, version: 1.0.0}";

#[test]
#[ignore = "needs the one-node cluster and helm; run by cargo xtask e2e"]
fn a_charts_objects_are_swept_and_handled_like_a_manifests() {
    assert_handled_like_a_manifest("helm: {chart: chart, values: [mine.yaml], set: {replicas: '${N}'}}");
}

fn assert_handled_like_a_manifest(source: &str) {
    let sandbox = Sandbox::in_foreign_namespace().lasting(1);
    let manifest = sandbox.text(MANIFEST);
    sandbox.write("chart/Chart.yaml", CHART);
    sandbox.write("chart/values.yaml", "{replicas: 9, model: other}");
    sandbox.write(
        "chart/templates/all.yaml",
        &manifest
            .replace("replicas: 2", "replicas: {{ .Values.replicas }}")
            .replace("--model=sim", "--model={{ .Values.model }}"),
    );
    sandbox.write("mine.yaml", "model: ${MODEL|sim}");
    sandbox.write("overlay/base.yaml", &manifest);
    let patch = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: simulator, namespace: their-namespace}, spec: {replicas: '${N}'}}";
    sandbox.write(
        "overlay/kustomization.yaml",
        &json!({"resources": ["base.yaml"], "patches": [{"patch": patch}]}).to_string(),
    );
    sandbox.edit(SCENARIO, &format!("manifest: {MANIFEST}"), source);
    sandbox.add_to_case("matrix: {variables.N: [1, 2]}");

    for target in ["simulated", "cluster"] {
        sandbox.run().args(["--target", target]).exits(0);
        assert_eq!(sandbox.result("sandbox-n-2")["provenance"]["topology"]["roles"][0]["replicas"], 2);
    }
    assert_eq!(["sandbox-n-1", "sandbox-n-2"].map(|case| pods_of(&sandbox.result(case)).len()), [1, 2]);
    assert_contains(&sandbox.read("sandbox-n-2/inputs/engine-manifest.yaml"), "replicas: 2");
    assert_contains(&sandbox.read("sandbox-n-2/resource-yaml/deployment-simulator.yaml"), "readyReplicas: 2");
    sandbox.assert_nothing_left();
}

const SERVICE: &str = "{apiVersion: v1, kind: Service, metadata: {name: front}, spec: {ports: [{port: 80}]}}";

fn read(engine: &str, files: &[(&str, &str)]) -> Result<Scenario, String> {
    let project = Project::with(files);
    project.write("load.yaml", "{kind: native, vllmArgs: {model: m}}");
    project.write("s.yaml", &format!("Scenario: s\nTests:\n- {{name: c, provider: plain, benchmark: load.yaml,\n   engine: {{type: vllm, {engine}}}}}"));
    brixbench_scenario::read(&project.path().join("s.yaml")).map_err(|error| format!("{error:#}"))
}

/// Of the first ConfigMap.
fn data(scenario: &Scenario) -> Value {
    scenario.cases[0].serving.stack().unwrap().manifest.of_kind("ConfigMap").next().unwrap().body["data"].clone()
}

#[rstest]
#[case("1000000", "1000000")]
#[case("'8'", r#""8""#)]
#[case("'${N|8}'", "8")]
#[case("'${TAG|1.20}'", r#""1.20""#)]
#[case("false", "false")]
#[case(r#"'a,b=c {d} \e "f"'"#, r#""a,b=c {d} \\e \"f\"""#)]
#[case("[--a, 1]", r#"["--a",1]"#)]
#[case("{nvidia.com/gpu: 2}", r#"{"cpu":1,"nvidia.com/gpu":2}"#)]
#[ignore = "needs helm; run by cargo xtask e2e"]
fn a_value_reaches_the_chart_with_its_type(#[case] written: &str, #[case] seen: &str) {
    let template =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: seen}, data: {it: {{ toJson .Values.it | quote }}}}";
    let defaults = if written.starts_with('{') { "it: {cpu: 1}" } else { "it: null" };
    let files = [
        ("c/Chart.yaml", CHART),
        ("c/values.yaml", defaults),
        ("c/templates/a.yaml", template),
        ("c/templates/b.yaml", SERVICE),
    ];
    assert_eq!(data(&read(&format!("helm: {{chart: c, set: {{it: {written}}}}}"), &files).unwrap())["it"], seen);
}

#[test]
#[ignore = "needs kubectl; run by cargo xtask e2e"]
fn a_quoted_variable_stays_text_although_kustomize_drops_the_quotes() {
    let config = "{apiVersion: v1, kind: ConfigMap, metadata: {name: seen}, data: {it: '${N|8}'}}";
    let files = [("k/kustomization.yaml", "resources: [a.yaml, b.yaml]"), ("k/a.yaml", config), ("k/b.yaml", SERVICE)];
    assert_eq!(data(&read("kustomize: k", &files).unwrap())["it"], "8");
}

#[rstest]
#[case("helm: {chart: c}", &["s.yaml:4: Tests[0].engine.helm: helm cannot render it", "templates/a.yaml", "name a model"])]
#[case("helm: {chart: c, values: [absent.yaml]}", &["s.yaml:4: Tests[0].engine.helm.values[0]: there is no file"])]
#[case("helm: {chart: charts/absent}", &["s.yaml:4: Tests[0].engine.helm", "charts"])]
#[case("kustomize: k", &["s.yaml:4: Tests[0].engine.kustomize: ", "absent.yaml"])]
#[case("kustomize: nowhere", &["there is no folder `nowhere`"])]
#[ignore = "needs helm and kubectl; run by cargo xtask e2e"]
fn what_cannot_be_rendered_is_named(#[case] engine: &str, #[case] parts: &[&str]) {
    let files = [
        ("c/Chart.yaml", CHART),
        ("c/templates/a.yaml", r#"{{ required "name a model" .Values.model }}"#),
        ("k/kustomization.yaml", "resources: [absent.yaml]"),
    ];
    let error = read(engine, &files).unwrap_err();
    parts.iter().for_each(|part| assert_contains(&error, part));
}

#[test]
#[ignore = "needs helm; run by cargo xtask e2e"]
fn the_examples_check_without_a_warning() {
    let plan = crate::support::brixbench(&workspace()).args(["check", "testdata/examples"]).exits(0);
    assert_contains(&plan, "chart-batch-256");
    assert!(!plan.contains("warning"), "{plan}");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs the one-node cluster and kubectl; run by cargo xtask e2e --full"]
    fn an_overlays_objects_are_swept_and_handled_like_a_manifests() {
        assert_handled_like_a_manifest("kustomize: overlay");
    }
}

#[rstest]
#[case::a_wrong_key("set: {image.tga: v1}", "set: {image.tga: v2}", Some("the Helm value `image.tga`"))]
#[case::beside_a_right_one("set: {tga: v1, size: 1}", "set: {tga: v2, size: 2}", Some("the Helm value `tga`"))]
#[case::in_a_values_file("values: [right.yaml]", "values: [right.yaml, wrong.yaml]", Some("their Helm values files"))]
#[case::a_right_key("set: {size: 1}", "set: {size: 2}", None)]
#[case::equal_arms("values: [right.yaml]", "values: [chart/../right.yaml]", None)]
#[ignore = "needs helm; run by cargo xtask e2e"]
fn arms_whose_settings_render_the_same_are_refused(#[case] old: &str, #[case] new: &str, #[case] idle: Option<&str>) {
    let objects = format!(
        "{SERVICE}\n---\nkind: ConfigMap\napiVersion: v1\nmetadata: {{name: c}}\ndata: {{size: 's{{{{ .Values.size }}}}'}}"
    );
    let project = Project::with(&[
        ("chart/Chart.yaml", CHART),
        ("chart/templates/all.yaml", &objects),
        ("right.yaml", "size: 3"),
        ("wrong.yaml", "szie: 4"),
        ("load.yaml", "{kind: native, vllmArgs: {model: m}}"),
    ]);
    let case = |name: &str, keys: &str| {
        format!(
            "- {{name: {name}, provider: plain, benchmark: load.yaml, engine: {{type: vllm, helm: {{chart: chart, {keys}}}}}}}"
        )
    };
    project.write(
        "s.yaml",
        &format!(
            "Scenario: s\nTests:\n{}\n{}\nCompare: {{baseline: a, candidates: b}}",
            case("a", old),
            case("b", new)
        ),
    );
    let said = project.command("check s.yaml").exits(if idle.is_some() { 2 } else { 0 });
    assert_contains(
        &said,
        &idle.map_or("compare: b against a".into(), |it| {
            format!("`a` and `b` differ in {it}, but the chart renders the same")
        }),
    );
}

#[test]
#[ignore = "needs helm; run by cargo xtask e2e"]
fn a_secret_of_a_charts_own_values_is_known_under_any_name() {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: seen}, data: {it: {{ .Values.secrets.hub }}}}";
    let files = [
        ("c/Chart.yaml", CHART),
        ("c/values.yaml", "secrets: {hub: sesame-of-the-chart}"),
        ("c/templates/a.yaml", template),
        ("c/templates/b.yaml", SERVICE),
    ];
    let rendered = data(&read("helm: {chart: c}", &files).unwrap());
    assert_eq!(brixbench_store::redact::scrub(rendered["it"].as_str().unwrap()), "REDACTED");
}
