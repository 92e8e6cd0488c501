use brixbench_deploy::cluster::readiness::Check;
use brixbench_deploy::storm_service_readiness;
use rstest::rstest;

#[rstest]
#[case("roleStatuses: [{name: prefill, updatedReadyReplicas: 6}, {name: decode, updatedReadyReplicas: 2}]", None)]
#[case::roles_count_every_role_set(
    "roleStatuses: [{name: prefill, updatedReadyReplicas: 3}, {name: decode, updatedReadyReplicas: 2}]",
    Some("role prefill has 3 of 6 ready")
)]
#[case::pods_of_an_older_revision_do_not_count(
    "readyReplicas: 2, roleStatuses: [{name: prefill, readyReplicas: 6}]",
    Some("role prefill has 0 of 6 ready, role decode has 0 of 2 ready")
)]
#[case::an_older_controller("updatedReadyReplicas: 2", None)]
#[case::an_older_controller("updatedReadyReplicas: 1", Some("its set of RoleSets has 1 of 2 ready"))]
#[case("conditions: [{type: ReplicaFailure, status: 'True', message: over quota}]", Some("over quota"))]
fn a_storm_service_is_read_role_by_role(#[case] status: &str, #[case] waiting: Option<&str>) {
    let read = |generation: u32| {
        let spec = "{replicas: 2, template: {spec: {roles: [{name: prefill, replicas: 3}, {name: decode}]}}}";
        let text = format!(
            "{{metadata: {{generation: {generation}}}, spec: {spec}, status: {{observedGeneration: 1, {status}}}}}"
        );
        storm_service_readiness(Some(&serde_yaml::from_str(&text).unwrap()))
    };
    assert_eq!(read(1), waiting.map_or(Check::Ready(()), |reason| Check::Waiting(reason.into())));
    assert_eq!(read(2), Check::Waiting("its controller has not seen it yet".into()));
}
