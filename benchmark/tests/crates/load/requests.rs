//! What the flags put on the wire, and which flags are refused.

use brixbench_model::{Class, LoadOptions, OPTIONS, Property, VLLM_ONLY_FLAGS};
use clap::CommandFactory;
use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{self, Mock};
use crate::load::support::{assert_contains, job, options, run, sent};

#[rstest]
#[case::completions("", "/v1/completions", json!({"max_tokens": 2, "repetition_penalty": 1.0, "ignore_eos": true}))]
#[case::chat(
    "--backend openai-chat --temperature 0 --top_k 5",
    "/v1/chat/completions",
    json!({"max_completion_tokens": 2, "ignore_eos": true, "temperature": 0.0, "top_k": 5}),
)]
#[case::template_arguments(
    r#"--backend openai-chat --tokenizer-mode hf --chat-template-kwargs {"enable_thinking":true}"#,
    "/v1/chat/completions",
    json!({"max_completion_tokens": 2, "ignore_eos": true, "chat_template_kwargs": {"enable_thinking": true}}),
)]
#[case::extra_body_wins_and_null_removes(
    r#"--endpoint /x?v=1 --top-p 0.5 --extra-body {"top_p":1,"max_tokens":7,"ignore_eos":null,"repetition_penalty":null}"#,
    "/x?v=1",
    json!({"max_tokens": 7, "top_p": 1}),
)]
fn bodies(#[case] flags: &str, #[case] path: &str, #[case] mut expected: Value) {
    let mut request = sent(&format!("--served-model-name served {flags}"), |_| {}).0.remove(0);
    assert!(request.head.starts_with(&format!("POST {path} HTTP/1.1\r\n")), "{}", request.head);
    request.body.as_object_mut().unwrap().retain(|key, _| key != "prompt" && key != "messages");
    expected["model"] = json!("served");
    expected["stream"] = json!(true);
    expected["stream_options"] = json!({"include_usage": true});
    assert_eq!(request.body, expected);
}

#[test]
fn headers_go_out_and_secrets_reach_no_record() {
    let mock = Mock::start(|request, out| mock::respond(out, 401, &request.head));
    let mut job = job(&mock, "--routing-strategy pd --request-id-prefix p- --header X-Api-Key=hunter22 Host=a=b");
    job.options.endpoint += "?key=hunter33";
    job.api_key = Some("sk-secret\n".into());
    let run = run(&job);
    let request = &mock.requests()[0];
    let found =
        ["routing-strategy", "x-request-id", "x-api-key", "host", "authorization"].map(|name| request.header(name));
    assert_eq!(found, ["pd", "p-0", "hunter22", "a=b", "Bearer sk-secret"].map(Some));
    let stored = format!("{:?} {:?} {}", run.header, run.measured, run.notes);
    assert_contains(&stored, "authorization: REDACTED");
    assert!(!stored.contains("hunter") && !stored.contains("sk-secret"), "{stored}");
}

#[test]
fn a_login_in_the_address_is_sent_and_not_stored() {
    let mock = Mock::start(mock::reply);
    let run = run(&job(&mock, &format!("--base-url http://u:p%40ss@localhost:{}/under/", mock.port)));
    assert_eq!(mock.requests()[0].header("authorization"), Some("Basic dTpwQHNz"));
    assert_contains(&mock.requests()[0].head, "POST /under/v1/completions ");
    assert_eq!(run.header.options.base_url, Some(format!("http://REDACTED@localhost:{}/under/", mock.port)));
}

#[test]
fn the_model_is_the_first_listed_and_adapters_take_turns() {
    let mock = Mock::start(|request, out| match request.number {
        0 => mock::respond(out, 200, r#"{"data":[{"id":"first"},{"id":"second"}]}"#),
        _ => mock::reply(request, out),
    });
    let mut job = job(&mock, "--num-prompts 3 --max-concurrency 1 --lora-modules x y --lora-assignment round-robin");
    job.options.model = None;
    assert_eq!(run(&job).header.options.model.as_deref(), Some("first"));
    let models: Value = mock.requests()[1..].iter().map(|request| request.body["model"].clone()).collect();
    assert_eq!(models, json!(["x", "y", "x"]));
}

#[test]
fn each_turn_sends_the_history_after_its_think_time() {
    let flags = "--backend openai-chat --multi-turn --multi-turn-delay-ms 20 --per-turn-input-len 3 --num-prompts 2";
    let (requests, run) = sent(flags, |_| {});
    let messages = |request: usize| requests[request].body["messages"].as_array().unwrap();
    assert_eq!((0..6).map(|request| messages(request).len()).collect::<Vec<_>>(), [1, 3, 5, 1, 3, 5]);
    assert_eq!(messages(2)[..3], messages(1)[..]);
    assert_eq!(messages(1)[1], json!({"role": "assistant", "content": " a a"}));
    assert_eq!(run.header.planned, Some(6));
    let turns = &run.measured[..3];
    assert_eq!(turns.iter().map(|turn| turn.requested_input_tokens).collect::<Vec<_>>(), [8, 13, 18]);
    assert_eq!(turns[1].scheduled_ns - turns[0].end_ns, 20_000_000);
    assert!(turns[1].sent_ns >= turns[1].scheduled_ns);
}

#[rstest]
#[case("--base-url localhost:8000", "--base-url")]
#[case("--endpoint /v1/chat/completions", "needs --backend openai-chat")]
#[case("--base-url http://h/v1/chat/completions", "ends in another route")]
#[case("--request-rate 0.001 --num-prompts 1000", "into over 500000 slices")]
#[case("--header novalue", "entry 1 is not KEY=VALUE")]
#[case("--header Content-Length=1", "set by the client")]
#[case(
    "--routing-strategy a --header Routing-Strategy=b",
    "--routing-strategy: `header` gives `routing-strategy` another"
)]
#[case("--connection-per-request --header connection=keep-alive", "--connection-per-request: `header` gives")]
#[case("--request-id-prefix p --header X-Request-Id=1", "--request-id-prefix: `header` sets the whole")]
#[case("--routing-strategy a --session-header routing-strategy", "names a header that is already sent")]
#[case("--time-scale 2", "--time-scale: needs --dataset-name timed_trace, requests or agent_trace")]
#[case("--dataset-name sharegpt", "--dataset-path")]
#[case("--dataset-path x.json", "needs --dataset-name")]
#[case("--duration 5", "needs --request-rate or --max-concurrency")]
#[case("--ramp-up-strategy linear", "--ramp-up-start-rps")]
#[case("--multi-turn-delay-ms 5", "needs --multi-turn")]
#[case("--random-output-len 0", "must be between 1 and")]
#[case("--percentile-metrics tttf", "did you mean `ttft`")]
#[case(r#"--extra-body {"stream":false}"#, "`stream` must stay true")]
fn contradictions_name_their_flag(#[case] flags: &str, #[case] message: &str) {
    assert_contains(&options(flags).validate().unwrap_err().to_string(), message);
}

#[rstest]
#[case("--routing-strategy pd --header Routing-Strategy=pd", "Routing-Strategy=pd")]
#[case("--header a=1 b=2 A=3", "b=2 A=3")]
#[case("--connection-per-request --routing-strategy pd", "routing-strategy=pd Connection=close")]
fn each_header_is_sent_once(#[case] flags: &str, #[case] expected: &str) {
    let options = options(flags);
    options.validate().unwrap();
    let class = Class::of(&options);
    let headers = class.request_headers(class.api, None).unwrap();
    assert_eq!(headers.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "), expected);
}

#[test]
fn the_lists_of_flags_match_the_options() {
    let command = LoadOptions::command();
    let is_ours = |flag: &&str| command.get_arguments().any(|arg| arg.get_long() == Some(flag));
    for property in OPTIONS.iter().flat_map(|option| option.properties) {
        assert!(!matches!(property, Property::Replaces(flags) if !flags.iter().all(is_ours)), "{property:?}");
    }
    assert!(!VLLM_ONLY_FLAGS.iter().any(is_ours));
}

#[rstest]
#[case("/v1", "/v1/chat/completions")]
#[case("/v1/", "/v1/chat/completions")]
#[case("/v1/chat/completions", "/v1/chat/completions")]
#[case("/openai/v1", "/openai/v1/chat/completions")]
#[case("/api/v3 --endpoint /chat/completions", "/api/v3/chat/completions")]
fn an_address_works_as_its_provider_prints_it(#[case] tail: &str, #[case] path: &str) {
    let mock = Mock::start(|_, out| mock::respond(out, 404, "Not Found"));
    let run = run(&job(&mock, &format!("--backend openai-chat --base-url http://127.0.0.1:{}{tail}", mock.port)));
    assert_contains(&mock.requests()[0].head, &format!("POST {path} "));
    assert_eq!(run.measured[0].failure.as_ref().unwrap().message, format!("HTTP 404: Not Found (POST {path})"));
}
