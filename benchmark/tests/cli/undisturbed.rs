//! The harness's own requests: the ready check, and the engines' metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::Demo;
use crate::load::mock::{self, Mock};
use crate::processes::demo;
use crate::support::{Expect, assert_contains};

fn on(server: &Mock, mut engine: Value, load: Value) -> Demo {
    engine["url"] = format!("http://127.0.0.1:{}", server.port).into();
    let demo = demo(json!({"engine": engine, "vllmArgs": load}));
    demo.edit(crate::fixture::SCENARIO, "\"process\"", "\"endpoint\"");
    demo
}

#[rstest]
#[case::by_default(Value::Null, false)]
#[case::only_at_the_ends(json!("ends"), false)]
#[case::as_often_as_asked(json!("100ms"), true)]
fn a_slow_page_is_not_fetched_during_a_short_load(#[case] period: Value, #[case] is_fetched: bool) {
    let server = Mock::start(|request, out| match request.head.starts_with("GET") {
        true => {
            std::thread::sleep(Duration::from_millis(200));
            mock::respond(out, 200, "vllm:num_requests_running 0\n")
        }
        false => mock::reply(request, out),
    });
    let demo = on(
        &server,
        json!({"metricsPeriod": period}),
        json!({"num-prompts": 10, "request-rate": 5, "burstiness": "inf"}),
    );
    demo.run("").exits(0);
    let share = demo.result("stack")["metrics"]["metrics_fetch_share"].as_f64().unwrap();
    assert!(if is_fetched { share > 0.005 } else { share == 0.0 }, "{share}");
}

#[test]
fn the_page_of_a_sidecar_is_no_engines() {
    let server = Mock::start(|request, out| match request.head.starts_with("GET") {
        true => mock::respond(out, 200, "istio_requests_total 3\n"),
        false => mock::reply(request, out),
    });
    assert_contains(&on(&server, json!({}), json!({})).run("").exits(0), "its page has no metrics of a known engine");
}

#[test]
fn a_server_that_still_flaps_is_not_ready() {
    let posts = Arc::new(AtomicUsize::new(0));
    let server =
        Mock::start(move |request, out| match request.head.starts_with("POST").then(|| posts.fetch_add(1, Relaxed)) {
            None | Some(0 | 2 | 5) => mock::respond(out, 500, "warming up"),
            Some(_) => mock::reply(request, out),
        });
    on(&server, json!({}), json!({"ready-check-timeout-sec": 20})).run("").exits(0);
}

#[test]
fn the_ready_check_takes_the_loads_own_route_and_limit() {
    let server = Mock::start(|request, out| match request.body["max_tokens"].as_u64() {
        _ if !request.head.starts_with("POST /v1/completions") => mock::respond(out, 404, "no such route"),
        Some(..100) => mock::respond(out, 400, "max_tokens must be over the thinking budget"),
        _ => mock::reply(request, out),
    });
    let demo = on(&server, json!({}), json!({}));
    demo.write("log.jsonl", &json!({"url": "/v1/completions", "body": {"prompt": "a", "max_tokens": 200}}).to_string());
    demo.write("load.yaml", "{kind: native, vllmArgs: {model: m, dataset-name: requests, dataset-path: log.jsonl}}");
    demo.run("").exits(0);
}
