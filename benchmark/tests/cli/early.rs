//! What can fail does so before anything is deployed, and says why.

use std::process::Stdio;

use rstest::rstest;

use crate::fixture::{Demo, SCENARIO, stored_run};
use crate::support::{Expect, assert_contains};

#[rstest]
#[case("custom", "{\"prompt\": \"a\"}\n{\"text\": \"b\"}", "rows.jsonl:2: `prompt` is missing")]
#[case("sharegpt", "{\"conversations\": []}\n{\"messages\": []}", "rows.jsonl:2: `conversations` is missing")]
#[case("timed_trace", "{\"timestamp\": 0}\n{", "rows.jsonl:2: expected JSON Lines")]
#[case(
    "timed_trace",
    r#"[{"timestamp": 0, "input_length": 1, "output_length": 1}, {"timestamp": 9e5, "input_length": 1, "output_length": 1}]"#,
    "into over 500000 slices"
)]
fn a_bad_dataset_stops_check_and_run(#[case] dataset: &str, #[case] rows: &str, #[case] cause: &str) {
    let demo = Demo::new(&format!("    vllmArgs: {{dataset-name: {dataset}, dataset-path: rows.jsonl, rate: false}}"));
    demo.write("rows.jsonl", rows);
    assert_contains(&demo.command("check").exits(2), cause);
    assert_contains(&demo.run("").exits(2), cause);
    assert!(!demo.path().join("testdata/logs").exists());
}

#[test]
fn a_log_folder_that_cannot_be_written_is_bad_input_and_no_regression() {
    let demo = Demo::new("");
    assert_contains(&demo.run("").env("BENCHMARK_LOG_DIR", "load.yaml/logs").exits(2), "cannot create a run's folder");
}

#[test]
fn a_proxy_is_named_when_an_endpoint_cannot_be_reached() {
    let demo =
        Demo::new("  - {name: far, provider: endpoint, benchmark: load.yaml, engine: {url: 'http://127.0.0.1:1'}}");
    let through_a_proxy = |words: &str| {
        demo.command(words).env("https_proxy", "http://127.0.0.1:1").env("BENCHMARK_READY_TIMEOUT", "1ms").exits(1)
    };
    for words in ["run far", "load --port 1 --model m --tokenizer builtin --num-prompts 1"] {
        assert_contains(&through_a_proxy(words), "https_proxy is set, and the load never goes through a proxy");
    }
}

#[rstest]
#[case("analyze run --out again", 0)]
#[case("compare --baseline run/new-r40 --candidate run/old-r40 --threshold 0.1 --noise 0", 1)]
#[case("check scenario.yaml", 0)]
#[case("plot run", 0)]
#[case("completions bash", 0)]
fn a_reader_that_has_gone_changes_no_exit_code(#[case] words: &str, #[case] code: i32) {
    let (project, (reader, writer)) = (stored_run("format-1"), std::io::pipe().unwrap());
    drop(reader);
    let mut command = project.command(words);
    assert_eq!(
        command.stdout(Stdio::from(writer.try_clone().unwrap())).stderr(writer).status().unwrap().code(),
        Some(code)
    );
}

#[test]
fn names_in_another_script_get_folders_of_their_own() {
    let demo = Demo::new("Compare: {name: gate, baseline: 基线, candidates: 候选, metrics: completed, repeat: 2}");
    demo.edit(SCENARIO, "name: first", "name: 基线");
    demo.edit(SCENARIO, "name: second", "name: 候选");
    demo.run("").exits(0);
    let names = demo.run_dir().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.filter(|name| name.starts_with("unnamed-")).count(), 4);
    assert!(!demo.command("analyze").arg(demo.run_dir()).exits(0).contains("no records"));
}
