//! Finding a GPU exporter on the engines' node. The pod that stands in for it refreshes its page every 30 s.

use serde_json::{Value, json};

use crate::sandbox::{Applied, FOREIGN, MANIFEST, Sandbox, kubectl};
use crate::support::{Expect, assert_contains};

/// The engines' GPUs draw 300 and 500 W, and the second is shown twice. The others are a stranger's, and a free one.
const DCGM_EXPORTER: &str = r#"
series() {
  labels="{gpu=\"$1\",UUID=\"GPU-$1\",modelName=\"NVIDIA H100\",DCGM_FI_DRIVER_VERSION=\"580.65\",$3}"
  echo "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION$labels $((seconds * $2 * 1000))"
  echo "DCGM_FI_DEV_POWER_USAGE$labels $2"
  echo "DCGM_FI_DEV_FB_USED$labels 70000"
}
page() {
  series 0 300 'container="engine",namespace="NAMESPACE",pod="simulator-0"'
  series 1 500 'container="engine",namespace="NAMESPACE",pod="simulator-1"'
  series 1 500 'container="sidecar",namespace="NAMESPACE",pod="simulator-1"'
  series 2 700 'container="engine",namespace="another",pod="simulator-0"'
  series 3 90 'container="",namespace="",pod=""'
}"#;

const AMD_EXPORTER: &str = r#"
series() {
  labels="{gpu_id=\"$1\",serial_number=\"S$1\",card_model=\"MI300X\",driver_version=\"6.12\",hostname=\"n\",$3}"
  echo "amd_gpu_energy_consumed$labels $((seconds * $2 * 1000000))"
  echo "amd_gpu_package_power$labels $2"
}
page() {
  series 0 300 'namespace="NAMESPACE",pod="simulator-0"'
  series 1 500 'namespace="NAMESPACE",pod="simulator-1"'
  series 2 90 'namespace="",pod=""'
}"#;

/// It declares no port, so the usual one has to be known.
fn exporter(name: &str, port: u16, page: &str) -> Applied {
    let script = format!(
        "{}\nmkdir /www; httpd -p {port} -h /www; seconds=3000\n\
         while true; do page >/www/new; mv /www/new /www/metrics; sleep 30; seconds=$((seconds + 30)); done",
        page.replace("NAMESPACE", FOREIGN)
    );
    let container = json!({
        "name": "exporter", "image": format!("brixbench.local/{name}:dev"),
        "command": ["sh", "-c", script.replace("$(", "$$(")],
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "telemetry", "namespace": "kube-system"},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 0},
    });
    let applied = Applied::new(&pod.to_string());
    kubectl("wait --for=condition=Ready --timeout=120s -n kube-system pod/telemetry");
    applied
}

/// A StatefulSet's pods have names that the page can hold beforehand.
fn measure(seconds: u32) -> (Sandbox, Value) {
    let sandbox = Sandbox::in_foreign_namespace().lasting(seconds).with_gpus();
    sandbox.edit(MANIFEST, "kind: Deployment", "kind: StatefulSet");
    sandbox.edit(MANIFEST, "  replicas: 2", "  replicas: 2\n  podManagementPolicy: Parallel");
    sandbox.run().exits(0);
    let result = sandbox.result("sandbox");
    (sandbox, result)
}

#[test]
#[ignore = "needs the one-node cluster; run by cargo xtask e2e"]
fn a_load_between_two_refreshes_has_its_hardware_and_no_energy() {
    let _exporter = exporter("device-metrics-exporter", 5000, AMD_EXPORTER);
    let (sandbox, result) = measure(2);
    let hardware = &result["provenance"]["hardware"];
    assert_eq!(json!([hardware["gpus"], hardware["gpuModels"], hardware["drivers"]]), json!([2, ["MI300X"], ["6.12"]]));
    assert_eq!(result["metrics"].get("total_gpu_energy_j"), None);
    assert_contains(&result["warnings"].to_string(), "changed too seldom during the load");
    let hosts = &sandbox.json("sandbox/hardware.json")["hosts"];
    assert!(hosts[1]["name"] == "simulator-1" && hosts[1]["steal_share"].is_number(), "{hosts:#}");
}

mod full {
    use super::*;

    #[test]
    #[ignore = "needs the one-node cluster; run by cargo xtask e2e --full"]
    fn only_the_engines_gpus_count_and_each_once() {
        let _exporter = exporter("dcgm-exporter", 9400, DCGM_EXPORTER);
        let (_sandbox, result) = measure(70);
        let number = |key: &str| result["metrics"][key].as_f64().unwrap_or_else(|| panic!("no {key} in {result:#}"));
        let expected = [
            ("avg_total_gpu_power_w", 800.0, 0.03),
            ("avg_power_w", 400.0, 0.03),
            // The arrivals in the counter's span are random.
            ("joules_per_output_token", 800.0 / number("output_throughput"), 0.1),
        ];
        for (key, value, tolerance) in expected {
            println!("{key} is {}, and should be {value}", number(key));
            assert!((number(key) / value - 1.0).abs() < tolerance, "{result:#}");
        }
        assert!((0.35..0.9).contains(&number("energy_coverage")));
    }
}
