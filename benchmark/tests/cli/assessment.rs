//! Every command agrees on a case, since all of them use its one assessment.

use std::fs;

use brixbench_store::RunFolder;
use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::Demo;
use crate::processes::{SIMULATOR, demo};
use crate::support::{Expect, assert_contains};

fn read(demo: &Demo, path: &str) -> Value {
    brixbench_store::files::read_json(&demo.path().join(path)).unwrap()
}

fn engine() -> Value {
    json!({"command": SIMULATOR})
}

/// The front answers by itself, so the worker's counters stay at 0.
fn bypassed_engine() -> Value {
    let front = json!({"name": "front", "command": SIMULATOR, "env": {"UNUSED": "{port.metrics}"}});
    json!({"processes": [{"name": "worker", "command": SIMULATOR}, front]})
}

#[rstest]
#[case::log(json!({"engine": engine(), "expect": {"logs": "never"}}), "no engine's log matches `never`")]
#[case::counter(json!({"engine": engine(), "expect": {"counters": "absent"}}), "no engine exports the counter absent")]
#[case::header(json!({"engine": engine(), "expect": {"headers": {"x-absent": "."}}}), "0 of 8 responses had a header")]
#[case::tokens(json!({"engine": bypassed_engine()}), "the engines generated 0 tokens and the client received 64")]
fn an_invalid_case_is_invalid_to_every_command(#[case] case: Value, #[case] reason: &str) {
    let demo = demo(case);
    demo.edit("load.yaml", "kind: native", "kind: native\nartifacts: {resultFilename: copy.json}");
    demo.run("").exits(1);
    let (run, case) = (demo.run_dir(), demo.run_dir().join("stack"));
    assert_contains(&demo.result("stack")["metrics"]["invalid_reasons"].to_string(), reason);
    assert_eq!(demo.json("stack/copy.json")["findings"], demo.result("stack")["metrics"]["findings"]);

    fs::copy(case.join("copy.json"), demo.path().join("moved.json")).unwrap();
    assert_contains(&demo.command("compare --baseline moved.json --candidate moved.json").exits(2), reason);
    for input in [&run, &case, &case.join("records.arrow")] {
        assert_contains(&demo.command("analyze").arg(input).exits(1), reason);
    }
    demo.run("--resume").arg(&run).exits(1);
    assert!(!run.join("stack.attempt-1").exists(), "a retry could hide what was found");
}

#[test]
fn analyze_computes_the_engines_metrics_again_from_their_counters() {
    let demo = Demo::new("Price: {gpuHour: 2}");
    demo.run("first").exits(0);
    demo.command("analyze --out again").arg(demo.run_dir()).exits(0);
    for file in ["first/bench_results.json", "first/timeslices.json", "first/evidence.json", "summary.json"] {
        assert_eq!(fs::read_to_string(demo.path().join("again").join(file)).unwrap(), demo.read(file), "{file}");
    }

    let mut summary = demo.json("summary.json");
    let prefill_ms = summary["results"][0]["metrics"]["server_mean_prefill_ms"].take();
    assert!(prefill_ms.as_f64().unwrap() > 0.0);
    fs::write(demo.run_dir().join("summary.json"), summary.to_string()).unwrap();
    fs::remove_file(demo.run_dir().join("first/bench_results.json")).unwrap();
    demo.command("analyze --out rebuilt").arg(demo.run_dir()).exits(0);
    assert_eq!(read(&demo, "rebuilt/first/bench_results.json")["server_mean_prefill_ms"], prefill_ms);
}

/// The model takes about 1.1 s for a request, and the simulator a tenth of that. One request is in flight at a time.
fn sped_up(expect: &str) -> Demo {
    let demo = Demo::new(&format!("    expect: {expect}"));
    demo.edit("load.yaml", "kind: native", "kind: native\nsliceDuration: 4s");
    demo.edit("load.yaml", "request-rate: 100", "request-rate: 0.5\n  burstiness: inf\n  concurrency: 1");
    demo.edit("load.yaml", "random-output-len: 8", "random-output-len: 180");
    demo
}

#[test]
fn a_simulations_files_and_commands_are_all_in_the_models_time() {
    let demo = sped_up("{metrics: {max_concurrent_requests: {min: 1, max: 1}, median_e2el_ms: {min: 1000}}}");
    demo.command("run second").exits(0);
    let metrics = demo.json("second/bench_results.json");
    assert_eq!((&metrics["simulation"]["speedup"], &metrics["request_rate"]), (&json!(10.0), &json!(0.5)));
    assert_eq!(demo.json("second/timeslices.json")["slice_duration_s"], 4.0);
    let median_ms = metrics["median_e2el_ms"].as_f64().unwrap();
    let mut real_ms = Vec::from_iter(
        demo.good_records("second/records.arrow")
            .iter()
            .map(|it| (it.last_token_ns.unwrap() - it.sent_ns) as f64 / 1e6),
    );
    real_ms.sort_by(f64::total_cmp);
    assert!((real_ms[0] * 10.0..real_ms[real_ms.len() - 1] * 10.1).contains(&median_ms), "{median_ms}, {real_ms:?}");

    let attainment = |limit_ms: f64| {
        demo.command(&format!("analyze --goodput e2el:{limit_ms} --out again")).arg(demo.run_dir()).exits(0);
        read(&demo, "again/second/bench_results.json")["slo_attainment"].as_f64().unwrap()
    };
    assert_eq!([attainment(real_ms[0] * 9.0), attainment(real_ms[real_ms.len() - 1] * 11.0)], [0.0, 1.0]);

    // A run that was published without its records has no evidence either, and must not be converted a second time.
    fs::remove_file(demo.run_dir().join("second/evidence.json")).unwrap();
    let run = RunFolder::open(&demo.run_dir()).unwrap();
    assert_eq!(run.summary.results[0].metrics.named("median_e2el_ms"), Some(median_ms));
    let slices: Option<Value> = run.time_series(&run.summary.results[0], "timeslices.json").unwrap();
    assert_eq!(slices, Some(demo.json("second/timeslices.json")));
}
