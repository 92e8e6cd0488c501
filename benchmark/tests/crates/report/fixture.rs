//! Runs of invented numbers. They are left under `target/tmp/report/`, where their figures can be looked at.

use std::path::{Path, PathBuf};

use brixbench_model::{
    CaseResult, EngineMetrics, EngineSample, EngineSeries, Metadata, Metrics, Provenance, Status, Summary,
};
use brixbench_stats::timeslices::{Distribution, Latencies, Timeslices, Window};
use brixbench_stats::verdict::defaults::default_gates;
use brixbench_stats::verdict::{Arm, Comparison};
use brixbench_store::files;
use jiff::Timestamp;
use serde_json::json;

const LATENCIES_MS: [(&str, f64); 4] = [("ttft", 200.0), ("tpot", 12.0), ("itl", 11.0), ("e2el", 3200.0)];

/// A case that is `slowness` times slower than the usual one.
pub fn case(name: &str, slowness: f64) -> CaseResult {
    let totals = json!({
        "completed": 1000, "failed": 0, "request_throughput": 8.0 / slowness, "output_throughput": 2048.0 / slowness,
    });
    let mut metrics = totals.as_object().unwrap().clone();
    for (latency, median) in LATENCIES_MS {
        for (statistic, factor) in [("mean", 1.25), ("median", 1.0), ("p90", 1.5), ("p95", 2.0), ("p99", 3.0)] {
            metrics.insert(format!("{statistic}_{latency}_ms"), json!(median * factor * slowness));
        }
    }
    CaseResult {
        testcase: name.into(),
        status: Status::Passed,
        provider: "aibrix".into(),
        simulated: true,
        metrics: Metrics::from(metrics),
        provenance: Provenance { workload_hash: "5eed".into(), ..Provenance::default() },
        ..CaseResult::default()
    }
}

pub fn failed(name: &str, error: &str) -> CaseResult {
    CaseResult { status: Status::Failed, error: Some(error.into()), metrics: Default::default(), ..case(name, 1.0) }
}

pub fn summary(results: Vec<CaseResult>) -> Summary {
    Summary::new("nightly", results, "2026-03-01T12:00:00Z".parse().unwrap())
}

pub fn folder(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("report").join(name);
    let _ = std::fs::remove_dir_all(&path);
    std::fs::create_dir_all(&path).unwrap();
    path
}

pub fn run(name: &str, results: Vec<CaseResult>) -> PathBuf {
    run_with(name, results, |_| ())
}

pub fn run_with(name: &str, results: Vec<CaseResult>, change: impl FnOnce(&mut Metadata)) -> PathBuf {
    let (path, summary) = (folder(name), summary(results));
    let mut metadata = Metadata {
        run_id: name.into(),
        started_at: summary.generated_at,
        command: "brixbench run --scenario nightly.yaml".into(),
        ..Metadata::default()
    };
    change(&mut metadata);
    files::write_json(&path.join(files::METADATA), &metadata).unwrap();
    files::write_json(&path.join(files::SUMMARY_JSON), &summary).unwrap();
    path
}

pub fn day(number: i64) -> Timestamp {
    Timestamp::from_second(1_772_000_000 + number * 86_400).unwrap()
}

/// Judges `new` against `old`, with one pair of runs for each slowness of `new`.
pub fn add_comparison(run: &Path, slowness: &[f64]) {
    let arm = |name: &str, slowness: &[f64]| Arm {
        name: name.into(),
        runs: slowness.iter().map(|it| case(name, *it)).collect(),
    };
    let (old, new) = (arm("old", &vec![1.0; slowness.len()]), arm("new", slowness));
    let comparison = Comparison::new("new-vs-old", old, new, default_gates(&[], 5.0).unwrap());
    brixbench_report::verdicts::write(&[comparison.judge()], run).unwrap();
}

fn window(start_s: f64, end_s: f64, slowness: f64) -> Window {
    let [ttft_ms, tpot_ms, itl_ms, e2el_ms] = LATENCIES_MS.map(|(_, median)| {
        let at = |factor: f64| median * slowness * factor;
        let values = json!({
            "count": 8, "max": at(5.0), "p1": at(0.4), "p25": at(0.8), "p50": at(1.0), "p75": at(1.3), "p95": at(2.0),
            "p99": at(3.0),
        });
        serde_json::from_value::<Distribution>(values).unwrap()
    });
    Window {
        start_s,
        end_s,
        is_complete: true,
        error_count: usize::from(slowness > 10.0),
        output_throughput: 2048.0 / slowness,
        avg_concurrency: 20.0 * slowness,
        metrics: Latencies { ttft_ms, tpot_ms, itl_ms, e2el_ms },
        ..Window::default()
    }
}

/// One-second slices and engine samples that wobble around `slowness`, with a tenfold spike in the middle slice.
pub fn add_timeslices(run: &Path, name: &str, slowness: f64, slices: u32) {
    let at = |second: u32| {
        let wobble = 1.0 + 0.1 * (f64::from(second).powi(2) * slowness).sin();
        slowness * if second == slices / 2 { 10.0 } else { wobble }
    };
    let end = f64::from(slices);
    let timeslices = Timeslices {
        simulated: true,
        slice_duration_s: 1.0,
        overall: window(0.0, end, slowness),
        steady_state: Some(window(end * 0.1, end * 0.9, slowness)),
        timeslices: (0..slices).map(|second| window(second.into(), f64::from(second + 1), at(second))).collect(),
        classes: Vec::new(),
    };
    let sample = |second: u32| EngineSample {
        time_s: second.into(),
        waiting: Some(at(second).floor()),
        running: Some(10.0),
        kv_cache_usage: Some(0.02 * at(second)),
        prefix_cache_hits: Some(f64::from(second) * 250.0),
        prefix_cache_queries: Some(f64::from(second) * 1000.0),
    };
    let engines = ["a", "b"].map(|name| EngineSeries { name: name.into(), samples: (0..slices).map(sample).collect() });
    let folder = run.join(files::slug(name));
    files::write(&folder.join(files::TIMESLICES_JSON), serde_json::to_vec(&timeslices).unwrap()).unwrap();
    files::write_json(&folder.join(files::ENGINE_METRICS), &EngineMetrics { simulated: true, engines: engines.into() })
        .unwrap();
}

pub fn read(run: &Path, file: &str) -> String {
    std::fs::read_to_string(run.join(file)).unwrap()
}

/// Checks that the parts appear in `text` in this order.
#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("`{part}` is missing or out of order")).1;
    }
}
