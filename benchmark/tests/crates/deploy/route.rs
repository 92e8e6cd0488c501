use std::time::Duration;

use brixbench_scenario::ServicePort;
use rstest::rstest;
use serde_json::json;

use crate::deploy::api_server::*;

#[rstest]
#[case(false, "http://10.0.0.7:8000")]
#[case(true, "https://model.bench.svc:8000")]
#[tokio::test(start_paused = true)]
async fn a_service_with_tls_is_called_by_the_name_in_its_certificate(#[case] has_tls: bool, #[case] url: &str) {
    let service = json!({"metadata": {"name": "model", "namespace": "bench"}, "spec": {"clusterIP": "10.0.0.7"}});
    let server = ApiServer::in_order([step("GET", "/api/v1/namespaces/bench/services", list(&[service]))]);
    let service = ServicePort { namespace: "bench".into(), name: "model".into(), port: 8000, has_tls };
    assert_eq!(server.cluster().route_within(&service, Duration::from_secs(60)).await.unwrap().url, url);
}
