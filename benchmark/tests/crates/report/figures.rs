use std::collections::BTreeSet;
use std::path::Path;

use brixbench_model::{CaseResult, Status, SweepPoint};
use brixbench_report::{plot, render};

use crate::report::fixture::{self, assert_in_order, case, failed, read};
use crate::support::Merge;

fn figure(run: &Path, name: &str) -> String {
    read(run, &format!("figures/{name}.svg"))
}

fn names(run: &Path) -> BTreeSet<String> {
    let entries = std::fs::read_dir(run.join("figures")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn swept(name: &str, rate: u32) -> CaseResult {
    let mut result = case(&format!("{name}-r{rate}"), 1.0 + f64::from(rate * rate) / 500.0);
    result.metrics.merge(serde_json::json!({"output_throughput": 4000 * rate / (rate + 20)}));
    result.sweep = Some(SweepPoint { case: name.into(), values: [("request-rate".into(), rate.to_string())].into() });
    result.slo_ms.insert("ttft".into(), 1500.0);
    result.provenance.requests_per_pod = (0..rate).map(|pod| (format!("pod-{pod}"), u64::from(50 + pod))).collect();
    result
}

#[test]
fn a_full_run_has_every_figure_and_each_says_simulated() {
    let overloaded = CaseResult { status: Status::Failed, error: Some("too slow".into()), ..swept("sweep", 32) };
    let steps = [swept("sweep", 4), swept("sweep", 8), swept("sweep", 16), overloaded];
    let arms = [case("old", 1.0), case("new", 1.2), failed("broken", "ImagePullBackOff")];
    let run = fixture::run("full", arms.into_iter().chain(steps).collect());
    fixture::add_timeslices(&run, "old", 1.0, 60);
    fixture::add_timeslices(&run, "new", 1.2, 50);
    fixture::add_comparison(&run, &[1.18, 1.2, 1.23]);
    render(&run).unwrap();

    assert_eq!(names(&run).len(), 24);
    for name in names(&run).iter().filter_map(|name| name.strip_suffix(".svg")) {
        assert!(figure(&run, name).contains(">SIMULATED<"), "{name}");
        assert!(std::fs::read(run.join(format!("figures/{name}.png"))).unwrap().starts_with(b"\x89PNG"));
    }
    assert_in_order(
        &figure(&run, "02-ttft-latency"),
        &["Mean (ms)", "p99 (ms)", ">sweep-r8<", ">sweep-r16<", ">failed<"],
    );
    assert_in_order(&figure(&run, "10-latency-against-throughput"), &["SLO 1500 ms", ">4<", ">8<", ">16<", ">32<"]);
    assert_in_order(&figure(&run, "11-comparisons"), &["Median TTFT", "+20.3%"]);
    // The hover data: two engines' batches add up, and hits are a share of what was asked since the last sample.
    assert_in_order(&read(&run, "report.html"), &["\"20 requests at 3 s\"", "\"25 % of prompt tokens at 3 s\""]);
}

#[test]
fn thirty_cases_have_thirty_colours_and_keep_the_ends_of_long_names() {
    let prefix =
        "aibrix-v0.6.0-qwen3-235b-a22b-fp8-disaggregated-4p4d-multinode-prefix-cache-nixl-tensor-parallel-8-long";
    let results: Vec<_> = (1..=30).map(|rate| swept(&format!("{prefix}{}", rate % 3), rate)).collect();
    let run = fixture::run("thirty", results.clone());
    for (index, result) in results.iter().enumerate() {
        fixture::add_timeslices(&run, &result.testcase.case, 1.0 + index as f64 / 10.0, 120);
    }
    render(&run).unwrap();

    let svg = figure(&run, "01-throughput-and-mean-latency");
    let bar_colours =
        svg.lines().filter(|line| line.contains("fill=")).filter_map(|line| line.split_once("stroke=\"#"));
    assert_eq!(bar_colours.map(|(_, colour)| colour).collect::<BTreeSet<_>>().len(), 30);
    assert!((1..=30).all(|rate| svg.contains(&format!("r{rate}<"))));
    assert_in_order(&figure(&run, "13-cases-over-time"), &["p99 TTFT is 23400 ms"]);
}

#[test]
fn an_hour_of_slices_is_thinned_without_losing_a_spike() {
    let run = fixture::run("hour", vec![case("only", 1.0)]);
    fixture::add_timeslices(&run, "only", 1.0, 3600);
    render(&run).unwrap();
    assert!(figure(&run, "07-latency-over-time").len() < 60_000);
    assert_in_order(&read(&run, "report.html"), &["p99 TTFT (ms), highest in 15 s", "\"6000 ms at 1808 s\""]);
}

#[test]
fn absurd_values_and_a_broken_file_still_give_a_report() {
    let run = fixture::run("absurd", vec![case("huge", 1e300), case("tiny", 1e-300), case("negative", -1.0)]);
    fixture::add_timeslices(&run, "tiny", 1e-300, 1);
    brixbench_store::files::write(&run.join("huge/timeslices.json"), "{\"timesl").unwrap();
    render(&run).unwrap();
    assert_in_order(&read(&run, "report.html"), &["cannot read", "timeslices.json"]);
    assert!(!figure(&run, "07-latency-over-time").contains("NaN"));
}

#[test]
fn a_figure_of_an_earlier_drawing_does_not_stay() {
    let out = fixture::folder("redrawn");
    plot(&[fixture::run("redrawn-first", vec![case("a", 1.0)])], Some(&out)).unwrap();
    plot(&[fixture::run("redrawn-second", vec![failed("a", "no GPU")])], Some(&out)).unwrap();
    assert_eq!(names(&out).len(), 2);
}

#[test]
fn a_trend_orders_runs_by_time_and_keeps_real_apart_from_simulated() {
    let runs = [3, 0, 1, 9, 2].map(|day| {
        let second = if day == 2 { failed("b", "no GPU") } else { case("b", 2.0) };
        let first = CaseResult { simulated: day == 9, ..case("a", 1.0 + day as f64 / 10.0) };
        let results = vec![first, CaseResult { simulated: false, ..second }];
        fixture::run_with(&format!("nights/day-{day}"), results, |metadata| metadata.started_at = fixture::day(day))
    });
    let report = plot(&runs, None).unwrap();
    let out = report.parent().unwrap();
    assert!(out.ends_with("nights/trend"));
    assert_in_order(&figure(out, "trend"), &[">a<", ">a (simulated)<", ">b<"]);
    assert_in_order(&read(out, "report.html"), &["failed at 2026-02-27", "day-0", "day-1", "day-2", "Failed: 1 of 2"]);
}
