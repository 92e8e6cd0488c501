//! Recorded requests, traces in tables, and tool calls in a conversation.

use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{self, CHUNKED, DONE, Mock, chunk};
use crate::load::support::{assert_contains, error, file, job, lines, run, said, send, send_rows};

const MS: i64 = 1_000_000;

fn with_tools() -> Value {
    json!({
        "model": "theirs", "max_tokens": 50, "temperature": 0.7, "stream": true, "seed": 12345678901234567890_u64,
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {"z": 1, "a": 2}}}],
        "messages": [
            {"role": "system", "content": "Be \"brief\"."},
            {"role": "user", "content": [{"type": "text", "text": "中"}]},
            {"role": "assistant", "content": null, "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "7"},
        ],
    })
}

fn as_sent(mut body: Value) -> Value {
    (body["model"], body["stream_options"]) = (json!("m"), json!({"include_usage": true}));
    body
}

#[rstest]
#[case::a_log(with_tools())]
#[case::a_batch(json!({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": with_tools()}))]
#[case::a_payload(json!({"session_id": "s", "payload": with_tools()}))]
#[case::as_text(json!({"body": with_tools().to_string()}))]
fn a_body_goes_as_written_but_for_its_model_and_usage(#[case] row: Value) {
    let (requests, run) = send_rows(&[row], "");
    assert_eq!(requests[0].body, as_sent(with_tools()));
    assert!(requests[0].head.starts_with("POST /v1/chat/completions "));
    assert_contains(&requests[0].text, r#"{"z":1,"a":2}"#);
    assert_eq!(run.measured[0].requested_output_tokens, Some(50));
}

#[test]
fn only_the_salt_and_the_users_overrides_change_it_further() {
    let flags = r#"--dataset-name requests --output-len 5 --temperature 0 --extra-body {"seed":null}"#;
    let (requests, _) = send(".jsonl", lines(&[with_tools()]), flags, 7);
    let (mut expected, system) = (as_sent(with_tools()), &requests[0].body["messages"][0]["content"]);
    assert_eq!(system.as_str().unwrap().splitn(5, ' ').last(), Some("Be \"brief\"."));
    (expected["max_tokens"], expected["temperature"]) = (json!(5), json!(0.0));
    expected["messages"][0]["content"] = system.clone();
    expected.as_object_mut().unwrap().remove("seed");
    assert_eq!(requests[0].body, expected);
}

#[test]
fn each_row_goes_to_the_route_of_its_own_api() {
    let rows = [json!({"prompt": "a"}), json!({"input": "a"}), said("a", json!({})), said("a", json!({"system": "s"}))];
    let (requests, _) = send_rows(&rows, "--max-concurrency 1");
    let routes: Vec<_> = requests.iter().map(mock::Request::route).collect();
    assert_eq!(routes, ["/v1/completions", "/v1/responses", "/v1/chat/completions", "/v1/messages"]);
    assert_eq!(requests[3].header("anthropic-version"), Some("2023-06-01"));
}

#[rstest]
#[case::milliseconds([json!(5040), json!(5000), json!(5100)])]
#[case::since_1970([json!(1.75e9 + 0.04), json!(1.75e9), json!(1.75e9 + 0.1)])]
#[case::dates([json!("2025-03-02 09:00:00.04"), json!("2025-03-02T10:00:00+01:00"), json!("2025-03-02T09:00:00.1Z")])]
fn rows_with_times_go_at_those_times(#[case] times: [Value; 3]) {
    let (_, run) = send_rows(&times.map(|time| said("a", json!({"timestamp": time}))), "");
    let due: Vec<_> = run.measured.iter().map(|record| (record.scheduled_ns + MS / 2) / MS).collect();
    assert_eq!(due, [0, 40, 100]);
}

#[test]
fn the_rows_of_a_session_wait_for_each_other_and_share_a_name() {
    let row = |text, session: &str| said(text, json!({"session_id": session, "delay": 30}));
    let (requests, run) = send_rows(&[row("a0", "a"), row("b0", "b"), row("a1", "a")], "--session-header x-key");
    let [a0, a1, b0] = &run.measured[..] else { panic!("{:?}", run.measured) };
    assert_eq!([a0, a1, b0].map(|it| (it.session.as_deref().unwrap(), it.turn)), [("a", 0), ("a", 1), ("b", 0)]);
    assert_eq!(a1.scheduled_ns, a0.end_ns + 30 * MS);
    assert!(a1.sent_ns >= a1.scheduled_ns);
    let key =
        |text: &str| requests.iter().find(|it| it.body["messages"][0]["content"] == text).unwrap().header("x-key");
    assert!(key("a0").is_some() && key("a0") == key("a1") && key("a0") != key("b0"));
}

#[test]
fn rows_that_cannot_be_sent_are_counted_and_named() {
    let good = said("a", json!({}));
    let odd = [
        json!({"url": "/v1/moderations", "body": {"input": "a"}}),
        json!({"messages": []}),
        said("a", json!({"n": 2})),
    ];
    let (requests, run) = send_rows(&[&[good.clone(), good.clone(), good][..], &odd].concat(), "--max-left-out 0.5");
    assert_eq!(requests.len(), 3);
    assert_contains(
        &run.notes,
        "left out 3 of 6 rows that cannot be sent: 1 where `url` is no route for text, embeddings or rerank (line 4); 1 where \
         `messages` is empty (line 5); 1 where several replies are asked for at once (line 6)",
    );
}

#[rstest]
#[case("requests", ".jsonl", "{\"prompt\":\"a\"}\n{\"text\":\"a\"}", ":2: a row needs `messages`, `prompt`")]
#[case("requests", ".jsonl", r#"{"prompt":"a","timestamp":"9:00"}"#, ":1: `timestamp` must be a number, or a date")]
#[case("requests", ".jsonl", "{\"prompt\":\"a\",\"timestamp\":1}\n{\"prompt\":\"a\"}", ":2: `timestamp` is missing")]
#[case("requests", ".jsonl", r#"{"body":"{"}"#, ":1: `body` is not JSON")]
#[case("requests", ".jsonl", r#"{"messages":[]}"#, ": 1 of 1 row cannot be sent: 1 where `messages` is empty")]
#[case("requests", ".jsonl", "{\"prompt\":\"a\"}\n{\"messages\":[]}", "To replay the rest, set --max-left-out 0.5")]
#[case("timed_trace", ".csv", "timestamp,input_length,output_length\n0,4,2\n1,many,2", ":3")]
#[case("timed_trace", ".csv", "timestamp,input_length,output_length\n03/02/2025 09:00,4,2", ":2: `timestamp` must be")]
#[case("timed_trace", ".csv", "timestamp,input_length\n0,4", "output_length")]
fn a_bad_row_is_named(#[case] dataset: &str, #[case] ending: &str, #[case] contents: &str, #[case] message: &str) {
    let (file, mock) = (file(ending, contents), Mock::start(mock::reply));
    let error = error(&job(&mock, &format!("--dataset-name {dataset} --dataset-path {}", file.path().display())));
    assert_contains(&error, &file.path().display().to_string());
    assert_contains(&error, message);
}

const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,6,2\n\
                     2023-11-16 18:15:46.7005900,9,0\n2023-11-16 18:15:46.7305900,7,3\n";

#[rstest]
#[case::azure(AZURE.into())]
#[case::from_excel(format!("\u{feff}{}", AZURE.replace('\n', "\r\n").replace(',', ";")).into())]
#[case::utf16(format!("\u{feff}{}", AZURE.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::burstgpt("Timestamp,Model,Request tokens,Response tokens\n5,x,6,2\n5.02,x,9,0\n5.05,x,7.0,3\n".into())]
fn a_trace_in_a_table_is_replayed_with_its_failed_request(#[case] contents: Vec<u8>) {
    let (_, run) = send(".csv", contents, "--dataset-name timed_trace", 0);
    let sent =
        run.measured.iter().map(|it| ((it.scheduled_ns + MS / 2) / MS, it.input_tokens, it.requested_output_tokens));
    assert_eq!(sent.collect::<Vec<_>>(), [(0, 6, Some(2)), (20, 9, Some(1)), (50, 7, Some(3))]);
    assert_contains(&run.notes, "the output length is 0 in 1 request, which will ask for one token");
}

#[rstest]
#[case::messages(json!({"messages": with_tools()["messages"]}))]
#[case::a_batch(json!({"custom_id": "a", "url": "/v1/chat/completions", "body": with_tools()}))]
fn custom_takes_messages_too(#[case] row: Value) {
    let flags = "--backend openai-chat --dataset-name custom --no-oversample";
    let (requests, _) = send(".jsonl", lines(&[row]), flags, 0);
    assert_eq!(requests[0].body["messages"], with_tools()["messages"]);
}

#[test]
fn a_tool_call_stays_in_a_conversation_as_one() {
    let mock = Mock::start(|_, out| {
        let call = |call| format!("data: {}\n\n", json!({"choices": [{"delta": {"tool_calls": [call]}}]}));
        let opening = call(json!({"index": 0, "id": "c1", "function": {"name": "f", "arguments": "{\"a\""}}));
        let rest = call(json!({"index": 0, "function": {"arguments": ":1}"}}));
        out.write_all((CHUNKED.to_owned() + &[&*opening, &rest, DONE, ""].map(chunk).concat()).as_bytes())
    });
    run(&job(&mock, "--backend openai-chat --multi-turn --multi-turn-num-turns 2"));
    let messages = &mock.requests()[1].body["messages"];
    let call = json!({"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{\"a\":1}"}});
    assert_eq!(messages[1]["tool_calls"], json!([call]));
    assert_eq!((&messages[2]["role"], &messages[2]["tool_call_id"]), (&json!("tool"), &json!("c1")));
}
