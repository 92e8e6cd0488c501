use brixbench_deploy::cluster::decode;
use rstest::rstest;
use serde_json::json;

use crate::deploy::api_server::*;

#[rstest]
#[case("nvidia.com/gpu", 2)]
#[case("amd.com/gpu", 2)]
#[case("nvidia.com/mig-3g.40gb", 2)]
#[case("habana.ai/gaudi", 2)]
#[case("aws.amazon.com/neuroncore", 2)]
#[case("google.com/tpu", 2)]
#[case("nvidia.com/gpumem", 0)]
#[case("rdma/ib", 0)]
#[tokio::test(start_paused = true)]
async fn every_vendors_accelerator_counts(#[case] resource: &str, #[case] expected: u32) {
    let pod = json!({"spec": {"containers": [{"name": "c", "resources": {"limits": {resource: "2", "cpu": "8"}}}]}});
    assert_eq!(ApiServer::in_order([]).cluster().gpus(&decode(&pod).unwrap(), &mut Default::default()).await, expected);
}

#[tokio::test(start_paused = true)]
async fn the_gpus_of_a_claim_count_and_its_network_cards_do_not() {
    let devices = ["gpu.nvidia.com", "gpu.nvidia.com", "dra.net"].map(|driver| json!({"driver": driver}));
    let claim = json!({"metadata": {"name": "made"}, "status": {"allocation": {"devices": {"results": devices}}}});
    let server =
        ApiServer::in_order([step("GET", "/apis/resource.k8s.io/v1/namespaces/bench/resourceclaims/made", ok(&claim))]);
    let pod = json!({
        "metadata": {"namespace": "bench"},
        "spec": {"containers": [], "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "two"}]},
        "status": {"resourceClaimStatuses": [{"name": "gpus", "resourceClaimName": "made"}]},
    });
    let (cluster, pod, mut counted) = (server.cluster(), decode(&pod).unwrap(), Default::default());
    // Another pod that shares the claim brings no further GPU.
    assert_eq!([cluster.gpus(&pod, &mut counted).await, cluster.gpus(&pod, &mut counted).await], [2, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_has_finished_holds_none() {
    let containers = json!([{"name": "c", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]);
    let pod = json!({"spec": {"containers": containers}, "status": {"phase": "Succeeded"}});
    assert_eq!(ApiServer::in_order([]).cluster().gpus(&decode(&pod).unwrap(), &mut Default::default()).await, 0);
}
