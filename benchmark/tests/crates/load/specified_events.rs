//! Every event that can carry output, end a reply or report an error, by the four APIs' specifications.

use brixbench_api::Api::{self, Chat, Completions, Messages, Responses};
use brixbench_load::response::Texts;
use brixbench_model::FailureClass::{self, Cut, Server};
use brixbench_model::Record;
use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{CHUNKED, chunk};
use crate::load::support::{class, parse_as};

/// The events come 100 ms apart, the first at 100 ms.
fn read(api: Api, events: impl IntoIterator<Item = Value>) -> (Record, Texts) {
    let chunks: Vec<_> = events.into_iter().map(|event| chunk(&format!("data: {event}\n\n"))).collect();
    let (head, end) = (CHUNKED.to_owned(), chunk(""));
    let pieces = [&head].into_iter().chain(&chunks).chain([&end]);
    parse_as(api, (0..).step_by(100).zip(pieces.map(String::as_bytes)))
}

fn ending(api: Api, tokens: u32) -> Vec<Value> {
    match api {
        Completions | Chat => {
            vec![json!({"choices": [{"finish_reason": "stop"}], "usage": {"completion_tokens": tokens}})]
        }
        Responses => vec![json!({"type": "response.completed", "response": {"usage": {"output_tokens": tokens}}})],
        Messages => vec![
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": tokens}}),
            json!({"type": "message_stop"}),
        ],
        Api::Embeddings | Api::Rerank => unreachable!("{api:?} has no stream"),
    }
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn response(kind: &str, key: &str, value: Value) -> Value {
    json!({"type": format!("response.{kind}"), "output_index": 0, key: value})
}

fn block(kind: &str, key: &str, block: Value) -> Value {
    json!({"type": format!("content_block_{kind}"), "index": 0, key: block})
}

fn message_item() -> Value {
    json!({"type": "message", "content": [{"type": "output_text", "text": "said"}]})
}

#[rstest]
#[case(Completions, json!({"choices": [{"text": "said"}]}), true)]
#[case(Chat, delta(json!({"content": "said"})), true)]
#[case(Chat, delta(json!({"refusal": "said"})), true)]
#[case(Chat, delta(json!({"reasoning": "said"})), false)]
#[case(Chat, delta(json!({"reasoning_content": "said"})), false)]
#[case(Chat, delta(json!({"tool_calls": [{"function": {"arguments": "said"}}]})), false)]
#[case(Chat, delta(json!({"function_call": {"arguments": "said"}})), false)]
#[case(Chat, json!({"choices": [{"message": {"role": "assistant", "content": "said"}}]}), true)]
#[case(Chat, json!({"choices": [{"message": {"tool_calls": [{"function": {"arguments": "said"}}]}}]}), false)]
#[case(Responses, response("output_text.delta", "delta", json!("said")), true)]
#[case(Responses, response("output_text.done", "text", json!("said")), true)]
#[case(Responses, response("refusal.delta", "delta", json!("said")), true)]
#[case(Responses, response("refusal.done", "refusal", json!("said")), true)]
#[case(Responses, response("audio.transcript.delta", "delta", json!("said")), true)]
#[case(Responses, response("content_part.done", "part", json!({"text": "said"})), true)]
#[case(Responses, response("output_item.done", "item", message_item()), true)]
#[case(Responses, response("output_item.done", "item", json!({"type": "reasoning", "summary": [{"text": "said"}]})), false)]
#[case(Responses, response("output_item.done", "item", json!({"type": "function_call", "arguments": "said"})), false)]
#[case(Responses, response("completed", "response", json!({"output": [message_item()], "instructions": "asked"})), true)]
#[case(Responses, response("reasoning_text.delta", "delta", json!("said")), false)]
#[case(Responses, response("reasoning_text.done", "text", json!("said")), false)]
#[case(Responses, response("reasoning_summary_text.delta", "delta", json!("said")), false)]
#[case(Responses, response("reasoning_summary_text.done", "text", json!("said")), false)]
#[case(Responses, response("reasoning_summary_part.done", "part", json!({"text": "said"})), false)]
#[case(Responses, response("function_call_arguments.delta", "delta", json!("said")), false)]
#[case(Responses, response("function_call_arguments.done", "arguments", json!("said")), false)]
#[case(Responses, response("custom_tool_call_input.delta", "delta", json!("said")), false)]
#[case(Responses, response("custom_tool_call_input.done", "input", json!("said")), false)]
#[case(Responses, response("mcp_call_arguments.delta", "delta", json!("said")), false)]
#[case(Responses, response("mcp_call_arguments.done", "arguments", json!("said")), false)]
#[case(Responses, response("code_interpreter_call_code.delta", "delta", json!("said")), false)]
#[case(Responses, response("code_interpreter_call_code.done", "code", json!("said")), false)]
#[case(Responses, response("shell_call_command.delta", "delta", json!("said")), false)]
#[case(Responses, response("shell_call_command.done", "command", json!("said")), false)]
#[case(Messages, json!({"type": "message_start", "message": {"content": [{"type": "text", "text": "said"}]}}), true)]
#[case(Messages, block("start", "content_block", json!({"type": "text", "text": "said"})), true)]
#[case(Messages, block("start", "content_block", json!({"type": "thinking", "thinking": "said"})), false)]
#[case(Messages, block("start", "content_block", json!({"type": "tool_use", "name": "f", "input": {"a": "said"}})), false)]
#[case(Messages, block("delta", "delta", json!({"type": "text_delta", "text": "said"})), true)]
#[case(Messages, block("delta", "delta", json!({"type": "thinking_delta", "thinking": "said"})), false)]
#[case(Messages, block("delta", "delta", json!({"type": "input_json_delta", "partial_json": "said"})), false)]
fn output_is_timed_and_kept(#[case] api: Api, #[case] event: Value, #[case] is_answer: bool) {
    let (record, texts) = read(api, [event].into_iter().chain(ending(api, 9)));
    assert_eq!((class(&record), record.first_token_ns, record.itl_us.len()), (None, Some(100_000_000), 0));
    assert_eq!((&*texts.answer, texts.other.contains("said")), if is_answer { ("said", false) } else { ("", true) });
}

#[test]
fn what_is_stated_again_counts_once_and_a_later_whole_item_counts_too() {
    let call = json!({"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"});
    let events = [
        response("output_text.delta", "delta", json!("said")),
        response("output_text.done", "text", json!("said")),
        response("output_item.done", "item", message_item()),
        json!({"type": "response.output_item.done", "output_index": 1, "item": call}),
        json!({"type": "response.completed", "response": {"output": [message_item(), call]}}),
    ];
    let (record, texts) = read(Responses, events);
    assert_eq!((record.itl_us, &*texts.answer, &*texts.other, texts.calls.len()), (vec![300_000], "said", "f{}", 1));
}

#[rstest]
#[case(Chat, json!([{"choices": [{"finish_reason": "length"}]}]), None)]
#[case(Chat, json!([{"choices": [{"finish_reason": "content_filter"}]}]), None)]
#[case(Chat, json!([{"choices": [{"finish_reason": "abort"}]}]), Some(Server))]
#[case(Chat, json!([{"error": {"message": "no"}}]), Some(Server))]
#[case(Chat, json!([]), Some(Cut))]
#[case(Responses, json!([{"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}}]), None)]
#[case(Responses, json!([{"type": "response.completed", "response": {"status": "cancelled"}}]), Some(Server))]
#[case(Responses, json!([{"type": "response.failed", "response": {"error": {"message": "no"}}}]), Some(Server))]
#[case(Responses, json!([{"type": "error", "message": "no"}]), Some(Server))]
#[case(Responses, json!([{"type": "response.output_text.done"}]), Some(Cut))]
#[case(Messages, json!([{"type": "message_delta", "delta": {"stop_reason": "pause_turn"}}, {"type": "message_stop"}]), None)]
#[case(Messages, json!([{"type": "message_delta", "delta": {"stop_reason": null}}, {"type": "message_stop"}]), Some(Cut))]
#[case(Messages, json!([{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}]), Some(Cut))]
#[case(Messages, json!([{"type": "error", "error": {"type": "overloaded_error"}}]), Some(Server))]
fn a_reply_ends(#[case] api: Api, #[case] ending: Value, #[case] failure: Option<FailureClass>) {
    let token = match api {
        Responses => response("output_text.delta", "delta", json!("a")),
        Messages => block("delta", "delta", json!({"text": "a"})),
        _ => delta(json!({"content": "a"})),
    };
    assert_eq!(class(&read(api, [token].into_iter().chain(ending.as_array().unwrap().clone())).0), failure);
}

#[rstest]
#[case::their_usage_says_so(json!({"completion_tokens": 0}), 4, 300)]
#[case::the_count_has_no_room_for_them(Value::Null, 2, 300)]
#[case::they_are_parts_of_a_character(Value::Null, 4, 100)]
fn empty_texts_before_the_first_token(#[case] usage: Value, #[case] tokens: u32, #[case] first_ms: i64) {
    let (empty, text) = (json!({"choices": [{"text": ""}], "usage": usage}), json!({"choices": [{"text": "a"}]}));
    let (record, _) =
        read(Completions, [empty.clone(), empty, text.clone(), text].into_iter().chain(ending(Completions, tokens)));
    assert_eq!(
        (record.first_token_ns, record.itl_us.len() as i64),
        (Some(first_ms * 1_000_000), (400 - first_ms) / 100)
    );
}

#[rstest]
#[case::within(50, 55, 40, 50)]
#[case::beside(10, 55, 40, 50)]
#[case::beside_a_longer_answer(40, 55, 10, 50)]
fn reasoning_counts_once(#[case] completion: u32, #[case] total: u32, #[case] reasoning: u32, #[case] tokens: u32) {
    let details = json!({"reasoning_tokens": reasoning});
    let usage = json!({"prompt_tokens": 5, "completion_tokens": completion, "total_tokens": total, "completion_tokens_details": details});
    let (record, _) =
        read(Chat, [delta(json!({"content": "a"})), json!({"choices": [{"finish_reason": "stop"}], "usage": usage})]);
    assert_eq!((record.output_tokens, record.hidden_tokens), (tokens, Some(reasoning)));
}

#[test]
fn thinking_that_is_not_streamed_is_hidden() {
    let mut events = [vec![block("delta", "delta", json!({"text": "a"}))], ending(Messages, 41)].concat();
    events[1]["usage"]["output_tokens_details"] = json!({"thinking_tokens": 40});
    assert_eq!(read(Messages, events).0.hidden_tokens, Some(40));
}
