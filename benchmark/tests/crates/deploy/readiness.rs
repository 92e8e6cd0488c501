use brixbench_deploy::cluster::pod::{is_follower, listens_on_its_own_address, trouble};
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

#[rstest]
#[case::after_the_work("terminated: {exitCode: 0}", "Always", false)]
#[case::the_work_failed("terminated: {exitCode: 1}", "Always", true)]
#[case::an_ordinary_init_container("waiting: {}", "null", true)]
fn a_native_sidecar_that_was_stopped_has_not_crashed(#[case] work: &str, #[case] policy: &str, #[case] crashed: bool) {
    let status = |name: &str, state: &str| {
        format!("[{{name: {name}, image: i, imageID: i, ready: false, restartCount: 0, state: {{{state}}}}}]")
    };
    let pod = yaml(&format!(
        "{{spec: {{restartPolicy: Never, containers: [], initContainers: [{{name: proxy, restartPolicy: {policy}}}]}},
          status: {{initContainerStatuses: {}, containerStatuses: {}}}}}",
        status("proxy", "terminated: {exitCode: 143}"),
        status("work", work),
    ));
    assert_eq!(trouble(&pod, 2).is_some(), crashed);
}

#[rstest]
#[case("{leaderworkerset.sigs.k8s.io/worker-index: '1'}", "vllm serve m", [true, false])]
#[case("{leaderworkerset.sigs.k8s.io/worker-index: '0'}", "vllm serve m --host 0.0.0.0", [false, false])]
#[case("{ray.io/node-type: worker}", "ray start", [true, false])]
#[case("{}", "vllm serve m --headless --master-addr $(POD_IP)", [true, false])]
#[case("{}", "vllm serve m --host $(POD_IP)", [false, true])]
#[case("{}", "launch --host=$POD_IP", [false, true])]
fn a_pod_may_be_a_follower_or_listen_on_its_own_address(
    #[case] labels: &str,
    #[case] script: &str,
    #[case] expected: [bool; 2],
) {
    let env = "[{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]";
    let pod = yaml(&format!(
        "{{metadata: {{labels: {labels}}}, spec: {{containers: [{{name: c, env: {env}, args: ['{script}']}}]}}}}"
    ));
    assert_eq!([is_follower(&pod), listens_on_its_own_address(&pod)], expected);
}
