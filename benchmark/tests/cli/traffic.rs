//! Classes, sessions, curves and the newer APIs, through the commands and against the simulator.

use rstest::rstest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixture::Demo;
use crate::load::mock::{self, Mock};
use crate::support::project::{Project, Running};
use crate::support::{Expect, assert_contains};

const CLASSES: &str = "\
classes:
  chat: {goodput: ['ttft:60000']}
  agents: {dataset-name: agent_trace, num-prompts: 2, agent-turns: 3, agent-output-len: 4, agent-think-ms: 5}
vllmArgs:";

#[rstest]
fn the_simulator_serves_conversations_in_every_api(
    #[values("openai", "openai-chat", "openai-responses", "anthropic-messages")] backend: &str,
) {
    let demo = Demo::new("");
    demo.run(&format!("first --set backend={backend} --set multi-turn=true")).exits(0);
    let metrics = &demo.result("first")["metrics"];
    let totals = ["completed", "total_input_tokens", "total_output_tokens"].map(|key| &metrics[key]);
    assert_eq!(json!(totals), json!([24, 8 * (100 + 208 + 316), 24 * 8]));
    assert!(metrics["by_turn"][2]["cached_token_share"].as_f64() > Some(0.5), "{metrics:#}");
}

#[rstest]
fn a_fault_fails_a_request_in_every_api(
    #[values("openai-responses", "anthropic-messages")] backend: &str,
    #[values(("error", "server"), ("cut", "cut"), ("malformed", "malformed"), ("empty", "empty"))] fault: (&str, &str),
) {
    let project = Project::with(&[]);
    let mut sim = Running::start(&mut project.command(&format!("sim --port 0 --fault {}", fault.0)));
    sim.until(|said| said.contains('\n'));
    let url = sim.output().split_whitespace().nth(2).unwrap().to_owned();
    let flags = format!(
        "load --base-url {url} --backend {backend} --model m --tokenizer builtin --num-prompts 1 --output-len 4"
    );
    assert_contains(&project.command(&flags).exits(1), &format!("1 failed ({})", fault.1));
}

#[test]
fn classes_have_their_own_figures_expectations_and_gates() {
    let demo = Demo::new(
        "    variables: {SLOWDOWN: 30}\n    expect: {metrics: {classes.chat.completed: {min: 8}}}\n\
         Compare: [{name: gate, baseline: first, candidates: [second], metrics: [classes.agents.median_tpot_ms]}]",
    );
    demo.edit("load.yaml", "vllmArgs:", CLASSES);
    demo.edit("load.yaml", "random-output-len: 8", "random-output-len: 2\n  agent-input-len: 64");
    demo.edit(
        "load.yaml",
        "agent-turns: 3,",
        "agent-turns: 3, agent-children: 0, agent-system-len: 0, agent-growth-len: 64,",
    );
    assert_contains(&demo.command("check").exits(0), "agents: 2 sessions of 3 requests");
    assert_contains(&demo.run("").exits(1), "second against first: regression");

    let second = demo.result("second");
    let classes = &second["metrics"]["classes"];
    assert_eq!(
        json!([second["status"], classes["chat"]["slo_attainment"], classes["agents"]["completed"]]),
        json!(["passed", 1.0, 6])
    );
    assert_contains(&demo.read("report.html"), "What each class does to the others");
    let mut again = demo.command("compare --baseline");
    again.arg(demo.run_dir().join("first")).arg("--candidate").arg(demo.run_dir().join("second"));
    assert_contains(&again.exits(1), "classes.chat.median_ttft_ms");
    assert!(
        ["15-classes-over-time", "16-by-turn"]
            .iter()
            .all(|name| demo.run_dir().join(format!("figures/{name}.png")).exists())
    );

    let said = demo.run("first --set classes.chat.num-prompts=3").exits(0);
    assert_eq!(demo.result("first")["metrics"]["completed"], 9, "{said}");
    assert_contains(&demo.run("second --set classes.chat.num-prompts=3").exits(1), "classes.chat.completed is 3");
}

#[test]
fn the_command_takes_classes() {
    let (project, mock) = (Project::with(&[]), Mock::start(mock::reply));
    let usual = "--model m --tokenizer builtin --num-prompts 2 --input-len 8 --header team=a --result-filename r.json";
    let load = |classes: &[&str]| {
        let mut command = project.command(&format!("load --port {} {usual}", mock.port));
        command.args(classes.iter().flat_map(|class| ["--class", class]));
        command
    };
    let said =
        load(&["chat=--header 'tier=very gold'", "batch=--num-prompts 3 --backend openai-chat"]).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&said.stdout), "Class batch");
    let requests = mock.requests();
    let mut seen: Vec<_> =
        requests.iter().map(|it| (it.header("team"), it.header("tier"), it.body["prompt"].is_string())).collect();
    seen.sort_unstable();
    assert_eq!(seen, [vec![(Some("a"), None, false); 3], vec![(Some("a"), Some("very gold"), true); 2]].concat());
    let result: Value = serde_json::from_slice(&std::fs::read(project.path().join("r.json")).unwrap()).unwrap();
    assert_eq!(result["classes"]["batch"]["completed"], 3);

    assert_contains(&load(&["a=--port 1"]).exits(2), "--class a: all classes share --port");
    assert_contains(&load(&["a=--nope"]).exits(2), "--class a: unexpected argument '--nope'");
    assert_contains(&load(&["a", "a"]).exits(2), "`a` is given twice");
}

#[test]
fn a_days_curve_is_shrunk_with_its_shape() {
    let demo = Demo::new("    vllmArgs: {request-rate: false, rate-schedule: '0h:1,12h:9,24h:1', burstiness: inf}");
    demo.command("run second").exits(0);
    let times: Vec<_> = demo.good_records("second/records.arrow").iter().map(|it| it.scheduled_ns).collect();
    let quarters =
        [0, 1, 2, 3].map(|quarter| times.iter().filter(|time| (**time / 500_000_000).min(3) == quarter).count());
    assert!(
        quarters.iter().zip([15, 35, 35, 15]).all(|(found, expected)| found.abs_diff(expected) <= 1),
        "{quarters:?}"
    );
}

#[test]
fn check_names_bad_rows_and_a_file_with_times_is_sent_whole() {
    let demo = Demo::new("    vllmArgs: {dataset-name: requests, dataset-path: log.jsonl, max-left-out: 0.4}");
    demo.edit("load.yaml", "  num-prompts: 8\n  request-rate: 100\n", "");
    let row = |ms| format!("{}\n", json!({"timestamp": ms, "prompt": "a b", "max_tokens": 2}));
    demo.write("log.jsonl", &(row(0) + "{\"prompt\": \"\"}\n" + &row(50)));
    let plan = demo.command("check").exits(0);
    assert_contains(&plan, "log.jsonl at the trace's times\n");
    assert_contains(&plan, "left out 1 of 3 rows that cannot be sent: 1 where `prompt` is empty (line 2)");
    demo.run("second").exits(0);
    assert_eq!(demo.result("second")["metrics"]["completed"], 2);

    demo.write("log.jsonl", &(row(0) + "{\"timestamp\": 1, \"prompt\": 7}\n"));
    assert_contains(&demo.command("check").exits(2), "log.jsonl:2: `prompt` must be a list or text");
}

#[test]
fn a_stop_while_every_session_thinks_leaves_a_partial_result() {
    let (project, mock) = (Project::with(&[]), Mock::start(mock::reply));
    let flags = "--dataset-name agent_trace --duration 600 --max-concurrency 1 --agent-think-ms 1e9 --agent-children 0";
    let flags = format!("load --port {} --model m --tokenizer builtin --result-filename r.json {flags}", mock.port);
    let mut run = Running::start(&mut project.command(&flags));
    let recorded = || brixbench_store::records_file::read(&project.path().join("r.records.arrow"));
    run.until(|_| recorded().is_ok_and(|(_, records, _)| !records.is_empty()));
    run.signal(Signal::INT);
    assert_contains(&run.exits(Some(130)), "INVALID: the run is partial: it was stopped before its end");
}
