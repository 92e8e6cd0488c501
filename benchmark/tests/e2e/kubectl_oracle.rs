//! What kubectl makes of a manifest, we make of it too.

use brixbench_scenario::manifest::Manifest;
use rstest::rstest;
use serde_json::Value;

use crate::sandbox::try_kubectl;
use crate::support::project::Project;

const HEAD: &str = "apiVersion: example.test/v1\nkind: Thing\nmetadata: {name: thing}\n";
const JSON: &str = "{\n\t\"apiVersion\": \"example.test/v1\", \"kind\": \"Thing\",\n\t\"metadata\": {\"name\": \"thing\"}, \"spec\": 1\n}";

#[rstest]
#[case::bracket_under_its_key("spec:\n  args: [\n    \"a b\"\n  ]\n")]
#[case::brace_at_the_margin("spec:\n  a: {\n\"b\": [1,\n2]\n}\n")]
#[case::quote_runs_on_at_the_margin("spec:\n  a: \"one\ntwo\"\n  b: 'three\n four'\n")]
#[case::comment_without_a_space("spec: [\"a\"]# why\n")]
#[case::tab_inside_brackets("spec:\n  a: [\n\tb,\n  ]\n")]
#[case::lone_dash_in_brackets("spec: [cat, -]\n")]
#[case::tab_as_indentation("spec:\n\ta: 1\n")]
#[case::tab_after_a_colon("spec:\n  a:\tb\n")]
#[case::anchors_beside_brackets("x: &x {a: [\n1]}\nspec:\n  <<: *x\n  b: !!str 2\n")]
#[case::an_anchor_defined_again("a: &x 1\nb: &x [\n2]\nspec: *x\n")]
#[case::blank_line_first_in_a_script("spec:\n  a: |\n\n    b\n  c: >-\n    d\n\n    e\n")]
#[case::colons_in_brackets("spec: [ttft:500, http://a:1/b, {a: b:c}]\n")]
#[case::scalars("spec: [yes, Off, 0644, 0x1F, 1_000, 1e3, 1.0, .5, 1:30, 2001-01-01, ~, '', 1.2.3, +1, 08]\n")]
#[case::tagged_scalars("spec: [!!str 1, !!int \"2\", !!bool \"true\", !!float 3]\n")]
#[case::a_number_as_a_key("spec: {80: a, 'no': b}\n")]
#[case::a_key_twice("spec: {a: 1, a: 2}\n")]
#[case::a_key_after_a_merge("x: &x {a: 1}\nspec: {<<: *x, a: 2}\n")]
#[case::escapes("spec: \"\\/ \\e \\x41 \\u00e9 \\' \\\n  b\"\n")]
#[case::empty_documents("spec: 1\n--- # next\n# nothing\n---\n")]
#[case::bracket_never_closed("spec: [a\nother: b\n")]
#[case::quote_never_closed("spec: \"a\\")]
#[case::misindented("spec:\n    a: 1\n  b: 2\n")]
#[case::unknown_alias("spec: [\n*x]\n")]
#[ignore = "needs kubectl; run by cargo xtask e2e"]
fn yaml_is_read_as_kubectl_reads_it(#[case] rest: &str) {
    assert_same(&format!("{HEAD}{rest}"));
}

#[rstest]
#[ignore = "needs kubectl; run by cargo xtask e2e"]
fn json_objects_may_follow_each_other(#[values("", "\n", "\n\n ")] between: &str) {
    assert_same(&format!("{JSON}{between}{JSON}\n"));
}

#[track_caller]
fn assert_same(text: &str) {
    // Go prints 1.0 as 1.
    fn plain(value: &Value) -> Value {
        match value {
            Value::Number(number) => number.as_f64().into(),
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(keys) => keys.iter().map(|(key, value)| (key.clone(), plain(value))).collect(),
            other => other.clone(),
        }
    }
    let project = Project::with(&[("m.yaml", text)]);
    let output =
        try_kubectl("label --local --filename=m.yaml a=b --output=json").current_dir(project.path()).output().unwrap();
    let printed = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let theirs =
        output.status.success().then(|| printed.map(|object| plain(&object.unwrap()["spec"])).collect::<Vec<_>>());
    let ours = Manifest::read(&project.path().join("m.yaml"));
    let specs = ours.as_ref().ok().map(|read| read.objects.iter().map(|object| plain(&object.body["spec"])).collect());
    assert_eq!(specs, theirs, "{:?}; kubectl: {}", ours.err(), String::from_utf8_lossy(&output.stderr));
}
