use rstest::rstest;
use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Demo, SCENARIO};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains, brixbench, workspace};

#[test]
fn a_run_stores_its_evidence_and_says_that_it_is_simulated() {
    let demo = Demo::new("");
    let output = demo.run("first").exits(0);

    assert!(output.starts_with("Target: SIMULATED"), "{output}");
    assert_contains(
        &output,
        "on a cluster: BENCHMARK_SIMULATE_WHOLE=true brixbench run --scenario testdata/scenarios/demo.yaml first",
    );
    assert!(demo.run_dir().to_string_lossy().ends_with("-UTC-demo"));
    let (summary, metadata) = (demo.json("summary.json"), demo.json("metadata.json"));
    assert_eq!((&summary["caseCount"], &summary["successful"]), (&json!(1), &json!(1)));
    assert_eq!(metadata["formatVersion"], 2);
    let phases: Vec<_> = metadata["timings"]["first"].as_array().unwrap().iter().map(|time| &time["phase"]).collect();
    assert_eq!(phases, ["reset", "deploy", "ready", "client", "load", "analyze", "collect", "teardown"]);
    let results = demo.json("first/bench_results.json");
    assert_eq!([&results["completed"], &results["total_input_tokens"], &results["total_output_tokens"]], [8, 800, 64]);
    for file in [
        "metadata.json",
        "summary.json",
        "first/bench_results.json",
        "first/timeslices.json",
        "first/engine-metrics.json",
    ] {
        assert_eq!(demo.json(file)["simulated"], true, "{file}");
    }
    assert!(demo.read("summary.csv").starts_with("testcase,benchmark_kind,status,version,commit,resolved_commit,"));
    assert_contains(&demo.read("first/engine-logs/server.log"), "listening");
    assert_contains(&demo.read("report.html"), "SIMULATED");
    assert_eq!(crate::support::warnings_of(&demo.result("first")), [""; 0]);
    assert_eq!(demo.server_count(), 0);
}

#[rstest]
#[case::everything("", "first second compare-first")]
#[case::one_case("first", "first")]
#[case::the_scenario("demo", "first second compare-first")]
#[case::two_filters("first second", "first second")]
#[case::exact_bare_name("--exact second", "second")]
#[case::exact_whole_name("--exact demo/second", "second")]
#[case::exact_part("--exact seco", "")]
#[case::a_comparison_brings_its_cases("compare", "first second compare-first")]
#[case::skip("--skip compare --skip second", "first")]
#[case::go_spelling("-scenario testdata/scenarios/demo.yaml -benchmark.cleanup=false second", "second")]
fn filters_select_tests(#[case] words: &str, #[case] expected: &str) {
    let demo = Demo::new("Compare: {baseline: first, candidates: second}");
    let listed = demo.run(&format!("--list {words}")).exits(0);
    let names: Vec<_> =
        listed.lines().map(|line| line.strip_prefix("demo/").unwrap().strip_suffix(": test").unwrap()).collect();
    assert_eq!(names.join(" "), expected);
}

#[rstest]
#[case::no_match("frist", &[], "no test matches `frist`; there are:\n  demo/first\n  demo/second")]
#[case::no_scenario("--scenario gone.yaml", &[], "gone.yaml")]
#[case::no_fallback_to_the_simulator("--scenario testdata/scenarios/demo.yaml", &[], "no cluster is configured")]
#[case::never_everything_on_a_cluster("--target cluster", &[], "needs a scenario")]
#[case::bad_switch("", &[("BENCHMARK_CLEANUP_AFTER_TEST", "nope")], "BENCHMARK_CLEANUP_AFTER_TEST=nope: expected true or false")]
#[case::no_bucket("", &[("BENCHMARK_PUBLISH_RESULTS", "true")], "TOS_")]
fn bad_input_is_refused_before_anything_runs(#[case] words: &str, #[case] env: &[(&str, &str)], #[case] error: &str) {
    let demo = Demo::new("");
    assert_contains(&demo.run(words).envs(env.iter().copied()).exits(2), error);
    assert!(!demo.path().join("testdata/logs").exists());
}

#[rstest]
#[case(true, true, 0)]
#[case(false, true, 1)]
#[case(true, false, 1)]
#[case(false, false, 2)]
fn reset_and_cleanup_decide_what_stays(#[case] reset: bool, #[case] cleanup: bool, #[case] left: usize) {
    let demo = Demo::new("");
    let kept = demo.run("first").env("BENCHMARK_CLEANUP_AFTER_TEST", "false").exits(0);
    assert_contains(&kept, &format!("Kept: the server at {}", demo.result("first")["gatewayURL"].as_str().unwrap()));
    assert!(demo.is_serving("first"));

    demo.run(&format!("second --benchmark.reset={reset} --benchmark.cleanup={cleanup}")).exits(0);
    assert_eq!(demo.server_count(), left);
    assert_contains(&demo.command("clean").exits(0), &format!("Local servers stopped: {left}"));
    assert_eq!(demo.server_count(), 0);
}

#[rstest]
#[case::no_program("[no-such-program, '{port}']", "cannot start `no-such-program`")]
#[case::early_exit("sh -c 'echo out of luck; exit 3' {port}", "exit status: 3)\n  | out of luck")]
#[case::errors("[BRIXBENCH, sim, --port, '{port}', --model, m, --fault, 'error:3']", "invalid: ")]
fn a_failed_case_names_its_cause_and_does_not_stop_the_next(#[case] command: &str, #[case] cause: &str) {
    let demo = Demo::new("");
    let command = command.replace("BRIXBENCH", env!("CARGO_BIN_EXE_brixbench"));
    let broken = format!(
        "Tests:\n  - name: broken\n    provider: process\n    benchmark: load.yaml\n    engine:\n      command: {command}"
    );
    demo.edit(SCENARIO, "Tests:", &broken);
    demo.run("broken first").exits(1);
    assert_contains(demo.result("broken")["error"].as_str().unwrap(), cause);
    assert_eq!(demo.result("first")["status"], "passed");
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn clean_removes_the_temporary_folders_of_dead_runs_only() {
    let demo = Demo::new("");
    let files = [i32::MAX as u32, std::process::id()].map(|pid| format!(".tmp/dynamo/scratch-{pid}-x/part"));
    files.iter().for_each(|file| demo.write(file, ""));
    demo.command("clean").exits(0);
    assert_eq!(files.map(|file| demo.path().join(file).exists()), [false, true]);
}

#[test]
fn an_endpoint_is_loaded_where_it_runs() {
    let demo = Demo::new("");
    let mut server = Running::start(&mut demo.command("sim --port 0 --model m --ttft-ms 1 --itl-ms 1"));
    server.until(|output| output.contains('\n'));
    let url = server.output().lines().next().unwrap().replace("listening on ", "");
    demo.edit(
        SCENARIO,
        "Tests:",
        &format!("Tests:\n  - {{name: there, provider: endpoint, benchmark: load.yaml, engine: {{url: '{url}'}}}}"),
    );
    demo.run("there").exits(0);
    assert_eq!(demo.json("metadata.json")["simulated"], false);
    assert_eq!(demo.result("there")["metrics"]["completed"], 8);
    assert!(demo.is_serving("there"));
}

#[test]
fn a_long_workload_is_shrunk_and_the_result_says_how() {
    let demo = Demo::endless();
    demo.command("run second").exits(0);
    let result = demo.result("second");
    assert_eq!(
        (&result["simulation"]["speedup"], &result["simulation"]["originalRequests"]),
        (&json!(10.0), &json!(12000))
    );
    assert_eq!(result["simulation"]["requests"], result["metrics"]["completed"]);
}

#[rstest]
#[case(Signal::INT, Some(130), "interrupted by SIGINT")]
#[case(Signal::TERM, Some(130), "interrupted by SIGTERM")]
#[case(Signal::KILL, None, "the run ended before this case finished")]
fn a_signalled_run_keeps_its_records_and_can_be_resumed(
    #[case] signal: Signal,
    #[case] code: Option<i32>,
    #[case] cause: &str,
) {
    let demo = Demo::endless();
    let mut run = Running::start(&mut demo.run(""));
    run.until_recorded(&demo, "second/records.arrow");
    run.signal(signal);
    run.exits(code);
    assert_eq!(demo.result("second")["error"], cause);
    assert_eq!(demo.server_count(), usize::from(code.is_none()));

    let first = demo.result("first");
    demo.edit(SCENARIO, "12000", "4");
    demo.run("--resume").arg(demo.run_dir()).exits(0);
    assert_eq!(demo.result("first"), first);
    assert_eq!(demo.result("second")["metrics"]["completed"], 4);
    assert!(!demo.good_records("second.attempt-1/records.arrow").is_empty());
    assert_eq!(demo.server_count(), 0);
}

#[rstest]
#[case("load.yaml", "num-prompts: 8", "num-prompts: 9")]
#[case("engine.yaml", "serve, m]", "serve, m, --max-num-seqs=1]")]
#[case(SCENARIO, "SLOWDOWN: 1}", "SLOWDOWN: 1}\n    expect: {logs: never}")]
fn a_run_is_not_resumed_once_a_finished_case_has_changed(#[case] file: &str, #[case] from: &str, #[case] to: &str) {
    let demo = Demo::new("");
    demo.run("first").exits(0);
    demo.edit(file, from, to);
    assert_contains(&demo.run("--resume").arg(demo.run_dir()).exits(2), "case first has changed");
}

#[test]
fn the_timeout_still_tears_down_and_writes_the_summary() {
    let demo = Demo::endless();
    demo.run("second").env("BENCHMARK_TIMEOUT", "2s").exits(1);
    assert_eq!(demo.result("second")["error"], "stopped by its timeout of 2s");
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn names_stay_inside_the_run_and_secrets_outside() {
    let demo = Demo::new("");
    demo.edit(SCENARIO, "name: first", "name: '=../../up'");
    demo.edit("load.yaml", "model: m", "model: m\n  header: {Authorization: Bearer open-sesame-1}");
    demo.edit(
        "engine.yaml",
        "serve, m]",
        "serve, m, --api-key, open-sesame-2]\n          env: [{name: HF_TOKEN, value: open-sesame-3}]",
    );
    demo.run("up").exits(0);
    assert_contains(&demo.read("summary.csv"), "\n'=../../up,");
    assert_contains(&demo.read("..-..-up/inputs/engine-manifest.yaml"), "HF_TOKEN");
    std::process::Command::new("grep").args(["-r", "open-sesame"]).arg(demo.run_dir()).exits(1);
}

#[test]
fn the_starter_runs_as_it_is_and_is_never_overwritten() {
    let dir = tempfile::tempdir().unwrap();
    brixbench(dir.path()).arg("init").exits(0);
    assert_contains(&brixbench(dir.path()).arg("run").exits(0), "caching-on against caching-off: pass");
    assert_contains(&brixbench(dir.path()).arg("init").exits(2), "exists already");
}

#[rstest]
fn the_stored_schema_is_current(#[values("scenario", "workload")] name: &str) {
    let dir = tempfile::tempdir().unwrap();
    brixbench(dir.path()).arg("init").exits(0);
    let read =
        |root: &std::path::Path| std::fs::read_to_string(root.join(format!("testdata/schema/{name}.json"))).unwrap();
    assert!(read(dir.path()) == read(&workspace()), "copy testdata/schema from a fresh `brixbench init`");
}
