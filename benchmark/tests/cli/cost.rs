//! Prices, figures per GPU, and the search over concurrency.

use rstest::rstest;
use serde_json::json;

use crate::fixture::{Demo, SCENARIO};
use crate::processes::{SIMULATOR, demo};
use crate::support::{Expect, assert_contains};

#[test]
fn a_cases_price_beats_the_scenarios_and_cost_is_stored_gated_and_kept() {
    let demo = Demo::new(
        "    price: {gpuHour: 3600}\nPrice: {gpuHour: 3.6}\n\
         Compare: {baseline: first, candidates: second, metrics: cost_per_million_output_tokens}",
    );
    let said = demo.run("").exits(1);
    assert_contains(&said, "cost_per_million_output_tokens rose");
    assert_contains(&said, "first is the cheapest, with no SLO set");
    demo.command("analyze --out again").arg(demo.run_dir()).exits(0);
    for (case, dollars) in [("first", 1e3), ("second", 1e6)] {
        let stored = demo.json(&format!("{case}/bench_results.json"));
        let number = |key: &str| stored[key].as_f64().unwrap();
        assert_eq!([number("gpus"), number("gpu_seconds")], [1.0, number("duration")]);
        for (cost, tokens) in [("cost_per_million_output_tokens", 64.0), ("cost_per_million_tokens", 864.0)] {
            assert!((number(cost) / (dollars * number("duration") / tokens) - 1.0).abs() < 1e-9, "{stored:#}");
        }
        assert_eq!(number("output_tokens_per_s_per_user"), 1e3 / number("median_tpot_ms"));
        let again = std::fs::read(demo.path().join(format!("again/{case}/bench_results.json"))).unwrap();
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&again).unwrap(), stored);
    }
}

#[rstest]
#[case::no_gpus(json!({"price": {"gpuHour": 2}}), "there is no cost, since no GPU was counted")]
#[case::no_type(json!({"price": {"gpuHour": {"H100": 2}}, "gpus": 2}), "the price is by GPU type, and this case's is not known")]
fn a_cost_that_cannot_be_known_is_left_out_with_the_reason(#[case] mut keys: serde_json::Value, #[case] cause: &str) {
    keys["engine"] = json!({"command": SIMULATOR});
    let demo = demo(keys);
    assert_contains(&demo.run("").exits(0), cause);
    assert!(demo.result("stack")["metrics"].get("cost_per_million_tokens").is_none());
}

/// The bound is on a count, so that no clock decides.
#[test]
fn a_search_over_concurrency_finds_the_highest_whole_number() {
    let demo = Demo::new(
        "    capacity: {minConcurrency: 2, maxConcurrency: 16}\n    \
         expect: {metrics: {connections: {max: 7}, capacity_concurrency: {min: 4}}}\n    \
         vllmArgs: {num-prompts: 32, request-rate: inf}",
    );
    assert_contains(&demo.run("second").exits(0), "second meets its SLO up to 7 requests at once, and misses it at 8");
    assert_eq!(demo.result("second")["metrics"]["capacity_concurrency"], 7.0);
    assert_contains(&demo.read("figures/10-latency-against-throughput.svg"), "in requests at once");
    assert_contains(&demo.read("figures/18-frontier.svg"), "A ring is the capacity");

    let earlier = demo.path().join("earlier");
    std::fs::rename(demo.run_dir(), &earlier).unwrap();
    demo.edit(SCENARIO, "max: 7", "max: 5");
    demo.run("second").exits(0);
    let said = demo.command("compare --noise 1 --baseline earlier --candidate").arg(demo.run_dir()).exits(1);
    assert_contains(&said, "capacity_concurrency fell 28.6%");
}

#[rstest]
#[case("Price: {gpuHour: $2.50}", "demo.yaml:11: Price.gpuHour: a price is a number over 0")]
#[case("    price: {gpuHour: {H100: -1}}", "price.gpuHour.H100: a price is a number over 0")]
#[case("Price: {perHour: 2}", "Price.perHour")]
#[case(
    "    capacity: {minRate: 1, maxConcurrency: 4}",
    "give `minRate` and `maxRate`, or `minConcurrency` and `maxConcurrency`"
)]
#[case("    capacity: {minConcurrency: 4, maxConcurrency: 4}", "`maxConcurrency` over `minConcurrency`")]
#[case(
    "    capacity: {minConcurrency: 1, maxConcurrency: 4}\n    vllmArgs: {goodput: 'ttft:9'}",
    "which `request-rate` would prevent"
)]
#[case(
    "    capacity: {minConcurrency: 1, maxConcurrency: 5}\n    vllmArgs: {goodput: 'ttft:9', request-rate: inf}",
    "at least twice `maxConcurrency`"
)]
#[case(
    "    capacity: {minRate: 1, maxRate: 5}\n    vllmArgs: {goodput: 'ttft:9'}\n    expect: {metrics: {capacity_concurrency: {min: 1}}}",
    "this search finds a capacity_request_rate, and no capacity_concurrency"
)]
fn a_bad_price_or_search_is_refused_with_its_place(#[case] more: &str, #[case] cause: &str) {
    assert_contains(&Demo::new(more).command("check").arg(SCENARIO).exits(2), cause);
}

#[rstest]
#[case("NVIDIA-H100-80GB-HBM3", Some(3.0))]
#[case("NVIDIA-H100-PCIe", Some(2.0))]
#[case("nvidia-a10", Some(1.0))]
#[case("NVIDIA-A100-SXM4-80GB", None)]
fn a_type_takes_the_price_of_its_longest_name_in_whole_words(#[case] gpu_type: &str, #[case] dollars: Option<f64>) {
    let price =
        brixbench_scenario::Price::ByType(vec![("H100".into(), 3.0), ("h100 pcie".into(), 2.0), ("A10".into(), 1.0)]);
    assert_eq!(price.of(Some(gpu_type)).ok(), dollars);
}
