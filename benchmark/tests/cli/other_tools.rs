//! `compare` and `plot` on the result files of `brixbench load`, vLLM, SGLang, AIPerf and guidellm.

mod layouts;

use std::fs;

use brixbench_model::{CaseResult, joined};
use rstest::rstest;
use serde_json::{Value, json};

use self::layouts::{SECRET, aiperf, guidellm, guidellm_profile, native, older_aiperf, sglang, vllm, with};
use crate::support::project::Project;
use crate::support::{Expect, assert_contains};

type Layout = fn(u32, f64) -> Value;

fn arms(baseline: &[Value], candidate: &[Value]) -> Project {
    Project::with(&[("old.json", &joined(baseline, "\n")), ("new.json", &joined(candidate, "\n"))])
}

fn compare(project: &Project, flags: &str, code: i32) -> String {
    project.command(&format!("compare --baseline old.json --candidate new.json --noise 0 {flags}")).exits(code)
}

/// Each comparison as `NAME OUTCOME PAIRS`.
fn outcomes(project: &Project, words: &str, code: i32) -> Vec<String> {
    project.command(&format!("compare {words} --noise 0 --out verdict")).exits(code);
    let verdicts: Value = brixbench_store::files::read_json(&project.path().join("verdict/comparison.json")).unwrap();
    let line = |it: &Value| format!("{} {} {}", it["name"], it["outcome"], it["pairs"]).replace('"', "");
    verdicts["comparisons"].as_array().unwrap().iter().map(line).collect()
}

fn cases(project: &Project, inputs: &[&str]) -> Vec<CaseResult> {
    let inputs: Vec<_> = inputs.iter().map(|input| project.path().join(input)).collect();
    brixbench_stats::imported::summary(&inputs).unwrap().results
}

const BOTH: &str = "--baseline old.json --candidate new.json";

#[rstest]
#[case(native, "native")]
#[case(vllm, "vllm-bench")]
#[case(sglang, "sglang")]
#[case(aiperf, "aiperf")]
#[case(older_aiperf, "aiperf")]
#[case(guidellm, "guidellm")]
fn every_layout_gives_the_same_figures_and_names_its_client(#[case] layout: Layout, #[case] client: &str) {
    let result = cases(&arms(&[layout(5, 40.0)], &[]), &["old.json"]).remove(0);
    let expected = json!({
        "request_rate": 5, "duration": 10, "completed": 100, "total_input_tokens": 20000, "total_output_tokens": 5000,
        "request_throughput": 10, "output_throughput": 500, "total_token_throughput": 2500,
        "mean_ttft_ms": 41, "median_ttft_ms": 40, "p99_ttft_ms": 80, "median_tpot_ms": 8, "median_e2el_ms": 900,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(result.metrics.named(key), value.as_f64(), "{key}");
    }
    assert_eq!(result.metrics.named("median_itl_ms"), (client != "guidellm").then_some(7.0));
    assert_eq!((result.benchmark_kind.as_deref(), &result.metrics.settings["model_id"]), (Some(client), &json!("m")));
    assert!(!serde_json::to_string(&result).unwrap().contains(SECRET));
}

#[rstest]
fn each_load_is_a_comparison_with_its_own_repeats(
    #[values(native, vllm, sglang, aiperf, older_aiperf, guidellm)] layout: Layout,
) {
    let project = arms(
        &[layout(5, 40.0), layout(20, 300.0), layout(5, 41.0), layout(20, 310.0)],
        &[layout(20, 900.0), layout(20, 931.0), layout(5, 40.0), layout(5, 41.0)],
    );
    assert_eq!(outcomes(&project, BOTH, 1), ["request-rate=5 pass 2", "request-rate=20 regression 2"]);
    assert_eq!(outcomes(&project, &format!("{BOTH} --case request-rate=5"), 0), ["request-rate=5 pass 2"]);
}

#[rstest]
#[case::a_count_that_follows_the_rate(
    json!({"request_rate": 9, "num_prompts": 400}), &["request-rate=5 pass 1", "request-rate=9 pass 1"]
)]
#[case::a_cap(json!({"max_concurrency": 4}), &["max-concurrency=none pass 1", "max-concurrency=4 pass 1"])]
#[case::a_model(json!({"model_id": "n"}), &["model=m pass 1", "model=n pass 1"])]
#[case::longer_prompts(json!({"total_input_tokens": 80000}), &["input-tokens=200 pass 1", "input-tokens=800 pass 1"])]
#[case::another_draw_of_prompts(json!({"total_input_tokens": 23000}), &["comparison pass 2"])]
#[case::another_draw_of_arrivals(json!({"num_prompts": 93}), &["comparison pass 2"])]
fn what_varies_within_a_side_names_its_loads(#[case] changes: Value, #[case] expected: &[&str]) {
    let lines = [vllm(5, 40.0), with(vllm(5, 40.0), changes)];
    assert_eq!(outcomes(&arms(&lines, &lines), BOTH, 0), expected);
}

#[test]
fn a_load_that_one_side_lacks_is_invalid() {
    let project = arms(&[vllm(5, 40.0), vllm(20, 40.0)], &[vllm(5, 40.0)]);
    assert_contains(&compare(&project, "", 2), "the candidate has no run of request-rate=20");
}

#[rstest]
#[case(sglang, json!({"random_range_ratio": 0.5}), "random-range-ratio")]
#[case(sglang, json!({"/server_info/served_model_name": "n"}), "model")]
#[case(sglang, json!({"completed": 99}), "num-prompts")]
#[case(aiperf, json!({"/input_config/phases/1/type": "constant"}), "arrivals")]
#[case(aiperf, json!({"/input_config/datasets/0/prompts/isl/stddev": 30}), "dataset.prompts.isl.stddev")]
#[case(older_aiperf, json!({"/input_config/loadgen/concurrency": 4}), "max-concurrency")]
#[case(guidellm, json!({"/config/spec/data/0/turns": 3}), "dataset.turns")]
fn another_load_must_be_announced(#[case] layout: Layout, #[case] changes: Value, #[case] option: &str) {
    let project = arms(&[layout(5, 40.0)], &[with(layout(5, 40.0), changes)]);
    assert_contains(&compare(&project, "", 2), &format!("--differ workload.{option}"));
    compare(&project, &format!("--differ {option}"), 0);
}

#[rstest]
#[case(sglang, json!({}), 0, "SGLang records failed requests only with --output-details")]
#[case(sglang, json!({"completed": 90, "errors": vec![""; 100]}), 1, "10 of 100 requests failed")]
#[case(aiperf, json!({"error_request_count": {"avg": 10.0}}), 1, "10 of 110 requests failed")]
#[case(aiperf, json!({"request_count": null, "error_summary": [{"count": 7}]}), 1, "all 7 requests failed")]
#[case(aiperf, json!({"schema_version": "1.5"}), 0, "median_ttft_ms")]
#[case(aiperf, json!({"was_cancelled": true}), 2, "AIPerf was cancelled")]
#[case(aiperf, json!({"is_complete": false, "incomplete_reason": "a worker died"}), 2, "incomplete: a worker died")]
#[case(aiperf, json!({"time_to_first_token": {"unit": "sec", "p50": 0.08}}), 1, "median_ttft_ms rose 100.0%")]
#[case(guidellm, json!({"/benchmarks/0/metrics/request_totals/errored": 10}), 1, "10 of 110 requests failed")]
#[case(guidellm, json!({"/benchmarks/0/metrics/request_totals/incomplete": 4}), 0, "in the candidate, guidellm cut off 4 requests")]
#[case(guidellm, json!({"/benchmarks/0/warnings": [{"message": "slow data"}]}), 0, "guidellm warns: slow data")]
#[case(
    guidellm,
    json!({"/benchmarks/0/scheduler_state/end_processing_constraints/over_saturation": {}}),
    2,
    "stopped it early, by the constraint over_saturation"
)]
#[case(
    guidellm,
    json!({"/benchmarks/0/metrics/time_to_first_token_ms/successful": {"mean": 0.0, "median": 0.0}}),
    2,
    "median_ttft_ms has no value"
)]
fn what_a_tool_says_of_its_run_is_heeded(
    #[case] layout: Layout,
    #[case] changes: Value,
    #[case] code: i32,
    #[case] message: &str,
) {
    assert_contains(&compare(&arms(&[layout(5, 40.0)], &[with(layout(5, 40.0), changes)]), "", code), message);
}

#[rstest]
#[case(json!({"rows": 3}), "it has no count of `completed`")]
#[case(json!(3), "it is not a JSON object")]
#[case(json!({"completed": 9, "output_throughput": 5, "ttft_p50": 40}), "it holds `ttft_p50`, but nothing that is known")]
#[case(with(vllm(5, 40.0), json!({"median_ttft_ms": "40"})), "`median_ttft_ms` is not a number")]
#[case(with(aiperf(5, 40.0), json!({"schema_version": "2.0"})), "`schema_version` is \"2.0\"")]
#[case(with(aiperf(5, 40.0), json!({"/request_latency/unit": "ticks"})), "`request_latency.unit` is \"ticks\"")]
#[case(with(aiperf(5, 40.0), json!({"/request_latency/p50": null})), "nothing that is known to be median_e2el_ms")]
#[case(with(aiperf(5, 40.0), json!({"input_config": {"other": 1}})), "so the load is unknown")]
#[case(with(aiperf(5, 40.0), json!({"metadata": {"aggregation_type": "confidence"}})), "aggregate of several runs")]
#[case(with(guidellm(5, 40.0), json!({"/metadata/version": 3})), "`metadata.version` is 3")]
#[case(with(guidellm(5, 40.0), json!({"benchmarks": []})), "`benchmarks` is empty")]
#[case(
    with(guidellm(5, 40.0), json!({"/benchmarks/0/config/strategy/type_": "bursts"})),
    "`benchmarks[0].config.strategy.type_` is \"bursts\""
)]
#[case(
    with(guidellm(5, 40.0), json!({"/benchmarks/0/metrics/request_totals/errored": -1})),
    "`benchmarks[0].metrics.request_totals.errored` is not a count"
)]
fn a_half_understood_result_is_refused_with_its_line(#[case] result: Value, #[case] cause: &str) {
    let project = arms(&[vllm(5, 40.0)], &[vllm(5, 40.0), result]);
    for message in [compare(&project, "", 2), project.command("plot new.json").exits(2)] {
        assert_contains(&message, "cannot read new.json:2: ");
        assert_contains(&message, cause);
    }
}

#[rstest]
#[case::byte_order_mark_and_blank_lines("\u{feff}A\r\n\r\nB\r\n")]
#[case::no_line_break("AB")]
#[case::an_array("[A,\nB]")]
fn appended_results_read_alike_however_they_are_saved(#[case] template: &str) {
    let lines = [sglang(5, 40.0), with(sglang(5, 40.0), json!({"request_rate": "inf"}))];
    let project = arms(&lines, &[]);
    let text = template.replace('A', &lines[0].to_string()).replace('B', &lines[1].to_string());
    project.write("new.json", &text.replace(r#""inf""#, "Infinity"));
    assert_eq!(outcomes(&project, BOTH, 0), ["request-rate=5 pass 1", "request-rate=inf pass 1"]);
}

/// Two runs at each of two batch sizes, as `vllm bench sweep serve` leaves them.
fn write_sweep(project: &Project, folder: &str, ttft_at_64: f64) {
    for (batch, ttft) in [(32, 40.0), (64, ttft_at_64)] {
        let folder = format!("{folder}/SERVE--max_num_seqs={batch}");
        let run = |number: u32| {
            let flags = json!({"run_number": number, "max_num_seqs": batch, "api_key": SECRET});
            let run = with(vllm(5, ttft + f64::from(number) / 10.0), flags);
            project.write(&format!("{folder}/run={number}.json"), &format!("{run:#}"));
            run
        };
        project.write(&format!("{folder}/summary.json"), &format!("{:#}", json!([run(0), run(1)])));
        project.write(&format!("{folder}/warmup.json"), &vllm(5, 9000.0).to_string());
    }
    project.write(&format!("{folder}/summary.csv"), ",completed,run_number,max_num_seqs\n0,100,0,32\n");
}

#[rstest]
#[case::the_folder("")]
#[case::the_table("/summary.csv")]
#[case::the_combinations("/SERVE--max_num_seqs=32 /SERVE--max_num_seqs=64/summary.json")]
#[case::a_run_beside_its_copy("/SERVE--max_num_seqs=32/run=0.json /SERVE--max_num_seqs=32 /SERVE--max_num_seqs=64")]
fn a_vllm_sweep_is_read_by_any_of_its_names(#[case] paths: &str) {
    let project = Project::with(&[]);
    write_sweep(&project, "old", 50.0);
    write_sweep(&project, "new", 100.0);
    let side = |folder: &str| paths.split(' ').map(|path| format!("{folder}{path} ")).collect::<String>();
    let words = format!("--baseline {} --candidate {}", side("old"), side("new"));
    assert_eq!(outcomes(&project, &words, 1), ["max-num-seqs=32 pass 2", "max-num-seqs=64 regression 2"]);
}

#[rstest]
#[case(
    "SERVE--max_num_seqs=64/run=2.failure.json",
    2,
    "run=2.failure.json shows that a part of the sweep gave no result"
)]
#[case("SERVE-max_num_seqs=128-failure.json", 2, "gave no result")]
#[case("profile_runs/trial_0002/run_config.json", 2, "gave no result")]
#[case::mended_by_a_later_run("SERVE--max_num_seqs=64/run=1.failure.json", 0, "2 pairs")]
fn a_sweep_with_a_hole_is_refused(#[case] file: &str, #[case] code: i32, #[case] message: &str) {
    let project = Project::with(&[(&format!("new/{file}"), "{}")]);
    write_sweep(&project, "old", 50.0);
    write_sweep(&project, "new", 50.0);
    assert_contains(&project.command("compare --baseline old --candidate new").exits(code), message);
}

#[test]
fn aiperfs_trials_are_repeats_and_its_phases_are_not() {
    let project = Project::with(&[]);
    for (side, slow) in [("old", 50.0), ("new", 100.0)] {
        for (trial, rate, ttft) in [(1, 5, 40.0), (1, 20, slow), (2, 5, 40.1), (2, 20, slow + 0.1)] {
            let folder = format!("{side}/profile_runs/trial_000{trial}/rate_{rate}");
            project.write(&format!("{folder}/run_config.json"), "{}");
            project.write(&format!("{folder}/profile_export_aiperf.json"), &aiperf(rate, ttft).to_string());
            project.write(&format!("{folder}/phases/warmup/profile_export_aiperf.json"), &aiperf(1, 9.0).to_string());
        }
    }
    let expected = ["request-rate=5 pass 2", "request-rate=20 regression 2"];
    assert_eq!(outcomes(&project, "--baseline old --candidate new", 1), expected);
}

fn guidellm_sweep(rate: f64) -> Value {
    let strategies = [
        json!({"type_": "synchronous"}),
        json!({"type_": "throughput", "max_concurrency": 64}),
        json!({"type_": "constant", "rate": rate, "max_concurrency": 64}),
    ];
    guidellm_profile("sweep", &strategies.map(|strategy| (strategy, 40.0)))
}

#[test]
fn guidellms_sweeps_match_by_step_and_their_chosen_rates_must_be_announced() {
    let project = arms(&[guidellm_sweep(7.31)], &[guidellm_sweep(7.29)]);
    let expected = ["sweep-step=synchronous pass 1", "sweep-step=throughput pass 1", "sweep-step=1 invalid 1"];
    assert_eq!(outcomes(&project, BOTH, 2), expected);
    compare(&project, "--differ request-rate", 0);
}

#[rstest]
#[case::one_file(&["old.json"], &["request-rate=20", "request-rate=5", "request-rate=5.repeat-2"])]
#[case::a_line_for_each_file(
    &["old.json", "new.json"],
    &["new/max-concurrency=2", "new/max-concurrency=4", "old/request-rate=20", "old/request-rate=5", "old/request-rate=5.repeat-2"]
)]
#[case::a_file_for_each_load(&["a.json", "c.json"], &["request-rate=5", "request-rate=9"])]
#[case::files_of_one_load(&["a.json", "b.json"], &["a", "b"])]
fn a_report_has_a_case_for_each_load(#[case] inputs: &[&str], #[case] expected: &[&str]) {
    let capped = [2, 4].map(|cap| with(vllm(5, 40.0), json!({"max_concurrency": cap})));
    let project = arms(&[vllm(5, 40.0), vllm(20, 90.0), vllm(5, 41.0)], &capped);
    for (file, rate) in [("a.json", 5), ("b.json", 5), ("c.json", 9)] {
        project.write(file, &vllm(rate, 40.0).to_string());
    }
    let names: Vec<_> = cases(&project, inputs).iter().map(|case| case.testcase.to_string()).collect();
    assert_eq!(names, expected);
}

#[rstest]
#[case("old.json new.json", "old-report", "new/request-rate=20")]
#[case("sweep", "sweep/report", "max-num-seqs=64")]
#[case("benchmarks.json", "benchmarks-report", "sweep-step=synchronous")]
fn plot_draws_result_files_into_a_folder_of_their_own(#[case] inputs: &str, #[case] out: &str, #[case] case: &str) {
    let project = arms(&[sglang(5, 40.0), sglang(20, 90.0)], &[aiperf(5, 40.0), aiperf(20, 70.0)]);
    project.write("benchmarks.json", &guidellm_sweep(7.31).to_string());
    write_sweep(&project, "sweep", 50.0);
    project.command(&format!("plot {inputs}")).exits(0);
    let out = project.path().join(out);
    let page = fs::read_to_string(out.join("report.html")).unwrap().replace("&#x2f;", "/");
    assert_contains(&page, case);
    assert!(!page.contains(SECRET));
    assert_eq!(out.join("figures/10-latency-against-throughput.png").exists(), inputs != "sweep");
}

#[test]
fn lines_of_different_clients_are_drawn_at_a_percentile_that_all_report() {
    let finer = [5, 20].map(|rate| with(vllm(rate, 40.0), json!({"p99.9_ttft_ms": 99.0})));
    let project = arms(&finer, &[aiperf(5, 40.0), aiperf(20, 70.0)]);
    project.command("plot old.json new.json --out out").exits(0);
    let figure = fs::read_to_string(project.path().join("out/figures/10-latency-against-throughput.svg")).unwrap();
    assert_contains(&figure, "p99 TTFT");
}

#[test]
fn plot_does_not_mix_a_run_with_result_files() {
    let project = crate::fixture::stored_run("format-1");
    project.write("a.json", &vllm(5, 40.0).to_string());
    assert_contains(&project.command("plot run a.json").exits(2), "draw them one at a time");
}
