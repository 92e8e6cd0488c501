use std::fs;
use std::ops::RangeInclusive;

use brixbench_model::{LoadOptions, joined};
use brixbench_stats::assess::ClientResults;
use brixbench_stats::{Analysis, AnalyzeOptions};
use brixbench_store::files;
use rstest::rstest;
use serde_json::{Value, json};

use crate::stats::support::{assert_contains, assert_near};

/// Written by `vllm bench serve` against llama.cpp, with `--goodput ttft:600 tpot:80`.
const SAMPLE: &str = include_str!("data/vllm-bench-detailed.json");

fn sample(change: impl FnOnce(&mut Value)) -> String {
    let mut sample = serde_json::from_str(SAMPLE).unwrap();
    change(&mut sample);
    sample.to_string()
}

fn without(key: &str) -> String {
    sample(|sample| drop(sample.as_object_mut().unwrap().remove(key)))
}

fn analyze(text: &str, options: &AnalyzeOptions) -> anyhow::Result<Analysis> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    brixbench_stats::analyze(file.path(), options)
}

#[rstest]
fn the_files_own_figures_come_back_from_its_arrays(#[values(1.0, 0.7)] slice_duration: f64) {
    let original: Value = serde_json::from_str(SAMPLE).unwrap();
    let is_figure = |key: &str| ["_ms", "put", "_tokens", "_per_s"].iter().any(|ending| key.ends_with(ending));
    // Spoilt, so that a figure that was only copied would show.
    let spoilt = sample(|sample| {
        sample
            .as_object_mut()
            .unwrap()
            .iter_mut()
            .filter(|(key, _)| is_figure(key))
            .for_each(|(_, value)| *value = json!(-1));
    });
    let goodput = Some(vec!["ttft:600".parse().unwrap(), "tpot:80".parse().unwrap()]);
    let analysis =
        analyze(&spoilt, &AnalyzeOptions { goodput, slice_duration: Some(slice_duration), percentiles: None }).unwrap();

    let figures: Vec<_> = original.as_object().unwrap().iter().filter(|(key, _)| is_figure(key)).collect();
    assert_eq!(figures.len(), 39);
    for (key, value) in figures {
        assert_near(
            analysis.metrics.to_json()[key].as_f64(),
            value.as_f64().unwrap(),
            if key.ends_with("_ms") { 1e-3 } else { 1e-12 },
        );
    }
    assert_eq!(analysis.metrics.to_json()["duration"], original["duration"]);
    assert_eq!(analysis.metrics.to_json()["max_concurrent_requests"], original["max_concurrency"]);
    assert!(analysis.metrics.findings().invalid.is_empty());
}

#[test]
fn without_limits_the_files_goodput_stands() {
    let analysis = analyze(SAMPLE, &AnalyzeOptions::default()).unwrap();
    assert_near(analysis.metrics.to_json()["request_goodput"].as_f64(), 0.249204, 1e-6);
    assert_eq!(analysis.timeslices.overall.goodput, None);
    assert_contains(&joined(&analysis.metrics.findings().warnings, ""), "give --goodput");
}

#[test]
fn counts_may_be_written_as_floats() {
    let text = sample(|sample| {
        let as_float = |count: &mut Value| *count = count.as_f64().into();
        for key in ["input_lens", "output_lens"] {
            sample[key].as_array_mut().unwrap().iter_mut().for_each(as_float);
        }
        as_float(&mut sample["completed"]);
    });
    assert_contains(&text, r#""completed":40.0"#);
    let metrics = |text| analyze(text, &AnalyzeOptions::default()).unwrap().metrics;
    assert_eq!(metrics(&text), metrics(SAMPLE));
}

#[test]
fn pythons_infinity_and_a_request_that_never_started_are_read() {
    let text = sample(|sample| {
        for key in ["start_times", "ttfts", "latencies", "output_lens"] {
            sample[key][5] = json!(0);
        }
        sample["errors"][5] = json!("Traceback (most recent call last):\n  File x\nClientOSError: NaN reset\n");
        sample["completed"] = json!(39);
    });
    let analysis =
        analyze(&text.replace(r#""burstiness":1.0"#, r#""burstiness":Infinity"#), &AnalyzeOptions::default()).unwrap();
    assert_eq!(
        joined(&analysis.metrics.findings().invalid, "\n"),
        "1 of 40 requests failed (2.5%), over the budget of 1%; most often: ClientOSError: NaN reset"
    );
    assert_eq!((&analysis.metrics.to_json()["burstiness"], analysis.timeslices.timeslices.len()), (&json!("inf"), 28));
}

#[rstest]
#[case(String::new(), "is empty")]
#[case("[1]".into(), "expected a JSON object")]
#[case("[".repeat(100_000), "not a result file")]
#[case(format!("{{\"a\": {}", "[".repeat(100_000)), "recursion limit")]
#[case("{}".into(), "no count of `completed`")]
#[case(SAMPLE[..5000].into(), "EOF while parsing")]
#[case(format!("{SAMPLE}\n{SAMPLE}"), "holds 2 results")]
#[case(without("ttfts"), "--save-detailed")]
#[case(without("itls"), "no `itls`")]
#[case(without("duration"), "no `duration`")]
#[case(sample(|sample| sample["output_lens"] = json!([1])), "`output_lens` has 1 entries, but `ttfts` has 40")]
#[case(sample(|sample| sample["input_lens"][3] = json!(100.5)), "100.5 is not a count of tokens")]
#[case(sample(|sample| sample["failed"] = json!("many")), "`failed` is \"many\", which is not a count")]
#[case(sample(|sample| sample["itls"][3][0] = json!(-0.5)), "request 3: `itls` gives a time of -0.5 s")]
#[case(sample(|sample| sample["itls"][3][0] = json!(5000)), "over the limit of 71 minutes")]
fn a_bad_file_is_refused_with_the_cause(#[case] text: String, #[case] cause: &str) {
    assert_contains(&format!("{:#}", analyze(&text, &AnalyzeOptions::default()).unwrap_err()), cause);
}

fn import(text: &str) -> ClientResults {
    import_forced(text, None)
}

fn import_forced(text: &str, lengths: Option<RangeInclusive<u32>>) -> ClientResults {
    let dir = tempfile::tempdir().unwrap();
    let results = dir.path().join(files::VLLM_RESULTS);
    fs::write(&results, text).unwrap();
    let options = LoadOptions { goodput: vec!["tpot:80".parse().unwrap()], ..LoadOptions::default() };
    brixbench_stats::import_vllm(&results, &options, lengths, &dir.path().join(files::RECORDS)).unwrap();
    ClientResults::read(dir.path(), &AnalyzeOptions::default(), options.max_error_rate).unwrap()
}

#[test]
fn imported_records_carry_the_files_summary_and_the_workloads_limits() {
    let ClientResults::Records(analysis) = import(SAMPLE) else { panic!("no records") };
    assert_eq!(analysis.metrics.to_json()["model_id"], "smol");
    assert_near(analysis.metrics.to_json()["output_throughput"].as_f64(), 35.849796, 1e-6);
    assert!(analysis.timeslices.overall.goodput.is_some());
    assert_eq!(
        analysis.time_axis.zero.as_second(),
        "2026-12-25T06:18:26Z".parse::<jiff::Timestamp>().unwrap().as_second()
    );
}

#[test]
fn an_older_client_gives_its_summary_and_the_reason() {
    let ClientResults::Summary(metrics) = import(&without("start_times")) else { panic!("records") };
    let file = json!(metrics);
    assert_eq!((&file["completed"], file.get("itls"), &file["invalid_reasons"]), (&json!(40), None, &json!([])));
    assert_contains(&file["warnings"].to_string(), "no `start_times`");
}

#[test]
fn the_zeros_of_a_run_that_failed_become_nulls() {
    let text = r#"{"num_prompts": 200, "completed": 0, "mean_ttft_ms": 0.0, "p99_ttft_ms": 0.0}"#;
    let file = import(text).metrics().to_json();
    assert_eq!((&file["p99_ttft_ms"], &file["invalid_reasons"]), (&Value::Null, &json!(["all 200 requests failed"])));
}

/// What vLLM 0.21 writes of 200 replies of 8 tokens at 10 a second. It calls each a success, whatever came.
fn all_successes(change: impl FnOnce(&mut Value)) -> Analysis {
    let each = |value: Value| vec![value; 200];
    let mut file = json!({
        "duration": 21.0, "completed": 200, "failed": 0, "request_rate": 10.0, "errors": each(json!("")),
        "input_lens": each(json!(9)), "output_lens": each(json!(8)), "ttfts": each(json!(0.02)),
        "itls": each(json!(vec![0.01; 7])), "start_times": Vec::from_iter((1..=200).map(|n| f64::from(n) / 10.0)),
    });
    change(&mut file);
    let ClientResults::Records(analysis) = import_forced(&file.to_string(), Some(8..=8)) else { panic!("no records") };
    *analysis
}

fn shorten(file: &mut Value, replies: usize, tokens: usize) {
    for at in 0..replies {
        (file["output_lens"][at], file["itls"][at]) = (json!(tokens), json!(vec![0.01; tokens.saturating_sub(1)]));
    }
}

#[rstest]
#[case::honest(|_: &mut Value| (), 0, "")]
#[case::one_empty_stream(|file: &mut Value| shorten(file, 1, 0), 1, "")]
#[case::streams_that_ended_midway(|file: &mut Value| shorten(file, 9, 4), 9, "ended before the length that was forced")]
#[case::a_server_that_ignores_the_length(|file: &mut Value| shorten(file, 200, 4), 0, "replies are -50.0% off")]
#[case::a_bare_role(
    |file: &mut Value| file["itls"] = json!(vec![[0.3, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01, 0.01]; 200]),
    0,
    "take a bare role for a token"
)]
#[case::a_starved_client(|file: &mut Value| file["request_rate"] = json!(20), 0, "give the client more CPU")]
#[case::a_count_that_is_wrong(|file: &mut Value| file["completed"] = json!(150), 0, "the file states 150")]
fn what_vllms_client_takes_for_a_success_is_checked(
    #[case] change: fn(&mut Value),
    #[case] failed: u64,
    #[case] remark: &str,
) {
    let metrics = all_successes(change).metrics;
    let findings = metrics.findings();
    let remarks = joined(&findings.invalid, "") + &joined(&findings.warnings, "");
    assert_eq!(metrics.to_json()["failed"], failed);
    assert!(remarks.contains(remark) && remarks.is_empty() == remark.is_empty(), "{remarks}");
}
