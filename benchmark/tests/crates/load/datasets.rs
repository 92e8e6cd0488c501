//! ShareGPT files, custom prompts and traces.

use rstest::rstest;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::load::mock::{self, Mock, Request};
use crate::load::support::{Run, assert_contains, error, file, job, prompts, sent};

const CUSTOM: &str = "custom --skip-chat-template --custom-output-len -1";
const TRACE: &str = "timed_trace --timed-trace-chunk-hash-size 8 --timed-trace-sec-multiplier 0.001";
const LINES: &str =
    "{\"prompt\": \"é \\\"one\\\"\", \"output_tokens\": 3}\n{\"prompt\": \"two\", \"output_tokens\": 5}\n";

fn flags(file: &NamedTempFile, dataset: &str) -> String {
    format!("--num-prompts 9 --disable-shuffle --dataset-path {} --dataset-name {dataset}", file.path().display())
}

fn send(dataset: &str, contents: impl AsRef<[u8]>) -> (Vec<Request>, Run) {
    sent(&flags(&file("", contents), dataset), |_| {})
}

fn asked(requests: &[Request]) -> Value {
    requests.iter().map(|request| json!([request.body["prompt"], request.body["max_tokens"]])).collect()
}

#[rstest]
#[case::clean(LINES.into())]
#[case::notepad(format!("\u{feff}{}", LINES.replace('\n', "\r\n")).into())]
#[case::utf16(format!("\u{feff}{LINES}").encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::empty_rows(format!("\n{}", LINES.replace('\n', "\n \n\n")).into())]
#[case::key_case(LINES.replace("prompt", "Prompt").replace("output_tokens", "Output Tokens").into())]
#[case::other_numbers(LINES.replace('3', "\"3\"").replace('5', "5.0").into())]
#[case::array(format!("[\n{}]", LINES.replacen('\n', ",", 1)).into())]
#[case::indented(LINES.replace(", ", ",\n  ").into())]
fn a_file_reads_the_same_however_it_was_saved(#[case] contents: Vec<u8>) {
    let (requests, _) = send(&format!("{CUSTOM} --no-oversample"), contents);
    assert_eq!(asked(&requests), json!([["é \"one\"", 3], ["two", 5]]));
}

#[rstest]
#[case(CUSTOM, "", " holds no rows")]
#[case(CUSTOM, "My prompts\n{}", ":1: expected JSON Lines")]
#[case(CUSTOM, "{\"prompt\":\"a\",\"output_tokens\":1}\n\n{\"prompt\":\"a", ":3: expected JSON Lines")]
#[case(CUSTOM, "\n{\"text\":\"a\"}", ":2: `prompt` is missing or null; the row has: text")]
#[case(CUSTOM, r#"{"prompt":"a","output_tokens":"1,5"}"#, ":1: `output_tokens` must be a number")]
#[case(CUSTOM, r#"{"prompt":"a","output_tokens":-1}"#, ":1: `output_tokens` must be a whole number")]
#[case(CUSTOM, "[NaN]", ":1: expected JSON Lines or a JSON array of objects: expected value at column 2, near \"[NaN]")]
#[case(CUSTOM, "[\n7]", ":2: expected a JSON object")]
#[case("sharegpt", r#"[{"conversations":[]}]"#, " holds no conversation with a prompt of 4 to 1024")]
#[case(
    TRACE,
    r#"{"timestamp":0,"input_length":900,"output_length":1,"hash_ids":[1,2]}"#,
    ": 1 of 1 row cannot be sent: 1 where the hashes do not fit"
)]
#[case(TRACE, r#"{"input_length":9,"output_length":1}"#, ":1: `timestamp` is missing")]
fn a_bad_file_is_named_with_its_line(#[case] dataset: &str, #[case] contents: &str, #[case] message: &str) {
    let (mock, file) = (Mock::start(mock::reply), file("", contents));
    assert_contains(&error(&job(&mock, &flags(&file, dataset))), &format!("{}{message}", file.path().display()));
    assert!(mock.requests().is_empty());
}

#[test]
fn deep_nesting_is_refused() {
    let deep = file("", format!("{{\"prompt\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000)));
    assert_contains(&error(&job(&Mock::start(mock::reply), &flags(&deep, CUSTOM))), "recursion limit");
}

#[test]
fn a_short_file_repeats_with_a_warning_and_a_salt_goes_before_its_text() {
    let (requests, run) = sent(&flags(&file("", LINES), CUSTOM), |job| job.salt = 1);
    assert_eq!(requests.len(), 9);
    assert_contains(&run.notes, "only 2 usable prompts");
    assert_eq!(prompts(&requests)[1][4..], ["two"]);
    assert_eq!(run.measured[1].requested_input_tokens, 5);
}

#[test]
fn sharegpt_keeps_conversations_within_vllms_bounds() {
    let talk = |texts: &[&str]| {
        let speakers = ["human", "gpt"].iter().cycle();
        json!({"conversations": speakers.zip(texts).map(|(from, text)| json!({"from": from, "value": text})).collect::<Value>()})
    };
    let (four, long) = ("a b c d", "w ".repeat(1025));
    let kept = talk(&[four, "1 2 3 4 5", "and", "6 7"]);
    let contents =
        json!([talk(&[four]), talk(&["a b c", four]), talk(&[four, "a"]), talk(&[&long, four]), kept]).to_string();
    assert_eq!(asked(&send("sharegpt --no-oversample", &contents).0), json!([[four, 5]]));
    let (requests, run) = send("sharegpt --no-oversample --multi-turn", &contents);
    assert_eq!(asked(&requests), json!([[four, 5], ["a b c d\n a a\nand", 2]]));
    assert_eq!(run.header.planned, Some(2));
    assert_contains(&run.notes, "Left out: 4 conversations");
}

#[test]
fn a_trace_keeps_its_times_lengths_and_sharing() {
    let rows = [
        json!({"timestamp": 1030, "input_length": 8, "output_length": 3, "hash_ids": [9]}),
        json!({"timestamp": 1000, "input_length": 20, "output_length": 1, "hash_ids": [1, 2, 3]}),
        json!({"timestamp": "1010", "input_length": 16, "output_length": 2, "hash_ids": ["1", 4]}),
    ];
    let (requests, run) = send(TRACE, rows.map(|row| format!("{row}\n")).concat());
    let times: Vec<_> = run.measured.iter().map(|record| record.scheduled_ns).collect();
    assert_eq!(times, [0, 10_000_000, 30_000_000]);
    let prompts = prompts(&requests);
    assert_eq!(prompts.iter().map(Vec::len).collect::<Vec<_>>(), [20, 16, 8]);
    assert_eq!(prompts[0][..8], prompts[1][..8]);
    assert_ne!(prompts[0][8..16], prompts[1][8..]);
    assert_ne!(prompts[0][..8], prompts[2][..]);
    assert_eq!(requests[2].body["max_tokens"], 3);
}

#[rstest]
#[case::system_first(json!({"conversations": [
    {"from": "system", "value": "Be brief."}, {"from": "human", "value": "a b c d"}, {"from": "gpt", "value": "1 2 3 4 5"},
]}))]
#[case::system_beside(json!({"system": "Be brief.", "conversations": [
    {"role": "user", "content": "a b c d"}, {"role": "assistant", "content": "1 2 3 4 5"},
]}))]
#[case::split_before_a_reply(json!({"system": "Be brief.", "conversations": [
    {"from": "gpt", "value": "w x y z"}, {"from": "human", "value": "a b c d"}, {"from": "gpt", "value": "1 2 3 4 5"},
]}))]
fn each_message_is_sent_as_its_speakers(#[case] row: Value, #[values("", "--multi-turn")] flags: &str) {
    let (requests, run) = send(&format!("sharegpt --no-oversample --backend openai-chat {flags}"), row.to_string());
    let messages = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "a b c d"}]);
    assert_eq!([&requests[0].body["messages"], &requests[0].body["max_completion_tokens"]], [&messages, &json!(5)]);
    assert_eq!(run.measured[0].requested_input_tokens, 6);
}

#[test]
fn the_turns_after_one_that_is_too_long_are_counted() {
    let texts = ["a b c d", "1 2 3 4", &"w ".repeat(1025), "5", "and", "6"];
    let row = json!({"conversations": texts.map(|text| json!({"value": text}))});
    let (requests, run) = send("sharegpt --no-oversample --multi-turn", row.to_string());
    assert_eq!(requests.len(), 1);
    assert_contains(&run.notes, "leaves out 2 later turns");
}
