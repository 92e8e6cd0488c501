//! What each kind of stream comes to. Every case is also split at every byte.

use brixbench_load::response::Texts;
use brixbench_model::FailureClass::{self, Cut, Empty, Http, Malformed, Server};
use brixbench_model::Record;
use rstest::rstest;

use crate::load::mock::{CHUNKED, DONE, TOKEN, chunk};
use crate::load::support::{assert_contains, class, parse};

const ROLE: &str = r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#;
const A: &str = r#"{"choices":[{"delta":{"content":"a"}}]}"#;
const STOP: &str = r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#;

fn event(json: &str) -> String {
    format!("data: {json}\n\n")
}

fn delta(members: &str) -> String {
    format!(r#"{{"choices":[{{"index":0,"delta":{{{members}}},"finish_reason":null}}]}}"#)
}

fn usage(tokens: u32) -> String {
    format!(r#"{{"choices":[],"usage":{{"prompt_tokens":130,"completion_tokens":{tokens}}}}}"#)
}

fn at_every_split(wire: &[u8]) -> (Record, Texts) {
    let whole = parse([(0, wire)]);
    for split in 0..wire.len() {
        assert_eq!(parse([(0, &wire[..split]), (0, &wire[split..])]), whole, "split at {split}");
    }
    assert_eq!(parse(wire.chunks(1).map(|byte| (0, byte))), whole, "byte by byte");
    whole
}

/// The same under each way to frame a body.
fn of_body(body: impl AsRef<[u8]>) -> (Record, Texts) {
    let body = body.as_ref();
    let counted = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len());
    let result = at_every_split(&[counted.as_bytes(), body].concat());
    let chunks =
        body.chunks(27).flat_map(|part| [format!("{:X};x=y\r\n", part.len()).as_bytes(), part, b"\r\n"].concat());
    let chunked: Vec<_> = CHUNKED.bytes().chain(chunks).chain(*b"0\r\nx-trailer: 1\r\n\r\n").collect();
    assert_eq!(at_every_split(&chunked), result, "chunked");
    assert_eq!(at_every_split(&[b"HTTP/1.0 200 OK\r\n\r\n", body].concat()), result, "ended by the close");
    result
}

/// Events at their times in milliseconds, and then `[DONE]`.
fn timed(events: &[(i64, &str)]) -> Record {
    let chunks: Vec<_> = events.iter().map(|(ms, json)| (*ms, chunk(&event(json)))).collect();
    let (chunks, done) = (chunks.iter().map(|(ms, text)| (*ms, text.as_bytes())), chunk(DONE));
    parse([(0, CHUNKED.as_bytes())].into_iter().chain(chunks).chain([(9999, done.as_bytes())])).0
}

fn ms(time_ns: Option<i64>) -> Option<i64> {
    time_ns.map(|ns| ns / 1_000_000)
}

#[rstest]
#[case::empty_content(ROLE)]
#[case::no_role(r#"{"choices":[{"delta":{"content":""}}]}"#)]
#[case::null_content(r#"{"choices":[{"delta":{"role":"assistant","content":null}}]}"#)]
#[case::no_content(r#"{"choices":[{"delta":{"role":"assistant"}}]}"#)]
#[case::empty_everything(r#"{"choices":[{"delta":{"role":"assistant","reasoning":"","tool_calls":[]}}]}"#)]
#[case::azure_filter_results(r#"{"choices":[],"prompt_filter_results":[{"prompt_index":0}]}"#)]
fn an_opening_chunk_is_no_token(#[case] opening: &str) {
    let record = timed(&[(1, opening), (200, A), (300, STOP)]);
    assert_eq!([record.first_chunk_ns, record.first_token_ns, record.last_token_ns].map(ms), [1, 200, 200].map(Some));
    assert_eq!((record.itl_us, record.failure), (vec![], None));
}

#[rstest]
#[case(r#""reasoning":"r""#)]
#[case(r#""reasoning_content":"r","content":null,"role":null"#)]
#[case(r#""reasoning_details":[{"type":"reasoning.text","text":"r"}]"#)]
#[case(r#""reasoning":"r","reasoning_details":[{"type":"reasoning.summary","summary":"r"}]"#)]
#[case(r#""reasoning":"r","reasoning_content":"r","content":"""#)]
fn reasoning_is_output_but_no_answer(#[case] members: &str) {
    let record = timed(&[(50, &delta(members)), (60, &delta(members)), (500, A)]);
    assert_eq!([record.first_token_ns, record.first_answer_ns].map(ms), [Some(50), Some(500)]);
    let (record, texts) = of_body(event(&delta(members)) + DONE);
    assert_eq!((record.failure, record.first_answer_ns), (None, None));
    assert_eq!(texts, Texts { answer: String::new(), other: "r".into(), ..Texts::default() });
}

#[rstest]
#[case::tool_call(r#""tool_calls":[{"index":0,"function":{"name":"f","arguments":"{"}}]"#, "", "f{")]
#[case::whole_arguments(r#""tool_calls":[{"function":{"arguments":{"x":1}}}]"#, "", r#"{"x":1}"#)]
#[case::function_call(r#""function_call":{"arguments":"1"}"#, "", "1")]
#[case::refusal(r#""refusal":"no""#, "no", "")]
#[case::role_on_every_chunk(r#""role":"assistant","content":"a b""#, "a b", "")]
#[case::typed_parts(r#""content":[{"type":"text","text":"a"}]"#, "a", "")]
#[case::multibyte(r#""content":"中 🦀""#, "中 🦀", "")]
#[case::escapes(r#""content":"\"\n\u4e2d\ud83e\udd80""#, "\"\n中🦀", "")]
#[case::text_like_the_end(r#""content":"data: [DONE]""#, "data: [DONE]", "")]
fn output_of_any_kind_is_a_token(#[case] members: &str, #[case] answer: &str, #[case] other: &str) {
    let (record, texts) = of_body(event(&delta(members)).repeat(2) + DONE);
    assert_eq!((record.failure, record.itl_us.len()), (None, 1));
    assert_eq!((texts.answer, texts.other), (answer.repeat(2), other.repeat(2)));
}

#[rstest]
#[case::crlf_and_fields(format!(": ping\r\n\r\nevent: message\r\nid: 1\r\nretry: 5\r\ndata:{A}\r\n\r\ndata:[DONE]\r\n\r\n"))]
#[case::cr(format!("data: {A}\r\rdata: [DONE]\r\r"))]
#[case::byte_order_mark(format!("\u{feff}data: {A}\n\n{DONE}"))]
#[case::data_over_lines("data: {\"choices\":\n: c\ndata\ndata: [{\"text\":\"a\"}]}\n\n".to_owned() + DONE)]
#[case::empty_events(format!("\n\ndata:\n\nevent: ping\n\ndata: {A}\n\n{DONE}"))]
#[case::named_keep_alive(format!("event: ping\ndata: alive\n\ndata: {A}\n\n{DONE}"))]
#[case::unknown_field(format!("foo: bar\ndata: {A}\n\n{DONE}"))]
#[case::null_error(event(r#"{"error":null,"usage":null,"choices":[{"text":"a","finish_reason":""}]}"#) + DONE)]
#[case::no_done(event(A) + &event(STOP))]
#[case::done_without_a_line_break(event(A) + "data: [DONE]")]
#[case::junk_after_done(event(A) + DONE + "data: {\n\n")]
fn legal_streams_succeed(#[case] body: String) {
    let (record, texts) = of_body(body);
    assert_eq!((record.failure, record.itl_us.len(), &*texts.answer), (None, 0, "a"));
}

#[rstest]
#[case::error_object(event(r#"{"error":{"message":"x y"}}"#) + DONE, Server, "x y")]
#[case::error_string(event(r#"{"error":"x"}"#) + DONE, Server, "x")]
#[case::error_event(format!("event: error\ndata: engine died\n\n{DONE}"), Server, "engine died")]
#[case::error_event_without_data(format!("event: error\n\n{DONE}"), Server, "without a message")]
#[case::error_field("error: {\"code\":500,\"message\":\"x\"}\n\n".to_owned() + DONE, Server, "x")]
#[case::error_as_the_object(event(r#"{"object":"error","message":"x"}"#) + DONE, Server, "x")]
#[case::error_in_the_choice(event(r#"{"choices":[{"error":{"message":"x"}}]}"#) + DONE, Server, "x")]
#[case::error_after_the_finish(event(STOP) + &event(r#"{"error":"late"}"#), Server, "late")]
#[case::error_outside_any_event("{\n \"error\": {\"message\": \"x\"}\n}\n".to_owned() + DONE, Server, "x")]
#[case::error_unterminated(r#"data: {"error":"x"}"#.into(), Server, "x")]
#[case::terminal_escapes(event(r#"{"error":"a\u001b[2J\nb"}"#), Server, "a [2J b")]
#[case::abort(event(r#"{"choices":[{"delta":{},"finish_reason":"abort"}]}"#) + DONE, Server, "`abort`")]
#[case::just_ends(String::new(), Cut, "neither a finish reason nor [DONE]")]
#[case::usage_is_no_finish(event(&usage(1)), Cut, "neither")]
#[case::ends_inside_an_event(event(STOP) + "data: {\"usa", Cut, "inside an event")]
#[case::bad_json(event("{\"choices\":[{") + DONE, Malformed, "cannot read an event")]
#[case::not_an_object(event("[]") + DONE, Malformed, "not a JSON object")]
#[case::wrong_type(event(r#"{"choices":[{"text":5}]}"#) + DONE, Malformed, "expected text")]
fn a_reply_that_goes_wrong_after_a_token_fails(
    #[case] rest: String,
    #[case] kind: FailureClass,
    #[case] message: &str,
) {
    let failure = of_body(event(A) + &rest).0.failure.unwrap();
    assert_eq!(failure.class, kind);
    assert_contains(&failure.message, message);
}

#[rstest]
#[case::no_body(String::new(), Empty)]
#[case::only_comments(": ping\n\n".into(), Empty)]
#[case::only_done(DONE.into(), Empty)]
#[case::no_token(event(ROLE) + &event(STOP) + &event(&usage(0)) + DONE, Empty)]
#[case::only_empty_text(event(&delta(r#""content":"""#)).repeat(2) + DONE, Empty)]
#[case::tokens_that_never_came(event(STOP) + &event(&usage(100)) + DONE, Empty)]
#[case::json_error(r#"{"error":{"message":"x"}}"#.into(), Server)]
#[case::not_streamed(r#"{"choices":[{"message":{"content":"a"}}]}"#.into(), Malformed)]
#[case::login_page("<html>Sign in</html>".into(), Malformed)]
fn a_200_without_tokens_fails(#[case] body: String, #[case] kind: FailureClass) {
    assert_eq!(class(&of_body(body).0), Some(kind));
}

#[test]
fn bad_text_fails_but_half_a_surrogate_pair_does_not() {
    let first = event(A);
    let broken = [first.as_bytes(), b"data: {\"choices\":[{\"delta\":{\"content\":\"\xE4\"}}]}\n\n", DONE.as_bytes()];
    assert_eq!(class(&of_body(broken.concat()).0), Some(Malformed));
    assert_eq!(of_body(event(&delta(r#""content":"\ud83e""#)) + DONE).0.failure, None);
}

#[rstest]
#[case::nothing(String::new(), Some(Cut), "before a response")]
#[case::not_http("SSH-2.0\r\n".into(), Some(Malformed), "not HTTP")]
#[case::cut_after_the_finish(CHUNKED.to_owned() + &chunk(&(event(A) + &event(STOP))), Some(Cut), "mid-stream")]
#[case::short(format!("HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n{TOKEN}"), Some(Cut), "mid-stream")]
#[case::bad_chunk_size(format!("{CHUNKED}zz\r\n"), Some(Malformed), "no valid size")]
#[case::huge_chunk_size(format!("{CHUNKED}fffffffffffffffff\r\n"), Some(Malformed), "no valid size")]
#[case::long_chunk(format!("{CHUNKED}1\r\n::\r\n"), Some(Malformed), "longer than its size")]
#[case::compressed("HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\n".into(), Some(Malformed), "gzip")]
#[case::busy("HTTP/1.1 429 Busy\r\n\r\n{\"error\":{\"message\":\"slow down\"}}".into(), Some(Http), "HTTP 429: slow down")]
#[case::error_with_tokens(format!("HTTP/1.1 500 X\r\n\r\n{TOKEN}{DONE}"), Some(Http), "HTTP 500")]
#[case::redirect("HTTP/1.1 307 X\r\ncontent-length: 0\r\n\r\n".into(), Some(Http), "HTTP 307")]
#[case::cut_after_done(CHUNKED.to_owned() + &chunk(&(event(A) + DONE)), None, "")]
#[case::early_hints(format!("HTTP/1.1 103 X\r\n\r\n{CHUNKED}") + &chunk(&(event(A) + DONE)), None, "")]
fn http_decides_too(#[case] wire: String, #[case] kind: Option<FailureClass>, #[case] message: &str) {
    let (record, _) = at_every_split(wire.as_bytes());
    assert_eq!(class(&record), kind);
    assert_contains(&record.failure.map(|failure| failure.message).unwrap_or_default(), message);
}

#[rstest]
#[case::one_line("HTTP/1.1 200 OK\r\n\r\ndata: ", "x".repeat(4096), "event is over the limit of 8 MiB")]
#[case::many_lines("HTTP/1.1 200 OK\r\n\r\n", format!("data: {}\n", "x".repeat(4096)), "event is over the limit")]
#[case::reply("HTTP/1.1 200 OK\r\n\r\n", event(&A.replace("\"a\"", &format!("{:?}", "a".repeat(4096)))), "64 MiB")]
#[case::header("HTTP/1.1 200 OK\r\nx: ", "x".repeat(4096), "headers are over the limit")]
#[case::error("HTTP/1.1 500 X\r\n\r\n", "x".repeat(4096), "HTTP 500: xxx")]
fn endless_input_hits_a_limit(#[case] start: &str, #[case] again: String, #[case] message: &str) {
    let pieces = std::iter::once(start).chain(std::iter::repeat_n(&*again, 20_000));
    assert_contains(&parse(pieces.map(|piece| (0, piece.as_bytes()))).0.failure.unwrap().message, message);
}

#[rstest]
#[case::alone(vec![usage(9)])]
#[case::beside_a_token(vec![r#"{"choices":[{"text":"a"}],"usage":{"prompt_tokens":130,"completion_tokens":9}}"#.into()])]
#[case::in_the_choice(vec![r#"{"choices":[{"usage":{"prompt_tokens":130,"completion_tokens":9}}]}"#.into()])]
#[case::running(vec![usage(3), usage(9)])]
#[case::zeros_after(vec![usage(9), usage(0)])]
fn the_last_usage_counts(#[case] events: Vec<String>) {
    let (record, _) = of_body(event(A) + &events.iter().map(|json| event(json)).collect::<String>() + DONE);
    assert_eq!((record.input_tokens, record.output_tokens, record.tokens_estimated), (130, 9, false));
}

#[test]
fn gaps_are_between_chunks_and_the_count_is_the_servers() {
    let four = delta(r#""content":" b c d e""#);
    let record = timed(&[(0, A), (40, &four), (80, &four), (90, STOP), (95, &usage(9))]);
    assert_eq!((record.itl_us, record.output_tokens, ms(record.last_token_ns)), (vec![40_000; 2], 9, Some(80)));
}

#[test]
fn a_running_count_gives_the_first_chunks_tokens() {
    let counted = |tokens: u32| format!(r#"{{"choices":[{{"text":"a"}}],"usage":{{"completion_tokens":{tokens}}}}}"#);
    assert_eq!(timed(&[(0, &counted(20)), (200, &counted(40))]).first_chunk_tokens, Some(20));
    assert_eq!(timed(&[(0, A), (200, &counted(40))]).first_chunk_tokens, None);
}

#[rstest]
#[case::not_streamed(vec![A.into(); 2], Some(3))]
#[case::streamed(vec![delta(r#""reasoning":"r s t""#), A.into()], None)]
#[case::in_the_answer_in_large_chunks(vec![delta(r#""content":"r s t</think>""#), A.into()], None)]
#[case::in_the_answer_unmarked(vec![A.into(); 5], None)]
fn reasoning_is_hidden_only_where_the_stream_cannot_hold_it(#[case] events: Vec<String>, #[case] hidden: Option<u32>) {
    let usage = r#"{"usage":{"completion_tokens":5,"completion_tokens_details":{"reasoning_tokens":3}}}"#;
    let events: Vec<_> = (0..).zip(events.iter().map(String::as_str).chain([usage])).collect();
    assert_eq!(timed(&events).hidden_tokens, hidden);
}

#[test]
fn empty_text_is_a_token_only_inside_the_reply() {
    let (empty, last) = (r#"{"choices":[{"text":""}]}"#, r#"{"choices":[{"text":"","finish_reason":"length"}]}"#);
    assert_eq!(timed(&[(10, A), (20, empty), (30, A), (40, last), (50, empty)]).itl_us, [10_000; 2]);
    let silent = timed(&[(40, last), (50, &usage(1))]);
    assert_eq!((silent.failure, ms(silent.first_token_ns)), (None, Some(40)));
}

#[rstest]
#[case("llamacpp-chat-length", 8, Some((35, 8, Some(24))), "length")]
#[case("llamacpp-chat-no-usage", 4, None, "length")]
#[case("llamacpp-chat-stop", 7, Some((37, 8, Some(0))), "stop")]
#[case("llamacpp-completions-length", 8, Some((5, 8, Some(0))), "length")]
#[case("llamacpp-completions-multibyte", 4, Some((24, 12, Some(0))), "length")]
#[case("transformers-chat-stop", 7, Some((37, 8, None)), "stop")]
#[case("transformers-completions-length", 8, Some((5, 8, None)), "length")]
fn real_servers(
    #[case] name: &str,
    #[case] token_events: usize,
    #[case] counts: Option<(u32, u32, Option<u32>)>,
    #[case] reason: &str,
) {
    let (head, body) = capture(name);
    let (record, _) = at_every_split((head + &chunk(&body) + &chunk("")).as_bytes());
    let found = (!record.tokens_estimated).then_some((record.input_tokens, record.output_tokens, record.cached_tokens));
    assert_eq!((record.failure, record.itl_us.len() + 1, found), (None, token_events, counts));
    assert_eq!(record.finish_reason.as_deref(), Some(reason));
}

#[test]
fn a_real_refusal_keeps_its_message() {
    let (head, body) = capture("llamacpp-error-context");
    let (record, _) = at_every_split((head + &body).as_bytes());
    assert_contains(&record.failure.unwrap().message, "HTTP 400: request (1201 tokens) exceeds");
}

pub fn capture(name: &str) -> (String, String) {
    let read = |kind| std::fs::read_to_string(format!("tests/crates/load/captures/{name}.{kind}")).unwrap();
    (read("headers"), read("sse"))
}
