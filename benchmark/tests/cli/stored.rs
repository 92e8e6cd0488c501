//! `analyze` and `compare`, on runs and result files that lie on disk.

use std::fs;
use std::path::Path;

use brixbench_model::{CaseResult, Metadata, Status, Summary};
use brixbench_store::files;
use parquet::file::reader::{FileReader, SerializedFileReader};
use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Expect, assert_contains, brixbench, workspace};

fn run(dir: &TempDir, words: &str, code: i32) -> String {
    brixbench(dir.path()).args(words.split_whitespace()).exits(code)
}

fn read(dir: &TempDir, file: &str) -> String {
    fs::read_to_string(dir.path().join(file)).unwrap()
}

fn write_run(dir: &Path, results: Vec<CaseResult>) {
    files::write_json(&dir.join(files::METADATA), &Metadata::default()).unwrap();
    files::write_json(&dir.join(files::SUMMARY_JSON), &Summary::new("s", results, Default::default())).unwrap();
}

/// `vllm.json` is a real detailed result, and `run` holds its records as the case `One`.
fn recorded() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("vllm.json");
    fs::copy(workspace().join("benchmark/tests/crates/stats/data/vllm-bench-detailed.json"), &file).unwrap();
    brixbench_stats::import_vllm(&file, &Default::default(), None, &dir.path().join("run/one/records.arrow")).unwrap();
    write_run(
        &dir.path().join("run"),
        vec![CaseResult { testcase: "One".into(), status: Status::Passed, ..CaseResult::default() }],
    );
    dir
}

#[test]
fn analyze_gives_the_same_slices_from_every_kind_of_input() {
    let dir = recorded();
    let flags = "--slice-duration 5 --goodput ttft:600 tpot:80 --metric-percentiles 99.9";
    for (input, out) in [("vllm.json", "a"), ("run/one/records.arrow", "b"), ("run/one", "c"), ("run", "d")] {
        assert_contains(&run(&dir, &format!("analyze {input} {flags} --out {out}"), 0), "0.2492 req/s");
    }
    let slices = |out: &str| {
        let mut slices: Value = serde_json::from_str(&read(&dir, &format!("{out}/timeslices.json"))).unwrap();
        // Only the file tells that its requests had a schedule.
        slices["timeslices"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|slice| slice["goodput_from_schedule"] = json!(0));
        slices["timeslices"].take()
    };
    assert_eq!(slices("a").as_array().unwrap().len(), 6);
    assert!(["b", "c", "d/one"].iter().all(|out| slices(out) == slices("a")));
    assert_eq!(read(&dir, "b/bench_results.json"), read(&dir, "d/one/bench_results.json"));
    assert_contains(&run(&dir, "compare --baseline d --candidate vllm.json --noise 0", 0), "One: pass");
}

#[test]
fn analyze_writes_the_records_as_text() {
    let dir = recorded();
    run(&dir, "analyze run/one --records csv --out out", 0);
    run(&dir, "analyze run/one --records jsonl --out out", 0);
    let lines: Vec<Value> =
        read(&dir, "out/records.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut csv = csv::Reader::from_path(dir.path().join("out/records.csv")).unwrap();
    assert!(csv.headers().unwrap().iter().eq(lines[0].as_object().unwrap().keys()));
    let gaps: Vec<_> = csv.records().map(|row| row.unwrap()[13].to_owned()).collect();
    assert_eq!(gaps, lines.iter().map(|line| line["itl_us"].to_string()).collect::<Vec<_>>());
    assert_eq!((lines.len(), &lines[0]["itl_us"][0]), (40, &json!(24416)));
}

#[test]
fn analyze_writes_each_cases_records_as_parquet() {
    let dir = recorded();
    run(&dir, "analyze run --records parquet --out out", 0);
    let file = SerializedFileReader::new(fs::File::open(dir.path().join("out/one/records.parquet")).unwrap()).unwrap();
    assert_eq!(file.metadata().file_metadata().num_rows(), 40);
}

#[test]
fn analyze_reports_a_cut_tail_and_uses_the_rest() {
    let dir = recorded();
    let records = fs::read(dir.path().join("run/one/records.arrow")).unwrap();
    fs::write(dir.path().join("run/one/records.arrow"), &records[..records.len() - 3]).unwrap();
    assert_contains(
        &run(&dir, "analyze run --out out", 1),
        "INVALID: the run is partial: the records file is cut short",
    );
    assert_contains(&read(&dir, "out/one/bench_results.json"), r#""completed": 40"#);
    assert_contains(&run(&dir, "compare --baseline vllm.json --candidate out", 2), "partial");
}

#[rstest]
#[case("vllm.json --slice-duration 0", "over 0")]
#[case("vllm.json --slice-duration -1", "over 0")]
#[case("vllm.json --slice-duration 0.00001", "the limit is 500000")]
#[case("vllm.json --metric-percentiles 101", "between 0 and 100")]
#[case("vllm.json --goodput itl:5", "expected ttft, tpot or e2el")]
#[case("gone.arrow", "cannot read gone.arrow")]
#[case(".", "holds none of")]
fn analyze_refuses(#[case] words: &str, #[case] cause: &str) {
    let dir = recorded();
    assert_contains(&run(&dir, &format!("analyze {words} --out out"), 2), cause);
    assert!(!dir.path().join("out").exists());
}

#[test]
fn analyze_never_replaces_its_input() {
    let dir = recorded();
    fs::rename(dir.path().join("vllm.json"), dir.path().join("bench_results.json")).unwrap();
    assert_contains(&run(&dir, "analyze bench_results.json --out .", 2), "would be replaced");
}

fn result(ttft: f64) -> Value {
    json!({"completed": 100, "failed": 0, "request_rate": 8, "median_ttft_ms": ttft, "output_throughput": 500.0, "mine": ttft})
}

/// Result files named after their TTFT, and runs of the cases `a` (three times) and `b`.
fn results() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| fs::write(dir.path().join(name), text).unwrap();
    for ttft in [100, 101, 102, 110, 120, 121, 122] {
        write(&ttft.to_string(), result(ttft.into()).to_string());
    }
    write("lines", [120.0, 121.0, 122.0].map(|ttft| result(ttft).to_string()).join("\n"));
    write("faster-load", result(100.0).to_string().replace(":8,", ":16.0,"));
    write("errors", result(50.0).to_string().replace(r#""failed":0"#, r#""failed":9"#));
    write("simulated", result(100.0).to_string().replace('{', r#"{"simulated":true,"#));

    let case = |name: &str, ttft| CaseResult {
        testcase: name.into(),
        repeat_of: name.split_once('.').map(|(case, _)| case.into()),
        status: Status::Passed,
        metrics: serde_json::from_value(result(ttft)).unwrap(),
        ..CaseResult::default()
    };
    let repeats = |ttft: f64| vec![case("a", ttft), case("a.repeat-2", ttft + 1.0), case("a.repeat-3", ttft - 1.0)];
    write_run(&dir.path().join("old"), [repeats(100.0), vec![case("b", 100.0)]].concat());
    write_run(&dir.path().join("new"), [repeats(130.0), vec![case("b", 100.0)]].concat());
    write_run(&dir.path().join("short"), repeats(100.0));
    write_run(&dir.path().join("once"), vec![case("a", 100.0)]);
    for (name, rate, last_step) in [("holds-20", 20, "c.step-4"), ("holds-15", 15, "c.step-5")] {
        let mut found = case("c", 100.0);
        found.metrics.set(brixbench_model::Metric::CapacityRequestRate, rate);
        found.metrics.settings.insert("request_rate".into(), rate.into());
        write_run(&dir.path().join(name), vec![found, CaseResult { repeat_of: None, ..case(last_step, 900.0) }]);
    }
    fs::create_dir(dir.path().join("old/b")).unwrap();
    dir
}

#[rstest]
#[case("100", "102", 3, "one pair cannot show the noise")]
#[case("100", "102", 3, "to decide, run 5 pairs (`repeat: 5`)")]
#[case("100", "102 --noise 0.5", 0, "the bounds rest on the stated noise")]
#[case("100", "102 --noise -1", 2, "from 0 to 100")]
#[case("100", "102", 3, "no result holds median_e2el_ms")]
#[case("100", "110 --noise 1", 1, "median_ttft_ms rose 10.0%")]
#[case("100", "110 --noise 1 --threshold 15%", 0, "+15%")]
#[case("100", "110 --noise 1 --metric median_ttft_ms=15,output_throughput", 0, "-5%")]
#[case("100 101 102", "120 121 122", 1, "3 pairs")]
#[case("100 101 102", "lines", 1, "3 pairs")]
#[case("100 110 120", "120 100 110", 3, "the runs are too noisy to tell")]
#[case("100 100 100", "101 101 101", 0, "100 is given more than once")]
#[case("100 101", "102", 2, "the candidate has 1 of 2 runs")]
#[case("100", "errors", 1, "9 of 109 requests failed")]
#[case("100", "simulated", 2, "never compared with real ones")]
#[case("100", "faster-load", 2, "--differ workload.request-rate")]
#[case("100", "faster-load --differ request-rate", 3, "is 8 in the baseline and 16 in the candidate")]
#[case("100", "110 --metric mine", 2, "needs a direction")]
#[case("100", "110 --metric mine --direction mine=higher", 3, "+10.0%")]
#[case("100", "110 --direction mine=higher", 2, "no --metric does")]
#[case("100", "102 --metric median_e2el_ms", 2, "has no value in 100")]
#[case("100", "gone", 2, "cannot read gone")]
#[case("old", "new", 1, "a: regression (a against a, 3 pairs)")]
#[case("old/summary.json", "new --case b --noise 1", 0, "b: pass")]
#[case("old", "new --case c", 2, "expected one of: a, b")]
#[case("old", "short", 2, "the candidate has no run of b")]
#[case("once", "short", 3, "only the first run of each was paired")]
#[case("new", "once --case a", 3, "only the first run of each was paired")]
#[case("once", "new --case a --noise 1", 1, "median_ttft_ms rose 30.0%")]
#[case("100", "lines", 3, "only the first run of each was paired")]
#[case("100", "101 102 110 120", 2, "the baseline has 1 of 4 runs")]
#[case("old", "100", 2, "choose one with --case")]
#[case("holds-20", "holds-15 --noise 1", 1, "capacity_request_rate fell 25.0%")]
#[case("old/b", "110", 3, "110 against b")]
fn compare(#[case] baseline: &str, #[case] candidate: &str, #[case] code: i32, #[case] message: &str) {
    assert_contains(&run(&results(), &format!("compare --baseline {baseline} --candidate {candidate}"), code), message);
}

#[test]
fn compare_writes_its_files() {
    let dir = results();
    run(&dir, "compare --baseline old --candidate new --noise 1 --out verdict", 1);
    assert_contains(&read(&dir, "verdict/comparison.json"), r#""outcome": "regression""#);
    assert_contains(&read(&dir, "verdict/comparison.md"), "### b: pass");
    assert_eq!(read(&dir, "verdict/comparison.csv").lines().count(), 7);
}

#[test]
fn no_command_writes_over_another_runs_verdict() {
    let demo = crate::fixture::Demo::new("");
    demo.run("first").exits(0);
    let earlier = demo.run_dir();
    demo.run("first").exits(0);
    let run = demo.run_dir().display().to_string();
    for words in [format!("compare --baseline {run} --candidate {run} --out"), format!("analyze {run} --out")] {
        assert_contains(&demo.command(&words).arg(&earlier).exits(2), "is a run, whose own files would be replaced");
    }
}

#[test]
fn a_disk_that_takes_no_more_is_no_regression() {
    let demo = crate::fixture::Demo::new("");
    let script = format!("trap '' XFSZ; ulimit -f 16; exec {} run first", env!("CARGO_BIN_EXE_brixbench"));
    let mut limited = crate::support::isolated(std::process::Command::new("sh"), demo.path());
    assert_contains(&limited.args(["-c", &script]).exits(2), "cannot write");
}
