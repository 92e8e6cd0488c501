use brixbench_scenario::{Case, Serving};
use rstest::rstest;

use crate::scenario::read;

const CASE: &str =
    "aibrix\n    version: v0.6.0\n    fullstack: false\n    engine:\n      type: vllm\n      manifest: engine.yaml";

fn case(engine: &str) -> Result<Case, String> {
    read(&[(CASE, &format!("process\n    engine: {engine}"))]).map(|mut scenario| scenario.cases.remove(0))
}

/// Two workers, and then a router with these keys.
fn with_router(keys: &str) -> Result<Case, String> {
    case(&format!("{{processes: [{{name: worker, command: 'w {{port}}', replicas: 2}}, {{{keys}}}]}}"))
}

#[rstest]
#[case("name: r, command: 'r {prot}'", "processes[1].command: unknown placeholder `{prot}`; there are {port}")]
#[case(
    "name: r, command: 'r {port}', env: {A: '{worker.url}'}",
    "processes[1].env.A: unknown placeholder `{worker.url}`"
)]
#[case("name: r, command: 'r {port} {workers.urls}'", "there is no process `workers`; did you mean `worker`?")]
#[case("name: r, command: 'r {port} {worker.port}'", "`worker` has 2 replicas; use `{worker.urls}`")]
#[case("name: r, command: 'r {port} {worker.port.kv}'", "`worker` has no `{port.kv}` in its command or env")]
#[case("name: r, command: 'r {port} {worker.urls}{worker.urls}'", "can hold only one")]
#[case("name: r, command: r", "engine.serves: the load goes to `r`, which has no `{port}`")]
#[case("name: r, command: 'r {port}', replicas: 2", "the load goes to one address, and `r` has 2 replicas")]
#[case("name: r, command: 'r {port}', replicas: 0", "processes[1].replicas: expected 1 to 64, found `0`")]
#[case("name: Worker-1, command: 'r {port}'", "processes[1].name: another process is called `Worker-1`")]
#[case("name: ../r, command: 'r {port}'", "processes[1].name: expected a name of letters")]
#[case("name: r, command: ''", "processes[1].command: expected a program")]
#[case("name: r, comand: r", "unknown key; did you mean `command`?")]
fn a_slip_is_refused_with_its_place(#[case] router: &str, #[case] expected: &str) {
    let error = with_router(router).unwrap_err();
    assert!(error.starts_with("demo.yaml:5: ") && error.contains(expected), "{error}");
}

#[rstest]
#[case("r {port} > log", Some(">"))]
#[case("r {port} 2>&1", Some("2>&1"))]
#[case("r {port} | tee log", Some("|"))]
#[case("w & r {port}", Some("&"))]
#[case("cd x && r {port}", Some("&&"))]
#[case("KEY=secret r {port}", Some("KEY="))]
#[case("r {port} --model $MODEL", Some("$NAME"))]
#[case("r {port} --model ${MODEL}", Some("$NAME"))]
#[case("r {port} --model=~/m", Some("~/"))]
#[case("r {port} -t $(nproc)", Some("$("))]
#[case("bash -lc \"r {port} > $LOG\"", None)]
#[case("env A=b r {port} --stop a|b --url http://h/?a=1&b=2", None)]
fn shell_syntax_that_no_shell_reads_is_named(#[case] command: &str, #[case] syntax: Option<&str>) {
    for case in [with_router(&format!("name: r, command: '{command}'")), case(&format!("{{command: '{command}'}}"))] {
        let warnings = case.unwrap().warnings;
        let named: Vec<_> = warnings.iter().filter_map(|warning| warning.split('`').nth(1)).collect();
        assert_eq!(named, Vec::from_iter(syntax), "{warnings:?}");
    }
}

#[test]
fn json_and_escaped_braces_stay_text() {
    let router = r#"name: r, command: [r, '{port}', '{"a": {"b": 1}}', '{{message}}', '${LEVEL|info}']"#;
    let Serving::Process(processes) = with_router(router).unwrap().serving else { panic!() };
    assert_eq!(processes.all[1].words(), ["r", "{port}", r#"{"a": {"b": 1}}"#, "{message}", "info"]);
}

#[test]
fn in_a_lone_command_other_braces_reach_the_program_with_a_warning() {
    let case = case("{command: 'server {port} --format {message}'}").unwrap();
    assert!(matches!(&case.warnings[..], [only] if only.contains("`{message}` is passed on as it is")));
}
