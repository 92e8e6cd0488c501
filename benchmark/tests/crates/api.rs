use brixbench_api::Api;
use rstest::rstest;
use serde_json::json;

#[rstest]
#[case(Api::Completions, json!({"model": "m", "stream": true, "prompt": "Hello", "max_tokens": 2}))]
#[case(Api::Chat, json!({
    "model": "m", "stream": true, "max_completion_tokens": 2,
    "messages": [{"role": "user", "content": "Hello"}],
}))]
fn the_probe_asks_as_the_load_does(#[case] api: Api, #[case] body: serde_json::Value) {
    assert_eq!(api.probe_body("m", api.fewest_tokens()), body);
    assert_eq!(Api::of_endpoint(&format!("/proxy{}/?key=1", api.path())), Some(api));
}

#[rstest]
#[case::streamed("data: {\"choices\":[{\"text\":\"a\"}]}\n\ndata: [DONE]\n\n", true)]
#[case::over_two_lines(": ping\r\rdata: {\"choices\":\rdata: []}\r\r", true)]
#[case::without_its_blank_line("data: {\"choices\":[]}", true)]
#[case::not_streamed("{\n  \"choices\": [{\"message\": {}}]\n}\n", true)]
#[case::broken_json_is_left_to_the_load("data: {\"choices\":[{\n\n", true)]
#[case::an_error("data: {\"error\":{\"message\":\"no \\\"choices\\\" yet\"}}\n\ndata: [DONE]\n\n", false)]
#[case::a_page_that_names_the_word("<p>Your \"choices\"</p>", false)]
#[case::empty("", false)]
fn the_probe_knows_a_reply_by_its_events(#[case] body: &str, #[case] expected: bool) {
    assert_eq!(Api::Chat.is_reply(body.as_bytes()), expected);
}
