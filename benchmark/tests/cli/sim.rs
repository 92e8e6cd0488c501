//! `brixbench sim`, seen from a bare socket.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use brixbench_model::{LoadJob, LoadOptions, Role, Stage, Topology};
use clap::Parser;
use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Expect, assert_contains, brixbench, workspace};

const CHAT: &str = "POST /v1/chat/completions";
const COMPLETIONS: &str = "POST /v1/completions";

struct Sim {
    child: Child,
    address: String,
}

impl Sim {
    fn start(flags: &[&str]) -> Self {
        let mut command = brixbench(&workspace());
        let mut child = command.args(["sim", "--port", "0"]).args(flags).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.split_once("://").unwrap().1.into() }
    }

    fn send(&self, request: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        socket
    }

    /// The whole response, as it was on the wire.
    fn ask(&self, target: &str, headers: &str, body: &Value) -> String {
        read_all(self.send(&request(target, &format!("{headers}connection: close\r\n"), body)))
    }

    fn metrics(&self) -> String {
        self.ask("GET /metrics", "", &Value::Null)
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn request(target: &str, headers: &str, body: &Value) -> String {
    format!("{target} HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}", body.to_string().len())
}

fn read_all(mut socket: TcpStream) -> String {
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}

fn body(response: &str) -> &str {
    response.split_once("\r\n\r\n").unwrap().1
}

/// Also checks that each chunk holds exactly one event.
fn events(response: &str) -> Vec<Value> {
    let lines: Vec<_> =
        body(response).strip_suffix("e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n").unwrap().split("\r\n").collect();
    let event = |chunk: &[&str]| {
        assert_eq!(usize::from_str_radix(chunk[0], 16).unwrap(), chunk[1].len());
        serde_json::from_str(chunk[1].strip_prefix("data: ").unwrap()).unwrap()
    };
    lines.chunks_exact(2).map(event).collect()
}

fn streamed(tokens: u32) -> Value {
    json!({ "prompt": "a b c", "max_tokens": tokens, "stream": true })
}

#[rstest]
fn a_chat_stream_has_role_tokens_and_usage(#[values("--speedup=10", "--itl-ms=0")] timing: &str) {
    let sim = Sim::start(&[timing]);
    let messages = json!([{ "content": "word ".repeat(30) }, { "content": [{ "type": "text", "text": "a b c" }] }]);
    let options = json!({ "include_usage": true });
    let chat = json!({ "messages": messages, "max_completion_tokens": 2, "stream": true, "stream_options": options });
    for cached in [0, 32] {
        let [role, first, last, usage] = events(&sim.ask(CHAT, "", &chat)).try_into().unwrap();
        assert_eq!(role["choices"][0]["delta"]["role"], "assistant");
        assert_eq!(first["choices"][0]["delta"]["content"], " this");
        assert_eq!(first["choices"][0]["finish_reason"], Value::Null);
        assert_eq!(last["choices"][0]["finish_reason"], "length");
        let details = json!({ "cached_tokens": cached });
        assert_eq!(
            usage["usage"],
            json!({ "prompt_tokens": 33, "total_tokens": 35, "completion_tokens": 2, "prompt_tokens_details": details })
        );
    }
}

#[rstest]
#[case(COMPLETIONS, json!({ "prompt": [1, 2], "max_tokens": 2 }), "/choices/0/text", json!(" this is"))]
#[case(CHAT, json!({ "messages": [], "max_tokens": 1 }), "/choices/0/message/content", json!(" this"))]
#[case("POST /tokenize", json!({ "prompt": " a\nb  c" }), "/count", json!(3))]
#[case("GET /v1/models", Value::Null, "/data/0/id", json!("a \"model\""))]
#[case(COMPLETIONS, json!({ "prompt": "a", "model": "other" }), "/error/code", json!(404))]
#[case(COMPLETIONS, json!({ "prompt": "a", "max_tokens": u32::MAX }), "/error/code", json!(400))]
#[case(COMPLETIONS, json!({ "prompt": {} }), "/error/code", json!(400))]
#[case(CHAT, json!({ "prompt": "a" }), "/error/code", json!(400))]
fn answers(#[case] target: &str, #[case] sent: Value, #[case] pointer: &str, #[case] expected: Value) {
    let response = Sim::start(&["--model", "a \"model\""]).ask(target, "", &sent);
    assert_eq!(serde_json::from_str::<Value>(body(&response)).unwrap().pointer(pointer), Some(&expected));
}

#[test]
fn one_connection_serves_several_requests_and_chunked_bodies() {
    let chunked =
        "POST /tokenize HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\na\r\n{\"prompt\":\r\n6\r\n\"a b\"}\r\n0\r\n\r\n";
    let requests = [&request(COMPLETIONS, "", &streamed(2)), chunked, "not HTTP at all\r\n\r\n"].concat();
    let responses = read_all(Sim::start(&[]).send(&requests));
    for part in ["[DONE]", "\"count\":2", "400 Bad Request"] {
        assert_contains(&responses, part);
    }
}

#[test]
fn fixed_timing_is_never_early() {
    let sim = Sim::start(&["--ttft-ms", "100", "--itl-ms", "25.5"]);
    let start = Instant::now();
    assert_eq!(events(&sim.ask(COMPLETIONS, "", &streamed(5))).len(), 5);
    assert!(start.elapsed() >= Duration::from_millis(202));
}

#[test]
fn only_the_pd_path_transfers_kv_cache() {
    let roles = vec![Role::new("prefill", Stage::Prefill, 1), Role::new("decode", Stage::Decode, 1)];
    let sim = Sim::start(&["--topology", &json!(Topology { roles, ..Topology::default() }).to_string()]);
    let counter = r#"vllm:nixl_bytes_transferred_sum{engine="decode-0",model_name="simulated"}"#;

    assert!(!sim.ask(COMPLETIONS, "routing-strategy: random\r\n", &streamed(1)).contains("prefill-target-pod"));
    assert_contains(&sim.metrics(), &format!("{counter} 0\n"));
    assert_contains(
        &sim.ask(COMPLETIONS, "", &streamed(1)),
        "target-pod: decode-0\r\nprefill-target-pod: prefill-0\r\n",
    );
    assert_contains(&sim.metrics(), &format!("{counter} 393216\n"));
}

#[rstest]
#[case("429:2", 0, "429 Too Many Requests", false)]
#[case("error:2", 2, r#"data: {"error":{"message":"scripted fault""#, true)]
#[case("malformed:2", 2, "data: {\"choices\":[{\n", true)]
#[case("cut:2", 2, "200 OK", false)]
#[case("empty:2", 0, "200 OK", true)]
fn a_fault_spoils_every_nth_reply(#[case] fault: &str, #[case] tokens: usize, #[case] shows: &str, #[case] done: bool) {
    let sim = Sim::start(&["--itl-ms", "0", "--fault", fault]);
    for _ in 0..2 {
        assert_eq!(events(&sim.ask(COMPLETIONS, "", &streamed(4))).len(), 4);
        let spoilt = sim.ask(COMPLETIONS, "", &streamed(4));
        assert_contains(&spoilt, shows);
        assert_eq!((spoilt.matches("\"text\"").count(), spoilt.contains("[DONE]")), (tokens, done));
    }
}

#[test]
fn a_stalled_stream_keeps_it_alive_until_the_client_leaves() {
    let mut sim = Sim::start(&["--itl-ms", "0", "--fault", "stall", "--idle-exit", "2s"]);
    let mut socket = sim.send(&request(COMPLETIONS, "", &streamed(4)));
    socket.set_read_timeout(Some(Duration::from_millis(2500))).unwrap();
    assert!(socket.read_to_end(&mut Vec::new()).is_err());
    assert_contains(&sim.metrics(), r#"vllm:num_requests_running{engine="engine-0",model_name="simulated"} 1"#);
    drop(socket);
    assert!(sim.child.wait().unwrap().success());
}

#[rstest]
fn a_signal_ends_it_cleanly(#[values(Signal::TERM, Signal::INT)] signal: Signal) {
    let mut sim = Sim::start(&[]);
    kill_process(Pid::from_child(&sim.child), signal).unwrap();
    assert!(sim.child.wait().unwrap().success());
}

#[rstest]
#[case("--fault=stal", "did you mean `stall`")]
#[case("--fault=cut:0", "not a count")]
#[case("--speedup=0", "expected a number from")]
#[case("--ttft-ms=nan", "expected a number from")]
#[case(r#"--topology={"roles":[]}"#, "0 engines")]
fn refuses_bad_flags(#[case] flag: &str, #[case] expected: &str) {
    assert_contains(&brixbench(&workspace()).args(["sim", flag]).exits(2), expected);
}

#[rstest]
#[case::whole_handshake(|answer: Value| answer, 1)]
#[case::only_the_flag(|_| json!({"do_remote_prefill": true}), 0)]
#[case::none(|_| Value::Null, 0)]
fn a_kv_cache_moves_only_with_what_the_prefill_engine_answered(
    #[case] pass_on: fn(Value) -> Value,
    #[case] transfers: u32,
) {
    let (prefill, decode) = (Sim::start(&[]), Sim::start(&[]));
    let body = |params: Value| json!({"prompt": "a b c", "max_tokens": 1, "kv_transfer_params": params});
    let response = prefill.ask(COMPLETIONS, "", &body(json!({"do_remote_decode": true, "do_remote_prefill": false})));
    let mut answer: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
    decode.ask(COMPLETIONS, "", &body(pass_on(answer["kv_transfer_params"].take())));
    let counted = format!("nixl_bytes_transferred_count{{engine=\"engine-0\",model_name=\"simulated\"}} {transfers}\n");
    assert_contains(&decode.metrics(), &counted);
}

#[rstest]
#[case::without_a_rate("--max-concurrency 12", 12)]
#[case::fewer_prompts_than_slots("--max-concurrency 100", 24)]
#[case::with_a_rate("--max-concurrency 12 --request-rate 1000", 0)]
fn over_https_a_burst_of_handshakes_comes_before_the_load(#[case] flags: &str, #[case] opened: usize) {
    let (dir, pair) = (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let pem = dir.path().join("tls.pem");
    std::fs::write(&pem, pair.cert.pem() + &pair.signing_key.serialize_pem()).unwrap();
    let sim = Sim::start(&["--tls", pem.to_str().unwrap(), "--itl-ms", "0"]);
    let open_files = || std::fs::read_dir(format!("/proc/{}/fd", sim.child.id())).unwrap().count();
    let before = open_files();

    let usual = "load --insecure --model m --tokenizer builtin --num-prompts 24 --ready-check-timeout-sec 0";
    let flags = format!("{usual} --base-url https://{} {flags}", sim.address);
    let job = LoadJob::new(LoadOptions::parse_from(flags.split(' ')));
    let (control, path) = (brixbench_load::Control::default(), dir.path().join("records.arrow"));
    let prepared = brixbench_load::prepare(&job, &control).unwrap();
    assert_eq!(open_files() - before, opened);
    prepared.run(None, &path, &control).unwrap();
    let records = brixbench_store::records_file::read(&path).unwrap().1;
    assert_eq!(records.iter().filter(|record| record.failure.is_none()).count(), 24);
    assert!(opened == 0 || records.iter().all(|record| record.connection < Some(opened as u32)));
}
