//! Logs as gateways write them.

use std::io::Write;

use brixbench_model::{FailureClass, RequestKind};
use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{self, Mock, Request};
use crate::load::support::{assert_contains, check, class, file, job, lines, run, said, send, send_rows};

const LOG: &str = "--dataset-name requests";
const MS: i64 = 1_000_000;

fn check_rows(rows: &[Value], flags: &str) -> Result<String, String> {
    check(file(".jsonl", lines(rows)).path(), &format!("{LOG} {flags}"))
}

fn asked() -> Value {
    said("Hello", json!({"model": "m", "max_tokens": 7, "tools": [{"type": "function"}], "top_k": 5, "stream": false}))
}

fn of_litellm(mut row: Value) -> Value {
    let usual = json!({
        "call_type": "acompletion", "startTime": 1.75e9, "endTime": 1.75e9 + 2.0, "model": "hosted_vllm/base",
        "model_group": "m", "api_key": "hash", "response": {"choices": []}, "metadata": {"user_api_key_hash": "hash"},
    });
    usual
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| _ = row.as_object_mut().unwrap().entry(key).or_insert(value.clone()));
    row
}

#[rstest]
#[case::standard(of_litellm(said("Hello", json!({
    "model_parameters": {"max_tokens": 7, "stream": false, "tools": [{"type": "function"}], "extra_body": {"top_k": 5}, "max_retries": 0},
}))), "")]
#[case::spend(of_litellm(json!({"messages": "{}", "proxy_server_request": asked().to_string()})), "")]
#[case::older_spend(of_litellm(json!({"proxy_server_request": {"headers": {"authorization": "key"}, "body": asked()}})), "")]
#[case::mapped(json!({"http": {"path": "POST /v1/chat/completions HTTP/1.1", "json": asked()}}), "--field body=http.json route=http.path")]
#[case::beside_bookkeeping({
    let mut row = asked();
    (row["headers"], row["response"], row["client_ip"]) = (json!({"authorization": "key"}), json!("old"), json!("a"));
    row
}, "")]
fn only_the_request_is_sent(#[case] row: Value, #[case] flags: &str) {
    let (requests, run) = send_rows(&[row], flags);
    assert_eq!((requests[0].route(), &requests[0].body), ("/v1/chat/completions", &asked()));
    assert!(!run.notes.contains("neither used nor sent"), "{}", run.notes);
}

#[test]
fn a_key_that_nothing_reads_is_named_and_not_sent() {
    let (requests, run) = send_rows(&[said("a", json!({"received": 5, "tenant": "acme"}))], "");
    assert_contains(&run.notes, "these keys are neither used nor sent: `received`, `tenant`");
    assert!(!requests[0].text.contains("acme"));
}

#[rstest]
#[case(json!({"messages": "{}", "proxy_server_request": "{}"}), "set LiteLLM's store_prompts_in_spend_logs")]
#[case(said("redacted-by-litellm", json!({})), "LiteLLM redacted the prompt")]
#[case(said("a... (litellm_truncated skipped 9 chars) ...", json!({})), "MAX_STRING_LENGTH_PROMPT_IN_DB")]
#[case(said("a", json!({"status": "failure", "model_parameters": {}})), "before it logged the parameters")]
#[case(said("a", json!({"call_type": "aimage_generation"})), "`call_type` is no route")]
fn a_request_that_litellm_did_not_keep_is_not_made_up(#[case] row: Value, #[case] message: &str) {
    assert_contains(&check_rows(&[of_litellm(row)], "").unwrap_err(), message);
}

#[test]
fn what_the_gateway_answered_itself_is_left_out() {
    let rows = [json!({"cache_hit": true}), json!({"cache_hit": "False"})].map(|it| of_litellm(said("a", it)));
    let notes = check_rows(&rows, "").unwrap();
    assert_contains(&notes, "answered from its own cache: 1 request");
    assert_contains(&notes, "Requests: 1 of the file's 2");
}

#[test]
fn a_client_that_hung_up_does_so_again() {
    let log = file(".jsonl", lines(&[said("a", json!({"cancel_after_ms": 20})), said("b", json!({}))]));
    let slow = Mock::start(|request, out| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        mock::reply(request, out)
    });
    let run = run(&job(&slow, &format!("{LOG} --num-prompts 2 --dataset-path {}", log.path().display())));
    assert_eq!(run.measured.iter().map(class).collect::<Vec<_>>(), [Some(FailureClass::Disconnected), None]);
    let row = of_litellm(said("a", json!({"error_information": {"error_code": "499"}})));
    assert_contains(&check_rows(&[row], "").unwrap(), "1 with a client that hung up");
}

#[test]
fn each_kind_goes_as_it_was_and_becomes_a_class() {
    let rows = [
        said("a", json!({"stream": true})),
        said("b", json!({})),
        json!({"path": "/v1/embeddings", "input": "c"}),
        json!({"query": "d", "documents": ["e", "f"]}),
    ];
    let (requests, run) = send_rows(&rows, "--max-concurrency 1");
    let sent = requests.iter().map(|request| (request.route(), request.body["stream"].as_bool()));
    let chat = "/v1/chat/completions";
    let expected = [(chat, Some(true)), (chat, None), ("/v1/embeddings", None), ("/v1/rerank", None)];
    assert_eq!(sent.collect::<Vec<_>>(), expected);
    assert_eq!(run.header.row_classes, ["embeddings", "rerank", "streamed", "unstreamed"]);
    assert!(run.measured.iter().all(|it| it.failure.is_none() && it.class == Some(it.kind.to_string())));
    assert_contains(&run.notes, "Kinds: 1 streamed, 1 unstreamed, 1 embeddings, 1 rerank");
}

#[rstest]
#[case::never_says(json!({}), "", RequestKind::Streamed)]
#[case::told_not_to(json!({"stream": true}), "--disable-stream", RequestKind::Unstreamed)]
#[case::told_to(json!({"stream": false}), r#"--extra-body {"stream":true}"#, RequestKind::Streamed)]
fn the_user_has_the_last_word_on_streaming(#[case] keys: Value, #[case] flags: &str, #[case] kind: RequestKind) {
    let (_, run) = send_rows(&[said("a", keys)], flags);
    assert_eq!((run.measured[0].kind, &run.measured[0].failure), (kind, &None));
}

#[rstest]
#[case(["base", "base"], "", ["m", "m"])]
#[case(["base", "adapter"], "", ["base", "adapter"])]
#[case(["base", "adapter"], "--rename-model base=new", ["new", "adapter"])]
#[case(["base", "adapter"], "--rename-model *=one", ["one", "one"])]
fn adapters_keep_their_names(#[case] logged: [&str; 2], #[case] flags: &str, #[case] sent: [&str; 2]) {
    let (requests, _) =
        send_rows(&logged.map(|it| said("a", json!({"model": it}))), &format!("--max-concurrency 1 {flags}"));
    assert_eq!(requests.iter().map(|request| &request.body["model"]).collect::<Vec<_>>(), sent);
}

#[test]
fn a_field_divides_a_log_into_classes() {
    let rows = ["gold", "free tier", "gold"].map(|tier| said("a", json!({"user": {"tier": tier}})));
    assert_eq!(send_rows(&rows, "--field class=user.tier").1.header.row_classes, ["free-tier", "gold"]);
}

#[rstest]
#[case::elastic("@timestamp", [json!("2025-03-02T09:00:00Z"), json!("2025-03-02T09:01:30Z")], "")]
#[case::microseconds("ts", [json!(1_750_000_000_000_000_u64), json!(1_750_000_090_000_000_u64)], "")]
#[case::nanoseconds("time", [json!("1750000000000000000"), json!("1750000090000000000")], "")]
#[case::stated("timestamp", [json!(10), json!(100)], "--time-unit s")]
#[case::by_its_key("offset_s", [json!(10), json!(100)], "--field time=offset_s")]
fn times_are_read_in_their_unit(#[case] key: &str, #[case] times: [Value; 2], #[case] flags: &str) {
    assert_contains(&check_rows(&times.map(|time| said("a", json!({key: time}))), flags).unwrap(), "over 90.0 s");
}

#[test]
fn times_that_could_be_seconds_or_milliseconds_are_refused() {
    let rows = [0.0, 1.5, 2.25, 4.0].map(|time| said("a", json!({"timestamp": time})));
    assert_contains(&check_rows(&rows, "").unwrap_err(), "Set --time-unit s or --time-unit ms");
}

#[test]
fn milliseconds_since_1970_in_a_table_are_not_seconds() {
    let trace = file(".csv", "timestamp,input_length,output_length\n1750000000000,4,2\n1750000090000,4,2");
    assert_contains(&check(trace.path(), "--dataset-name timed_trace").unwrap(), "over 90.0 s");
}

#[test]
fn stray_quotes_swallow_no_rows() {
    let trace = file(".csv", "timestamp,note,input_length,output_length\n0,\"a,4,2\n1,b,4,2\n2,c\",4,2\n3,d,4,2");
    assert_contains(&check(trace.path(), "--dataset-name timed_trace").unwrap_err(), ".csv:2");
}

#[test]
fn half_an_emoji_refuses_no_log() {
    let (requests, _) = send(".jsonl", r#"{"prompt": "\ud83d\ude00 \\ud83d cut \ud83d"}"#, LOG, 0);
    assert_eq!(requests[0].body["prompt"], "😀 \\ud83d cut \u{fffd}");
}

#[test]
fn a_table_may_hold_the_bodies() {
    let table = "Time,Request Body\n0,\"{\"\"prompt\"\": \"\"a\"\",\n\"\"max_tokens\"\": 3}\"\n40,\"{\"\"prompt\"\": \"\"b\"\"}\"\n";
    let (requests, run) = send(".csv", table, LOG, 0);
    assert_eq!(
        (requests.len(), run.measured[0].requested_output_tokens, run.measured[1].scheduled_ns),
        (2, Some(3), 40 * MS)
    );
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_folder_of_rotated_logs_is_one_log() {
    let row = |time: u32| lines(&[json!({"prompt": time.to_string(), "timestamp": time})]);
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in [
        ("gateway.log", row(300).into_bytes()),
        ("gateway.log.1", row(200).into_bytes()),
        ("gateway.log.2.gz", [gzip(&row(50)), gzip(&row(100))].concat()),
        ("gateway.log-20250302.zst", zstd::encode_all(row(0).as_bytes(), 1).unwrap()),
        ("gateway.log.3", Vec::new()),
        ("README.md", b"These are the logs.".into()),
    ] {
        std::fs::write(folder.path().join(name), contents).unwrap();
    }
    let (requests, _) =
        send(".jsonl", "", &format!("{LOG} --max-concurrency 1 --dataset-path {}", folder.path().display()), 0);
    let prompts = requests.iter().map(|Request { body, .. }| &body["prompt"]);
    assert_eq!(prompts.collect::<Vec<_>>(), ["0", "50", "100", "200", "300"]);
}

#[test]
fn a_compressed_log_that_was_cut_is_an_error() {
    let whole = gzip(&lines(&Vec::from_iter((0..500).map(|number| json!({"prompt": number.to_string()})))));
    let log = file(".jsonl.gz", &whole[..whole.len() / 2]);
    assert_contains(&check(log.path(), LOG).unwrap_err(), &log.path().display().to_string());
}
