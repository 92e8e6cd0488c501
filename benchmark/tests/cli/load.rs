//! `brixbench load`: its files, signals, limits and environment. The client's own tests are in its crate.

#[allow(dead_code, reason = "the load crate uses more of it")]
#[path = "../crates/load/mock.rs"]
pub mod mock;

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};

use serde_json::{Value, json};
use tempfile::tempdir;

use self::mock::Mock;
use crate::support::{Expect, assert_contains, brixbench, isolated};

fn arguments(mock: &Mock, flags: &str) -> Vec<String> {
    let usual = "--model m --tokenizer builtin --num-prompts 10 --input-len 8";
    format!("load --port {} {usual} {flags}", mock.port).split_whitespace().map(Into::into).collect()
}

fn load(dir: &Path, mock: &Mock, flags: &str) -> Command {
    let mut command = brixbench(dir);
    command.args(arguments(mock, flags));
    command
}

fn result(dir: &Path) -> Value {
    serde_json::from_slice(&fs::read(dir.join("r.json")).unwrap()).unwrap()
}

/// Of one request. The exit code is not checked, since a busy machine can make any run client-limited.
fn completed(command: &mut Command, dir: &Path) -> Value {
    command.args(["--num-prompts", "1", "--result-filename", "r.json"]).output().unwrap();
    result(dir)["completed"].clone()
}

fn await_requests(mock: &Mock, child: &mut Child, count: usize) {
    while mock.requests().len() < count {
        assert_eq!(child.try_wait().unwrap(), None);
        sleep(Duration::from_millis(5));
    }
}

#[test]
fn load_writes_vllms_result_file_and_salts_each_run() {
    let (dir, mock) = (tempdir().unwrap(), Mock::start(mock::reply));
    let flags = "--save-result --save-detailed --result-dir out --label l --metadata gpu=none --max-concurrency 1";
    let output = load(dir.path(), &mock, flags).env("OPENAI_API_KEY", "sk-test").output().unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stdout), "Successful requests");
    let mut files: Vec<_> = fs::read_dir(dir.path().join("out")).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    assert_contains(files[0].to_str().unwrap(), "out/l-infqps-concurrency1-m-");
    assert_eq!(files[1..], [files[0].with_extension("records.arrow")]);
    let result: Value = serde_json::from_slice(&fs::read(&files[0]).unwrap()).unwrap();
    let found = ["completed", "total_output_tokens", "gpu"].map(|key| &result[key]);
    assert_eq!(json!([found, result["generated_texts"][9]]), json!([[10, 20, "none"], " a a"]));

    load(dir.path(), &mock, "--max-concurrency 1").output().unwrap();
    let requests = mock.requests();
    assert_eq!(requests[0].header("authorization"), Some("Bearer sk-test"));
    assert_ne!(requests[0].body["prompt"], requests[10].body["prompt"]);
}

#[rstest]
#[case::all(1, "all 10 requests failed")]
#[case::some(5, "2 of 10 requests failed")]
fn failures_make_the_result_invalid(#[case] every: usize, #[case] message: &str) {
    let mock = Mock::start(move |request, out| match request.number % every {
        0 => mock::respond(out, 500, "broken"),
        _ => mock::reply(request, out),
    });
    let dir = tempdir().unwrap();
    assert_contains(&load(dir.path(), &mock, "--result-filename r.json").exits(1), message);
    assert_eq!(result(dir.path())["mean_ttft_ms"].is_null(), every == 1);
}

#[rstest]
#[case("--profile", "--profile is a flag of `vllm bench serve` that brixbench does not support")]
#[case("--hf-split train", "--hf-split is a flag")]
#[case("--random-range-ratio 1", "fixed lengths are 0 here")]
#[case("--random-inptu-len 1", "--random-input-len")]
#[case("--result-filename .", "is a folder")]
#[case("--result-dir /dev/null/x", "cannot write /dev/null/x")]
fn bad_flags_are_refused_before_any_load(#[case] flags: &str, #[case] message: &str) {
    let mock = Mock::start(mock::reply);
    assert_contains(&load(tempdir().unwrap().path(), &mock, flags).exits(2), message);
    assert!(mock.requests().is_empty());
}

#[rstest]
fn a_signal_keeps_what_has_finished(#[values(Signal::INT, Signal::TERM)] signal: Signal) {
    let mock = Mock::start(|request, out| if request.number < 5 { mock::reply(request, out) } else { Ok(()) });
    let dir = tempdir().unwrap();
    let mut command = load(dir.path(), &mock, "--max-concurrency 1 --result-filename r.json");
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    await_requests(&mock, &mut child, 6);
    kill_process(Pid::from_child(&child), signal).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let result = result(dir.path());
    let found = ["completed", "partial", "errors_by_class"].map(|key| &result[key]);
    assert_eq!(json!(found), json!([5, true, {"cancelled": 1}]));
}

#[test]
fn a_stalled_client_says_that_it_was_the_limit() {
    let (dir, mock) = (tempdir().unwrap(), Mock::start(mock::reply));
    let mut command = load(dir.path(), &mock, "--num-prompts 100 --request-rate 50");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    await_requests(&mock, &mut child, 1);
    kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
    sleep(Duration::from_millis(400));
    kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stdout), "client-limited");
}

#[test]
fn the_file_limit_is_raised_or_the_run_refused() {
    let all_in = std::sync::Barrier::new(128);
    let mock = Mock::start(move |request, out| {
        all_in.wait();
        mock::reply(request, out)
    });
    let dir = tempdir().unwrap();
    let limited = |limit: &str| {
        let mut shell = isolated(Command::new("sh"), dir.path());
        shell.args(["-c", &format!("ulimit {limit} 64 && exec \"$@\""), "sh", env!("CARGO_BIN_EXE_brixbench")]);
        shell.args(arguments(&mock, "--num-prompts 128 --stall-timeout-sec 30 --result-filename r.json"));
        shell
    };
    assert_contains(&limited("-n").exits(2), "128 requests at once need 184 open files, but the limit is 64");
    limited("-Sn").output().unwrap();
    assert_eq!(result(dir.path())["completed"], 128);
}

#[test]
fn https_needs_a_trusted_certificate_or_insecure() {
    let (dir, (mock, ours)) = (tempdir().unwrap(), Mock::secure(mock::reply));
    let other = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let trusting = |pem: String, flags: &str| {
        fs::write(dir.path().join("ca.pem"), pem).unwrap();
        let mut command = load(dir.path(), &mock, &format!("--base-url https://localhost:{} {flags}", mock.port));
        completed(command.env("SSL_CERT_FILE", "ca.pem").env_remove("SSL_CERT_DIR"), dir.path())
    };
    assert_eq!(trusting(other.cert.pem(), ""), 0);
    assert_contains(&result(dir.path())["error_messages"].to_string(), "invalid peer certificate");
    assert_eq!(trusting(ours.clone(), ""), 1);
    assert_eq!(trusting(String::new(), "--insecure"), 1);
}

fn word_tokenizer() -> String {
    let vocabulary: serde_json::Map<_, _> = (0..20).map(|id| (format!("word{id}"), json!(id))).collect();
    let model = json!({"type": "WordLevel", "vocab": vocabulary, "unk_token": "word0"});
    json!({"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": model}).to_string()
}

fn with_hub(mut command: Command, dir: &Path, hub: &Mock) -> Command {
    for variable in ["HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"] {
        command.env_remove(variable);
    }
    command.env("XDG_CACHE_HOME", dir.join("cache")).env("NO_PROXY", "127.0.0.1");
    command.env("HF_ENDPOINT", format!("http://127.0.0.1:{}", hub.port));
    command
}

#[test]
fn a_tokenizer_comes_from_the_hub_once_or_from_its_cache() {
    let tokenizer = word_tokenizer();
    let dir = tempdir().unwrap();
    let cached = dir.path().join("cache/huggingface/hub/models--org--cached");
    brixbench_store::files::write(&cached.join("refs/main"), "abc").unwrap();
    brixbench_store::files::write(&cached.join("snapshots/abc/tokenizer.json"), &tokenizer).unwrap();
    let hub = Mock::start(move |request, out| match request.header("authorization") {
        Some("Bearer hf_test") => mock::respond(out, 200, &tokenizer),
        _ => mock::respond(out, 401, ""),
    });
    let server = Mock::start(mock::reply);
    let named = |name: &str| with_hub(load(dir.path(), &server, &format!("--tokenizer {name}")), dir.path(), &hub);
    assert_contains(&named("org/gated").exits(2), "needs HF_TOKEN");
    assert_eq!(completed(named("org/gated").env("HF_TOKEN", "hf_test"), dir.path()), 1);
    completed(&mut named("org/gated"), dir.path());
    completed(&mut named("org/cached"), dir.path());
    assert_eq!((hub.requests().len(), server.requests().len()), (2, 3));
    assert_contains(&hub.requests()[1].head, "GET /org/gated/resolve/main/tokenizer.json ");
    assert!(server.requests().iter().all(|request| request.body["prompt"].as_str().unwrap().starts_with("word")));
}

#[rstest]
#[case::once(1, Some("SHA-256"))]
#[case::always(usize::MAX, None)]
fn a_busy_hub_is_asked_again_and_never_replaced_by_the_built_in_tokenizer(
    #[case] refusals: usize,
    #[case] identity: Option<&str>,
) {
    let hub = Mock::start(move |request, out| match request.number {
        number if number < refusals => mock::respond(out, 429, ""),
        _ => mock::respond(out, 200, &word_tokenizer()),
    });
    let (dir, server) = (tempdir().unwrap(), Mock::start(mock::reply));
    fs::write(dir.path().join("token"), "hf_from_a_file\n").unwrap();
    let mut command = brixbench(dir.path());
    command
        .args(format!("load --port {} --model org/m --num-prompts 1 --result-filename r.json", server.port).split(' '));
    let output = with_hub(command, dir.path(), &hub).env("HF_TOKEN_PATH", "token").output().unwrap();
    assert_eq!(hub.requests()[1].header("authorization"), Some("Bearer hf_from_a_file"));
    let header =
        brixbench_store::records_file::read(&dir.path().join("r.records.arrow")).ok().map(|(header, ..)| header);
    assert_eq!(header.as_ref().map(|header| &header.tokenizer.as_ref().unwrap()[..7]), identity);
    assert_eq!(String::from_utf8_lossy(&output.stderr).contains("429 Too Many Requests"), identity.is_none());
}

#[test]
fn plot_draws_a_result_with_the_timeslices_of_its_own_records_and_no_others() {
    let (dir, mock) = (tempdir().unwrap(), Mock::start(mock::reply));
    let over_time = dir.path().join("r-report/figures/07-latency-over-time.svg");
    assert_eq!(completed(&mut load(dir.path(), &mock, ""), dir.path()), 1);
    brixbench(dir.path()).args(["plot", "r.json"]).exits(0);
    assert!(over_time.exists());

    let mut older = result(dir.path());
    older["date"] = "20200101-000000".into();
    fs::write(dir.path().join("r.json"), older.to_string()).unwrap();
    brixbench(dir.path()).args(["plot", "r.json"]).exits(0);
    assert!(!over_time.exists());
}

#[test]
fn the_hub_gets_the_older_variables_token_and_its_rate_limit_is_heeded() {
    let (dir, server) = (tempfile::tempdir().unwrap(), Mock::start(mock::reply));
    let hub = Mock::start(|_, out| {
        write!(out, "HTTP/1.1 429 Busy\r\nRateLimit: \"resolvers\";r=0;t=900\r\nContent-Length: 0\r\n\r\n")
    });
    let mut command = with_hub(load(dir.path(), &server, "--tokenizer org/busy"), dir.path(), &hub);
    assert_contains(&command.env("HUGGING_FACE_HUB_TOKEN", "hf_older").exits(2), "the hub asks to wait 900 s");
    let requests = hub.requests();
    assert_eq!((requests.len(), requests[0].header("authorization")), (1, Some("Bearer hf_older")));
}
