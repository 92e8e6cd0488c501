use brixbench_deploy::cluster::change::{Change, hand_back};
use rstest::rstest;
use serde_json::{Value, json};

/// An object whose spec is this YAML.
fn object(spec: &str) -> Value {
    json!({"metadata": {"uid": "1"}, "spec": serde_yaml::from_str::<Value>(spec).unwrap()})
}

#[rstest]
#[case::untouched("{image: a}", "{image: b}", "{image: b}", "{image: a}", "")]
#[case::never_applied("{image: a}", "{image: b}", "{image: a}", "{image: a}", "")]
#[case::upgraded(
    "{image: a, count: 1}",
    "{image: b, count: 2}",
    "{image: c, count: 2}",
    "{image: c, count: 1}",
    "spec.image"
)]
#[case::another_field(
    "{image: a, count: 1}",
    "{image: b, count: 1}",
    "{image: b, count: 5}",
    "{image: a, count: 5}",
    ""
)]
#[case::a_variable_returns_to_its_place(
    "{env: [{name: A}, {name: B}, {name: C}]}",
    "{env: [{name: X}, {name: A}, {name: C}]}",
    "{env: [{name: X}, {name: A}, {name: C}, {name: THEIRS}]}",
    "{env: [{name: A}, {name: B}, {name: C}, {name: THEIRS}]}",
    ""
)]
#[case::a_variable_of_ours_was_edited(
    "{}",
    "{env: [{name: X, value: ours}]}",
    "{env: [{name: X, value: theirs}]}",
    "{env: [{name: X, value: theirs}]}",
    "spec.env[X]"
)]
#[case::a_new_list_goes("{}", "{env: [{name: X}]}", "{env: [{name: X}]}", "{}", "")]
#[case::a_new_map_keeps_their_keys("{}", "{labels: {a: b}}", "{labels: {a: b, c: d}}", "{labels: {c: d}}", "")]
#[case::a_plain_list_is_one_value(
    "{args: [a]}",
    "{args: [a, b]}",
    "{args: [a, b, c]}",
    "{args: [a, b, c]}",
    "spec.args"
)]
#[case::removed_since(
    "{env: [{name: A, value: a}]}",
    "{env: [{name: A, value: b}]}",
    "{env: []}",
    "{env: []}",
    "spec.env[A]"
)]
fn only_what_is_as_we_left_it_is_restored(
    #[case] before: &str,
    #[case] after: &str,
    #[case] current: &str,
    #[case] expected: &str,
    #[case] kept: &str,
) {
    let undone = Change::between(&object(before), &object(after)).undo(&object(current));
    assert_eq!((undone.object, undone.kept.join(", ")), (object(expected), kept.into()));
}

fn owner(manager: &str, fields: &[&str]) -> Value {
    let fields: Value = fields.iter().map(|field| (format!("f:{field}"), json!({}))).collect();
    json!({"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": fields}})
}

#[test]
fn a_value_that_someone_else_has_set_too_stays() {
    let mut current = object("{image: b}");
    current["metadata"]["managedFields"] = json!([owner("brixbench", &["image"]), owner("helm", &["image"])]);
    let undone = Change::between(&object("{image: a}"), &object("{image: b}")).undo(&current);
    assert_eq!((undone.object, undone.kept), (current, vec!["spec.image".into()]));
}

#[test]
fn fields_go_back_to_their_former_owners_unless_a_third_has_taken_them() {
    let former = [owner("helm", &["image", "replicas", "paused"])];
    let now = [owner("helm", &["paused"]), owner("autoscaler", &["replicas"]), owner("brixbench", &["image"])];
    let owners = hand_back(&json!({"metadata": {"managedFields": now}}), &former);
    assert_eq!(owners.unwrap(), [owner("helm", &["paused", "image"]), owner("autoscaler", &["replicas"])]);
}
