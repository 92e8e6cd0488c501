//! The streams of `/v1/responses` and `/v1/messages`, in the shapes that vLLM 0.35 and Dynamo were seen to send.

use brixbench_api::Api::{self, Messages, Responses};
use brixbench_load::response::Texts;
use brixbench_model::FailureClass::{self, Cut, Empty, Malformed, Server};
use brixbench_model::Record;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rstest::rstest;
use serde_json::{Value, json};

use crate::load::fuzz::{FRAGMENTS, config, split};
use crate::load::mock::{CHUNKED, DONE, chunk};
use crate::load::support::{assert_contains, class, parse_as};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Text,
    Thought,
    Arguments,
}

fn event(data: &Value) -> String {
    format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap())
}

fn opening(api: Api) -> String {
    let events = match api {
        Responses => [
            json!({"type": "response.created", "response": {"status": "in_progress", "usage": null, "error": null}}),
            json!({"type": "response.content_part.added", "part": {"type": "output_text", "text": ""}}),
        ],
        _ => [
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 4, "output_tokens": 1}}}),
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        ],
    };
    events.iter().map(event).collect()
}

fn token(api: Api, kind: Kind, text: &str) -> String {
    let block = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    event(&match (api, kind) {
        (Responses, Kind::Text) => json!({"type": "response.output_text.delta", "delta": text}),
        (Responses, Kind::Thought) => json!({"type": "response.reasoning_text.delta", "delta": text}),
        (Responses, Kind::Arguments) => {
            json!({"type": "response.function_call_arguments.delta", "output_index": 0, "delta": text})
        }
        (_, Kind::Text) => block(json!({"type": "text_delta", "text": text})),
        (_, Kind::Thought) => block(json!({"type": "thinking_delta", "thinking": text})),
        (_, Kind::Arguments) => block(json!({"type": "input_json_delta", "partial_json": text})),
    })
}

/// With a prompt of 33 tokens, of which 32 were cached. The first event repeats the text.
fn ending(api: Api, tokens: usize) -> String {
    let events = match api {
        Responses => vec![
            json!({"type": "response.output_text.done", "text": "all of it"}),
            json!({"type": "response.completed", "response": {"status": "completed", "usage": {
                "input_tokens": 33, "output_tokens": tokens, "input_tokens_details": {"cached_tokens": 32}}}}),
        ],
        _ => vec![
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {
                "input_tokens": 1, "cache_read_input_tokens": 32, "output_tokens": tokens}}),
            json!({"type": "message_stop"}),
        ],
    };
    events.iter().map(event).collect()
}

fn wire(body: &str) -> String {
    CHUNKED.to_owned() + &body.split_inclusive("\n\n").chain([""]).map(chunk).collect::<String>()
}

fn at_every_split(api: Api, body: &str) -> (Record, Texts) {
    let wire = wire(body).into_bytes();
    let whole = parse_as(api, [(0, &wire[..])]);
    for at in 0..wire.len() {
        assert_eq!(parse_as(api, [(0, &wire[..at]), (0, &wire[at..])]), whole, "split at {at}");
    }
    whole
}

#[rstest]
fn only_deltas_are_tokens_and_reasoning_is_no_answer(#[values(Responses, Messages)] api: Api) {
    let ping = event(&json!({"type": "ping"}));
    let (thought, text) = (token(api, Kind::Thought, "r"), token(api, Kind::Text, "a"));
    let events = [(1, opening(api)), (5, ping), (50, thought), (70, text.clone()), (100, text), (900, ending(api, 3))];
    let chunks = events.map(|(ms, text)| (ms, chunk(&text)));
    let pieces = [(0, CHUNKED.as_bytes())].into_iter().chain(chunks.iter().map(|(ms, text)| (*ms, text.as_bytes())));
    let (record, _) = parse_as(api, pieces);
    let times = [record.first_chunk_ns, record.first_token_ns, record.first_answer_ns, record.last_token_ns];
    assert_eq!(times.map(|time| time.unwrap() / 1_000_000), [1, 50, 70, 100]);
    assert_eq!((record.failure, record.itl_us), (None, vec![20_000, 30_000]));
}

#[rstest]
#[case(Responses, event(&json!({"type": "error", "message": "x y"})), Server, "x y")]
#[case(Responses, event(&json!({"type": "response.failed", "response": {"error": {"message": "x y"}}})), Server, "x y")]
#[case(Responses, event(&json!({"type": "response.completed", "response": {"status": "failed"}})), Server, "failed")]
#[case(Responses, event(&json!({"type": "response.completed", "response": {"status": "cancelled"}})), Server, "cancelled")]
#[case(Responses, String::new(), Cut, "without response.completed")]
#[case(Responses, DONE.into(), Cut, "without response.completed")]
#[case(Responses, "event: response.output_text.delta\ndata: {\"type\n\n".into(), Malformed, "cannot read an event")]
#[case(Messages, event(&json!({"type": "error", "error": {"type": "overloaded_error", "message": "x y"}})), Server, "x y")]
#[case(Messages, event(&json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}})), Cut, "message_stop")]
#[case(Messages, DONE.into(), Cut, "without message_stop")]
#[case(Messages, "event: content_block_delta\ndata: {\"type\n\n".into(), Malformed, "cannot read an event")]
fn a_reply_that_goes_wrong_fails(
    #[case] api: Api,
    #[case] rest: String,
    #[case] kind: FailureClass,
    #[case] message: &str,
) {
    let failure = at_every_split(api, &(opening(api) + &token(api, Kind::Text, "a") + &rest)).0.failure.unwrap();
    assert_eq!(failure.class, kind);
    assert_contains(&failure.message, message);
}

#[rstest]
fn a_reply_without_a_token_fails(#[values(Responses, Messages)] api: Api) {
    assert_eq!(class(&at_every_split(api, &(opening(api) + &ending(api, 0).replace("all of it", ""))).0), Some(Empty));
}

#[test]
fn an_incomplete_response_is_a_success_with_its_reason() {
    let end =
        json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}});
    let (record, _) = at_every_split(Responses, &(token(Responses, Kind::Text, "a") + &event(&end)));
    assert_eq!((record.failure, record.finish_reason.as_deref()), (None, Some("max_output_tokens")));
    assert!(record.tokens_estimated);
}

#[rstest]
#[case::only_at_the_start(json!({"output_tokens": 9}), (4, None))]
#[case::with_the_cache(json!({"output_tokens": 9, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 100}), (124, Some(20)))]
#[case::corrected(json!({"output_tokens": 9, "input_tokens": 33}), (33, None))]
fn the_usage_of_a_message_is_merged(#[case] usage: Value, #[case] prompt: (u32, Option<u32>)) {
    let end = [
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let body = opening(Messages) + &token(Messages, Kind::Text, "a") + &end.iter().map(event).collect::<String>();
    let (record, _) = at_every_split(Messages, &(body + DONE));
    assert_eq!((record.failure, record.output_tokens, (record.input_tokens, record.cached_tokens)), (None, 9, prompt));
}

fn replies() -> impl Strategy<Value = (Api, Vec<(Kind, String)>)> {
    let kinds = select(&[Kind::Text, Kind::Text, Kind::Thought, Kind::Arguments][..]);
    (select(&[Responses, Messages][..]), vec((kinds, "(a|中| |\n|\\\\|\"|🦀|message_stop){1,3}"), 1..9))
}

fn body(api: Api, tokens: &[(Kind, String)]) -> String {
    let events: String = tokens.iter().map(|(kind, text)| token(api, *kind, text)).collect();
    opening(api) + &events + &ending(api, tokens.len())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_reply_is_read_whole_wherever_it_is_split((api, tokens) in replies(), sizes in vec(1..200_usize, 1..20)) {
        let (record, texts) = parse_as(api, split(wire(&body(api, &tokens)).as_bytes(), sizes));
        let text_of = |is_answer| tokens.iter().filter(|it| (it.0 == Kind::Text) == is_answer).map(|it| &*it.1).collect();
        prop_assert_eq!((texts.answer, texts.other), (text_of(true), text_of(false)));
        prop_assert_eq!((record.failure, record.itl_us.len() + 1), (None, tokens.len()));
        let counts = (record.input_tokens, record.cached_tokens, record.output_tokens as usize);
        prop_assert_eq!(counts, (33, Some(32), tokens.len()));
    }

    #[test]
    fn a_reply_cut_before_its_end_never_succeeds((api, tokens) in replies(), cut: Index) {
        let body = body(api, &tokens);
        let kept = &body.as_bytes()[..cut.index(body.trim_end().len())];
        prop_assert!(parse_as(api, [(0, &b"HTTP/1.1 200 OK\r\n\r\n"[..]), (0, kept)]).0.failure.is_some());
    }

    #[test]
    fn damage_gives_one_sound_result_wherever_it_is_split(
        (api, tokens) in replies(),
        edits in vec((any::<Index>(), 0..6_usize, select(FRAGMENTS)), 1..4),
        sizes in vec(1..200_usize, 1..20),
    ) {
        let mut wire = format!("HTTP/1.1 200 OK\r\n\r\n{}", body(api, &tokens)).into_bytes();
        for (at, length, filling) in edits {
            let at = at.index(wire.len());
            wire.splice(at..wire.len().min(at + length), filling.bytes());
        }
        let whole = parse_as(api, [(0, &wire[..])]);
        prop_assert_eq!(&parse_as(api, split(&wire, sizes)), &whole);
        prop_assert!(whole.0.failure.is_some() || whole.0.first_token_ns.is_some());
    }
}
