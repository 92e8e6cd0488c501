use brixbench_model::{Phase, RunKey, RunKind, Target};
use rstest::rstest;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

fn key(case: &str, kind: RunKind) -> RunKey {
    RunKey { case: case.into(), kind }
}

fn cluster(place: &str, version: &str) -> Target {
    Target::Cluster { place: place.into(), version: Some(version.into()) }
}

#[rstest]
#[case(key("v0.6", RunKind::First), "v0.6")]
#[case(key("a", RunKind::Repeat(12)), "a.repeat-12")]
#[case(key("a", RunKind::Step(1)), "a.step-1")]
#[case(key("a.step-01", RunKind::First), "a.step-01")]
#[case(key("a.repeat-x", RunKind::First), "a.repeat-x")]
#[case(Phase::Load, "load")]
#[case(Phase::GatewayImage, "gateway image")]
#[case(Phase::NamespaceDeletion, "namespace deletion")]
fn a_value_is_stored_as_text<T>(#[case] value: T, #[case] stored: &str)
where
    T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug,
{
    assert_eq!(json!(value), stored);
    assert_eq!(serde_json::from_value::<T>(json!(stored)).unwrap(), value);
}

#[test]
fn a_cluster_is_the_same_after_an_upgrade_but_not_at_another_address() {
    let before = cluster("context a (eu) at https://one", "v1.33.0");
    assert!(before.is_same_place(&cluster("context a (eu) at https://one", "v1.34.0")));
    assert!(!before.is_same_place(&cluster("context a (us) at https://two", "v1.33.0")));
}
