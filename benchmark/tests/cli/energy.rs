//! Energy on the simulator's power model, and pages that a scenario names.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::processes::{SIMULATOR, demo};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains, workspace};

/// The slower engine works three times as long for each token, so no noise of the machine decides.
#[test]
fn energy_is_stored_gated_drawn_and_rebuilt() {
    let demo = Demo::new(
        "    variables: {SLOWDOWN: 3}\nCompare: {baseline: first, candidates: second, metrics: joules_per_output_token, noise: 5}",
    );
    demo.edit("load.yaml", "output-len: 8", "output-len: 250");
    assert_contains(&demo.run("").exits(1), "joules_per_output_token rose");
    let stored = demo.json("second/bench_results.json");
    let number = |key: &str| stored[key].as_f64().unwrap();
    assert!((390.0..450.0).contains(&number("avg_power_w")), "{stored:#}");
    let joules = number("joules_per_output_token") * number("total_output_tokens");
    assert!((joules / number("total_gpu_energy_j") - 1.0).abs() < 0.05, "{stored:#}");
    assert_eq!(demo.json("second/hardware.json")["simulated"], true);
    assert_eq!(demo.result("second")["provenance"]["hardware"], Value::Null);
    assert_contains(&demo.read("figures/19-gpus-over-time.svg"), "Power, all GPUs");
    assert_contains(&demo.read("report.html"), "J per output token");

    demo.command("analyze --out again").arg(demo.run_dir()).exits(0);
    let again = std::fs::read(demo.path().join("again/second/bench_results.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&again).unwrap(), stored);
}

#[test]
fn prefill_and_decode_each_have_their_energy() {
    let project = Project::with(&[]);
    let scenario = workspace().join("testdata/scenarios/aibrix-batching-comparison.yaml");
    project.command("run aibrix-v0.6.0-disaggregated --target simulated --scenario").arg(scenario).exits(0);
    let metrics = &project.result("aibrix-v0.6.0-disaggregated")["metrics"];
    let number = |key: &str| metrics[key].as_f64().unwrap_or_else(|| panic!("no {key} in {metrics:#}"));
    let both = number("prefill_gpu_energy_j") + number("decode_gpu_energy_j");
    assert!((both / number("total_gpu_energy_j") - 1.0).abs() < 1e-9);
    for watts in ["prefill_avg_power_w", "decode_avg_power_w"].map(number) {
        assert!((100.0..700.0).contains(&watts), "{metrics:#}");
    }
    assert!(number("prefill_joules_per_input_token") < number("decode_joules_per_output_token"));
}

#[test]
fn a_page_that_cannot_be_read_costs_only_the_energy() {
    let demo = demo(json!({"engine": {"command": SIMULATOR, "gpuMetrics": "http://127.0.0.1:1"}}));
    assert_contains(&demo.run("").exits(0), "a page of `engine.gpuMetrics` cannot be read");
    assert_eq!(demo.result("stack")["metrics"].get("total_gpu_energy_j"), None);
}

#[rstest]
fn a_page_that_is_no_url_is_refused_with_its_place(#[values("node:9400", "ftp://node")] url: &str
) {
    let demo = demo(json!({"engine": {"command": SIMULATOR, "gpuMetrics": [url]}}));
    assert_contains(&demo.command("check").arg(SCENARIO).exits(2), "engine.gpuMetrics");
}
