//! `engine.processes`, with simulators for every part.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::{Demo, SCENARIO};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

const BRIXBENCH: &str = env!("CARGO_BIN_EXE_brixbench");
pub const SIMULATOR: &str = "brixbench sim --port {port} --model m --ttft-ms 1 --itl-ms 1";

/// With one case, called `stack`, that has these keys.
pub fn demo(mut case: Value) -> Demo {
    let demo = Demo::new("");
    (case["name"], case["provider"], case["benchmark"]) = ("stack".into(), "process".into(), "load.yaml".into());
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": [case]}).to_string());
    demo
}

fn script(name: &str, script: &str) -> Value {
    json!({"name": name, "command": ["sh", "-c", script.replace("brixbench", BRIXBENCH)]})
}

fn before_a_simulator(process: Value) -> Value {
    json!({"processes": [process, {"name": "front", "command": SIMULATOR}]})
}

#[test]
fn each_process_gets_its_own_port_and_log_and_finds_the_others() {
    let report = r#"touch "$SHARED/file" && printf '[%s]' "$@" "$PEERS" "$LEVEL" && echo && exec sleep 600"#;
    let arguments = ["--peer={worker.urls}", "{front.port}"];
    let demo = demo(json!({"engine": {"env": {"SHARED": "{dir}", "LEVEL": "all"}, "serves": "front", "processes": [
        {"name": "worker", "command": SIMULATOR, "replicas": 2},
        {"name": "front", "command": SIMULATOR},
        {"name": "told", "command": ([&["sh", "-c", report, "sh"], &arguments[..]].concat()), "env": {"PEERS": "{worker.urls}", "LEVEL": "own"}},
    ]}}));
    demo.run("").exits(0);

    let url = |name: &str| {
        demo.read(&format!("stack/engine-logs/{name}.log")).lines().next().unwrap().replace("listening on ", "")
    };
    let (first, second, front) = (url("worker-0"), url("worker-1"), url("front"));
    let port = front.rsplit(':').next().unwrap();
    assert_ne!(first, second);
    assert_eq!(
        demo.read("stack/engine-logs/told.log"),
        format!("[--peer={first}][--peer={second}][{port}][{first},{second}][own]\n")
    );
    assert_eq!(
        [&demo.result("stack")["gatewayURL"], &demo.result("stack")["simulated"]],
        [&json!(front), &json!(true)]
    );
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn the_load_waits_for_the_last_worker() {
    let late = script("late", &format!("until [ -e go ]; do sleep 0.05; done; exec {SIMULATOR}"));
    let demo = demo(json!({"engine": before_a_simulator(late)}));
    let mut run = Running::start(&mut demo.run(""));
    run.until(|said| said.contains("waiting for process late"));
    assert!(!run.output().contains("load ..."));
    demo.write("go", "");
    run.exits(Some(0));
}

#[rstest]
#[case::dies(
    r"printf '\033[31mno\033[0m memory\n'; exit 3 # {port}",
    "10m",
    "process worker ended (exit status: 3)\n  | no memory"
)]
#[case::hangs("echo loading; exec sleep 600 # {port}", "3s", "gave up on process worker after 3s: Connection refused")]
fn a_worker_that_never_serves_fails_the_case_with_its_last_lines(
    #[case] text: &str,
    #[case] limit: &str,
    #[case] cause: &str,
) {
    let demo = demo(json!({"engine": before_a_simulator(script("worker", text))}));
    demo.run("").env("BENCHMARK_READY_TIMEOUT", limit).exits(1);
    let error = demo.result("stack")["error"].as_str().unwrap().to_owned();
    [cause, "\n  | "].iter().for_each(|part| assert_contains(&error, part));
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn a_process_that_dies_during_the_load_fails_the_case() {
    let worker = script("worker", "until [ -e die ]; do sleep 0.05; done; echo out of memory; exit 1");
    let demo =
        demo(json!({"engine": before_a_simulator(worker), "vllmArgs": {"num-prompts": 12000, "request-rate": 20}}));
    let mut run = Running::start(&mut demo.run(""));
    run.until_recorded(&demo, "stack/records.arrow");
    demo.write("die", "");
    assert_contains(&run.exits(Some(1)), "process worker ended (exit status: 1)\n  | out of memory");
}

#[test]
fn a_secret_is_not_cut_in_half_where_a_long_line_is_quoted() {
    let mut worker = script("worker", r#"printf '%280s token %s\n' x "$HF_TOKEN"; exit 1"#);
    worker["env"] = json!({"HF_TOKEN": "open-sesame-0123456789-abcdef"});
    let said = demo(json!({"engine": before_a_simulator(worker)})).run("").exits(1);
    assert!(said.contains("x token REDACTED") && !said.contains("open-sesame"), "{said}");
}

#[test]
fn a_program_that_is_missing_stops_those_that_had_started() {
    let processes =
        json!([{"name": "worker", "command": SIMULATOR}, {"name": "router", "command": "no-such-router {port}"}]);
    let demo = demo(json!({"engine": {"processes": processes}}));
    assert_contains(&demo.run("").exits(1), "cannot start `no-such-router`");
    assert_eq!(demo.server_count(), 0);
}

#[test]
fn a_server_that_serves_another_model_is_named_with_its_log() {
    let demo = demo(json!({"engine": {"command": SIMULATOR}, "vllmArgs": {"model": "typo"}}));
    let said = demo.run("").env("BENCHMARK_READY_TIMEOUT", "3s").exits(1);
    assert_contains(
        &said,
        "the workload asks for `typo`, and the server lists `m`\nthe server last wrote:\n  | listening",
    );
}

#[test]
fn a_kept_stack_is_stopped_whole_by_clean() {
    let demo = demo(json!({"engine": before_a_simulator(script("idle", "touch {dir}/file; exec sleep 600"))}));
    demo.run("--benchmark.cleanup=false").exits(0);
    assert_contains(&demo.command("clean").exits(0), "Local servers stopped: 2");
    assert_eq!((demo.server_count(), demo.is_serving("stack")), (0, false));
}

#[test]
fn colour_codes_do_not_hide_a_line_from_its_proof() {
    let server = script(
        "server",
        &format!(r"printf 'stray \033_ byte\n\033[2mbackend\033[0m=\033[1mNIXL\033[0m\n'; exec {SIMULATOR}"),
    );
    demo(json!({"engine": {"processes": [server]}, "expect": {"logs": ["^backend=NIXL$"]}})).run("").exits(0);
}

/// Serves what `page` makes of a request's head and its number, or else 404.
pub fn metrics_server(page: fn(&str, usize) -> Option<String>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let page = page(&lines.collect::<Vec<_>>().join("\n"), number);
            let status = if page.is_some() { "200 OK" } else { "404 Not Found" };
            let _ = write!(stream, "HTTP/1.0 {status}\r\n\r\n{}", page.unwrap_or_default());
        }
    });
    url
}

fn counter(value: usize) -> Option<String> {
    Some(format!("moved_total {value}\n"))
}

#[rstest]
#[case::behind_the_key(|head: &str, n| counter(n).filter(|_| head.contains("Bearer sesame-key")), None)]
#[case::where_tensorrt_llm_has_it(|head: &str, n| if head.starts_with("GET /prom") { counter(n) } else { Some("[]".into()) }, None)]
#[case::two_engines_in_turn(|_: &str, n| counter(n + 50 * (n % 2)), Some("moved_total fell from"))]
#[case::missing(|_: &str, _| None, Some("/metrics gives 404"))]
#[case::gone_by_the_end(|_: &str, n| counter(n).filter(|_| n < 3), Some("/metrics gives 404"))]
fn a_counter_is_a_proof_only_from_a_sound_page(
    #[case] page: fn(&str, usize) -> Option<String>,
    #[case] fault: Option<&str>,
) {
    let engine = json!({"command": SIMULATOR, "metrics": [metrics_server(page)]});
    let demo = demo(json!({"engine": engine, "expect": {"counters": ["moved_total"]}}));
    demo.run("").env("OPENAI_API_KEY", "sesame-key").exits(fault.is_some().into());
    let warnings = demo.result("stack")["warnings"].to_string();
    assert_eq!(warnings.contains("engine.metrics"), fault.is_some(), "{warnings}");
    assert_contains(&warnings, fault.unwrap_or_default());
}
