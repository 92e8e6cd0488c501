//! Requests that are not streamed text: replies in one piece, embeddings, rerank, schemas, images and hanging up.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use brixbench_model::{FailureClass, Record, RequestKind};
use rstest::rstest;
use serde_json::{Value, json};

use crate::load::mock::{self, CHUNKED, DONE, Mock, TOKEN, chunk, respond, said_whole};
use crate::load::support::{assert_contains, class, job, options, run, sent};

fn answered(flags: &str, reply: Value) -> Record {
    let mock = Mock::start(move |_, out| respond(out, 200, &reply.to_string()));
    run(&job(&mock, flags)).measured.remove(0)
}

#[rstest]
#[case("openai", json!({"choices": [{"text": "a b", "finish_reason": "length"}], "usage": {"prompt_tokens": 34, "completion_tokens": 4}}))]
#[case("openai-chat", json!({
    "choices": [{"message": {"content": "a b", "refusal": null, "reasoning": null}, "finish_reason": "length"}],
    "usage": {"prompt_tokens": 34, "completion_tokens": 4},
}))]
#[case("anthropic-messages", json!({
    "type": "message", "content": [{"type": "text", "text": "a b"}], "stop_reason": "max_tokens",
    "usage": {"input_tokens": 2, "output_tokens": 4, "cache_read_input_tokens": 32},
}))]
#[case("openai-responses", json!({
    "object": "response", "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}, "text": null,
    "output": [{"type": "message", "content": [{"type": "output_text", "text": "a b"}]}],
    "usage": {"input_tokens": 34, "output_tokens": 4},
}))]
fn a_reply_in_one_piece_has_its_counts_and_no_first_token(#[case] backend: &str, #[case] reply: Value) {
    let record = answered(&format!("--backend {backend} --disable-stream --save-detailed"), reply);
    assert_eq!((&record.failure, record.kind, record.first_token_ns), (&None, RequestKind::Unstreamed, None));
    assert_eq!((record.input_tokens, record.output_tokens, record.text.as_deref()), (34, 4, Some("a b")));
    assert!(record.last_token_ns > Some(record.sent_ns) && record.has_met_a_limit());
}

#[rstest]
#[case("openai-chat", json!({"error": {"message": "out of memory"}}), FailureClass::Server)]
#[case("openai-chat", said_whole("a", "abort"), FailureClass::Server)]
#[case("openai-chat", json!({"choices": []}), FailureClass::Empty)]
#[case("openai-responses", json!({"status": "failed", "error": {"message": "no"}}), FailureClass::Server)]
#[case("anthropic-messages", json!({"type": "error", "error": {"message": "no"}}), FailureClass::Server)]
fn a_reply_in_one_piece_can_fail(#[case] backend: &str, #[case] reply: Value, #[case] expected: FailureClass) {
    assert_eq!(class(&answered(&format!("--backend {backend} --disable-stream"), reply)), Some(expected));
}

#[test]
fn a_reply_in_one_piece_may_take_longer_than_a_stall() {
    let mock = Mock::start(|request, out| {
        std::thread::sleep(Duration::from_millis(200));
        mock::reply(request, out)
    });
    assert_eq!(run(&job(&mock, "--disable-stream --stall-timeout-sec 0.05")).measured[0].failure, None);
    assert_eq!(mock.requests()[0].body.get("stream_options"), None);
}

#[test]
fn embeddings_go_in_batches_without_the_keys_of_generation() {
    let (requests, run) = sent("--backend openai-embeddings --num-prompts 6 --random-batch-size 3", |_| {});
    assert_eq!(requests.iter().map(mock::Request::route).collect::<Vec<_>>(), ["/v1/embeddings"; 2]);
    assert_eq!(requests[0].body.as_object().unwrap().keys().collect::<Vec<_>>(), ["model", "input"]);
    let texts = requests.iter().flat_map(|request| request.body["input"].as_array().unwrap());
    let texts: BTreeSet<_> = texts.map(|text| text.as_str().unwrap()).collect();
    assert_eq!(texts.iter().map(|text| text.split(' ').count()).collect::<Vec<_>>(), [8; 6]);
    let record = &run.measured[0];
    assert_eq!((&record.failure, record.kind, record.input_sequences), (&None, RequestKind::Embeddings, Some(3)));
    assert_eq!((record.input_tokens, record.output_tokens), (24, 0));
}

#[test]
fn each_rerank_has_its_own_query_and_documents() {
    let flags =
        "--backend vllm-rerank --dataset-name random-rerank --num-prompts 4 --random-batch-size 2 --input-len 40";
    let (requests, run) = sent(flags, |_| {});
    assert_eq!((requests[0].route(), requests[0].body["documents"].as_array().unwrap().len()), ("/v1/rerank", 2));
    assert_ne!(requests[0].body["query"], requests[1].body["query"]);
    assert!(run.measured.iter().all(|record| record.failure.is_none() && record.kind == RequestKind::Rerank));
}

const EMBED: &str = "--backend openai-embeddings --num-prompts 2 --random-batch-size 2";
const RANK: &str = "--backend vllm-rerank --num-prompts 2 --random-batch-size 2 --input-len 40";

#[rstest]
#[case::numbers(EMBED, json!({"data": [{"index": 1, "embedding": [1]}, {"index": 0, "embedding": [-0.5]}]}), None)]
#[case::base64(EMBED, json!({"data": [{"embedding": "AAAA"}, {"embedding": "AAAA"}]}), None)]
#[case::too_few(EMBED, json!({"data": [{"embedding": [1]}]}), Some("one vector for each of 2 inputs, and has 1"))]
#[case::too_many(EMBED, json!({"data": vec![json!({"embedding": [1]}); 3]}), Some("and has 3"))]
#[case::twice(EMBED, json!({"data": vec![json!({"index": 0, "embedding": [1]}); 2]}), Some("and has 1"))]
#[case::not_finite(EMBED, json!({"data": [{"embedding": [1]}, {"embedding": [1, null]}]}), Some("and has 1"))]
#[case::no_numbers(EMBED, json!({"data": [{"embedding": []}, {"embedding": []}]}), Some("and has 0"))]
#[case::an_error(EMBED, json!({"error": {"message": "too long"}}), Some("too long"))]
#[case::scores(RANK, json!({"results": [{"index": 1, "relevance_score": 2}, {"index": 0, "relevance_score": 1}]}), None)]
#[case::of_tei(RANK, json!([{"index": 1, "score": 2}, {"index": 0, "score": 1}]), None)]
#[case::no_score(RANK, json!({"results": [{"relevance_score": 2}, {"relevance_score": null}]}), Some("one score for each"))]
fn each_input_needs_one_result(#[case] flags: &str, #[case] reply: Value, #[case] message: Option<&str>) {
    match (answered(flags, reply).failure, message) {
        (Some(failure), Some(message)) => assert_contains(&failure.message, message),
        (failure, message) => assert_eq!((failure, message), (None, None)),
    }
}

const SCHEMA: &str = r#"{"type":"object","required":["n"],"properties":{"n":{"type":"integer"}}}"#;

#[rstest]
#[case::fits(r#"{"n": 1}"#, "stop", Some(true))]
#[case::wrong_type(r#"{"n": "1"}"#, "stop", Some(false))]
#[case::prose("Sure! Here it is", "length", Some(false))]
#[case::in_a_fence("```json\n{\"n\": 1}\n```", "stop", Some(false))]
#[case::unfinished(r#"{"n": "#, "stop", Some(false))]
#[case::cut_by_its_limit(r#"{"n": "#, "length", None)]
#[case::goes_on_under_ignore_eos(r#"{"n": 1} and so"#, "length", Some(true))]
#[case::goes_on_by_itself(r#"{"n": 1} and so"#, "stop", Some(false))]
fn a_reply_is_held_to_its_schema(#[case] text: &str, #[case] finish_reason: &str, #[case] fits: Option<bool>) {
    let format = format!(r#"{{"response_format":{{"type":"json_schema","json_schema":{{"schema":{SCHEMA}}}}}}}"#);
    let flags = format!("--backend openai-chat --disable-stream --extra-body {format}");
    let record = answered(&flags, said_whole(text, finish_reason));
    assert_eq!((record.failure, record.fits_schema), (None, fits));
}

#[rstest]
#[case(r#"{"structured_outputs":{"json":SCHEMA}}"#)]
#[case(r#"{"guided_json":SCHEMA}"#)]
#[case(r#"{"text":{"format":{"type":"json_schema","schema":SCHEMA}}}"#)]
#[case(r#"{"response_format":{"type":"json_object"}}"#)]
fn a_schema_is_found_wherever_a_request_states_it(#[case] extra: &str) {
    let (_, run) = sent(&format!("--backend openai-chat --extra-body {}", extra.replace("SCHEMA", SCHEMA)), |_| {});
    assert_eq!(run.measured[0].fits_schema, Some(false));
}

fn images(salt: u64, flags: &str) -> Vec<Vec<u8>> {
    let flags = format!("--backend openai-chat --dataset-name random-mm --num-prompts 20 {flags}");
    let (requests, _) = sent(&flags, |job| job.salt = salt);
    let parts = requests.iter().flat_map(|request| request.body["messages"][0]["content"].as_array().unwrap());
    let urls = parts.filter_map(|part| part["image_url"]["url"].as_str());
    urls.map(|url| BASE64_STANDARD.decode(url.strip_prefix("data:image/jpeg;base64,").unwrap()).unwrap()).collect()
}

#[test]
fn each_image_is_new_for_each_request_and_salt() {
    let flags =
        "--random-mm-base-items-per-request 2 --random-mm-bucket-config {(32,50,1):1,(64,32,1):1} --num-warmups 2";
    let (first, again, other) = (images(1, flags), images(1, flags), images(2, flags));
    assert_eq!(first, again);
    assert_eq!(first.iter().chain(&other).collect::<BTreeSet<_>>().len(), 2 * 2 * 22);
    let size = |image: &Vec<u8>| imagesize::blob_size(image).map(|size| (size.height, size.width)).unwrap();
    assert_eq!(first.iter().map(size).collect::<BTreeSet<_>>(), [(32, 50), (64, 32)].into());
}

#[rstest]
#[case("--dataset-name random-mm", "random-mm needs --backend openai-chat")]
#[case("--dataset-name random-rerank", "random-rerank needs --backend vllm-rerank")]
#[case("--random-batch-size 2", "needs --backend openai-embeddings or vllm-rerank")]
#[case("--backend openai-embeddings --multi-turn", "needs a backend that generates text")]
#[case("--backend openai-embeddings --goodput ttft:100", "they need a limit on e2el")]
#[case("--cancel-after-ms 5", "needs --cancel-rate")]
#[case(r#"--extra-body {"stream":false}"#, "set only --disable-stream")]
fn options_that_do_not_suit_the_kind_are_refused(#[case] flags: &str, #[case] message: &str) {
    assert_contains(&options(flags).validate().unwrap_err().to_string(), message);
}

#[test]
fn a_share_of_requests_hangs_up_before_the_first_token_or_later() {
    let mock = Mock::start(|_, out| {
        std::thread::sleep(Duration::from_millis(400));
        out.write_all(CHUNKED.as_bytes())?;
        for _ in 0..8 {
            out.write_all(chunk(TOKEN).as_bytes())?;
            std::thread::sleep(Duration::from_millis(30));
        }
        std::thread::sleep(Duration::from_millis(200));
        out.write_all((chunk(DONE) + &chunk("")).as_bytes())
    });
    let hang_ups = |salt: u64| {
        let mut job = job(&mock, "--num-prompts 60 --random-output-len 8 --cancel-rate 0.5");
        job.salt = salt;
        let (whole, cut): (Vec<_>, Vec<_>) = run(&job).measured.into_iter().partition(|it| it.failure.is_none());
        assert!((20..=40).contains(&whole.len()) && cut.iter().all(|it| class(it) == Some(FailureClass::Disconnected)));
        assert_eq!(cut.iter().map(|it| it.first_token_ns.is_some()).collect::<BTreeSet<_>>(), [false, true].into());
        cut.iter().map(|record| record.id).collect::<Vec<_>>()
    };
    assert_eq!(hang_ups(1), hang_ups(2));
}

#[test]
fn a_load_that_is_already_invalid_stops() {
    let mock = Mock::start(|_, out| respond(out, 429, "slow down"));
    let mut job = job(&mock, "--max-concurrency 2");
    job.options.duration = Some(600.0);
    assert_contains(&run(&job).notes, "the result was already invalid and no more were sent");
    assert!(mock.requests().len() < 300, "{}", mock.requests().len());
}
