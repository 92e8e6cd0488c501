use brixbench_deploy::cluster::pod::trouble;
use brixbench_deploy::cluster::readiness::of;
use rstest::rstest;
use serde::de::DeserializeOwned;

fn yaml<T: DeserializeOwned>(text: &str) -> T {
    brixbench_deploy::cluster::decode(&serde_yaml::from_str(text).unwrap()).unwrap()
}

#[rstest]
#[case("{observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 2}", "Ready(())")]
#[case("{observedGeneration: 1, replicas: 2, updatedReplicas: 2, availableReplicas: 2}", "has not seen it")]
#[case("{observedGeneration: 2, replicas: 2, updatedReplicas: 2, availableReplicas: 1}", "1 of 2 replicas are ready")]
#[case("{observedGeneration: 2, replicas: 3, updatedReplicas: 2, availableReplicas: 2}", "old replicas")]
#[case(
    "{observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True', message: over quota}]}",
    "refused: over quota"
)]
#[case("null", "has not seen it")]
fn a_deployment_is_ready_with_all_replicas_at_its_newest_spec(#[case] status: &str, #[case] expected: &str) {
    let deployment = yaml(&format!("{{metadata: {{generation: 2}}, spec: {{replicas: 2}}, status: {status}}}"));
    let found = format!("{:?}", of("Deployment", Some(&deployment)));
    assert!(found.contains(expected), "{found}");
}

#[rstest]
#[case("StatefulSet", "observedGeneration: 2, replicas: 2, updatedReplicas: 2, readyReplicas: 2", "Ready(())")]
#[case("StatefulSet", "observedGeneration: 2, replicas: 2, updatedReplicas: 1, readyReplicas: 2", "old replicas")]
#[case("ReplicaSet", "observedGeneration: 2, replicas: 2, readyReplicas: 1", "1 of 2 replicas")]
#[case("DaemonSet", "observedGeneration: 2, desiredNumberScheduled: 3, numberAvailable: 2", "2 of 3 replicas")]
#[case("LeaderWorkerSet", "replicas: 2, updatedReplicas: 2, readyReplicas: 2", "Ready(())")]
#[case("LeaderWorkerSet", "observedGeneration: 1", "has not seen it")]
#[case("Job", "conditions: [{type: Failed, status: 'True', message: too late}]", "it failed: too late")]
#[case("Pod", "phase: Succeeded", "Ready(())")]
#[case("Pod", "phase: Running, conditions: [{type: Ready, status: 'False'}]", "it is not Ready")]
#[case("CustomResourceDefinition", "conditions: null, storedVersions: [v1]", "it is not Established")]
fn each_kind_is_ready_by_its_own_status(#[case] kind: &str, #[case] status: &str, #[case] expected: &str) {
    let object = yaml(&format!("{{metadata: {{generation: 2}}, spec: {{replicas: 2}}, status: {{{status}}}}}"));
    let found = format!("{:?}", of(kind, Some(&object)));
    assert!(found.contains(expected), "{found}");
}

#[rstest]
#[case("containerStatuses: [{name: a, restartCount: 0, state: {waiting: {reason: ContainerCreating}}}]", "None")]
#[case("containerStatuses: [{name: a, restartCount: 1, state: {waiting: {reason: CrashLoopBackOff}}}]", "None")]
#[case("containerStatuses: [{name: a, restartCount: 5, state: {running: {}}}]", "None")]
#[case(
    "initContainerStatuses: [{name: a, restartCount: 3, state: {terminated: {exitCode: 0, reason: Completed}}}]",
    "None"
)]
#[case(
    "containerStatuses: [{name: a, state: {waiting: {reason: ImagePullBackOff, message: no such tag}}}]",
    "Retrying(\"container a: ImagePullBackOff: no such tag"
)]
#[case("containerStatuses: [{name: a, state: {waiting: {reason: InvalidImageName}}}]", "Hopeless")]
#[case(
    "initContainerStatuses: [{name: a, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}]",
    "crash loop (2 restarts): it exited with code 137 (OOMKilled)"
)]
#[case("phase: Failed, reason: Evicted, message: low on disk", "Crashed(\"Evicted: low on disk")]
#[case(
    "conditions: [{type: PodScheduled, status: 'False', message: Insufficient nvidia.com/gpu}]",
    "Unscheduled(\"Insufficient"
)]
fn a_pods_trouble_is_read_from_its_containers(#[case] status: &str, #[case] expected: &str) {
    let found = format!("{:?}", trouble(&yaml(&format!("{{status: {{{status}}}}}")), 2));
    assert!(found.contains(expected), "{found}");
}
