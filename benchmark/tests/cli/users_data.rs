//! A marker is planted in all that a production log holds, and then looked for in every byte that is published.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::fixture::{Demo, SCENARIO};
use crate::load::mock::{self, CHUNKED, DONE, Mock, chunk};
use crate::support::{Expect, assert_contains};

const MARKER: &str = "PLANTED";

/// It quotes the request in each way in which a server can.
fn quoting_server() -> Mock {
    Mock::start(|request, out| {
        let quoted = request.body.to_string();
        let stream = |out: &mut dyn Write, event: String| {
            write!(out, "{CHUNKED}{}{}", chunk(&format!("data: {event}\n\n{DONE}")), chunk(""))
        };
        match ["refuse", "abort", "garble"].iter().position(|word| quoted.contains(word)) {
            Some(0) => mock::respond(out, 400, &quoted),
            Some(1) => stream(out, json!({"error": {"message": quoted}}).to_string()),
            Some(_) => stream(out, format!("not JSON {quoted}")),
            None => {
                stream(out, json!({"choices": [{"delta": {"content": quoted}, "finish_reason": quoted}]}).to_string())
            }
        }
    })
}

#[test]
fn nothing_of_a_replayed_log_is_published() {
    let (server, stored) = (quoting_server(), Arc::new(Mutex::new(BTreeMap::new())));
    let objects = stored.clone();
    let store = Mock::start(move |request, out| {
        let (name, mut objects) = (request.head.split(' ').nth(1).unwrap().to_owned(), objects.lock().unwrap());
        if request.head.starts_with("PUT") {
            objects.insert(name.clone(), request.text.clone());
        }
        let Some(body) = objects.get(&name) else { return mock::respond(out, 404, "") };
        write!(out, "HTTP/1.1 200 OK\r\nETag: \"1\"\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });

    let demo = Demo::new("");
    let row = |word: &str| {
        let messages = json!([{"role": "user", "content": format!("{word} {MARKER}")}]);
        json!({"session_id": format!("{word}-{MARKER}@example.com"), "messages": messages}).to_string() + "\n"
    };
    demo.write("log.jsonl", &["answer", "refuse", "abort", "garble"].map(row).concat());
    let load = json!({"model": "m", "tokenizer": "builtin", "dataset-name": "requests", "dataset-path": "log.jsonl", "save-detailed": true});
    demo.write("load.yaml", &json!({"kind": "native", "vllmArgs": load}).to_string());
    let case = |name: &str, budget: f64| {
        let engine = json!({"url": format!("http://127.0.0.1:{}", server.port)});
        json!({"name": name, "provider": "endpoint", "engine": engine, "benchmark": "load.yaml", "vllmArgs": {"max-error-rate": budget}})
    };
    let (tests, compare) =
        (json!([case("a", 1.0), case("b", 0.0)]), json!({"baseline": "a", "candidates": "b", "repeat": 1}));
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": tests, "Compare": compare, "History": {}}).to_string());
    // The second run's history names the first one's errors.
    (0..2).for_each(|_| _ = demo.run("").exits(1));
    assert_contains(&demo.read("summary.json"), MARKER);

    let mut publish = demo.command("publish");
    publish.arg(demo.run_dir()).env("TOS_ENDPOINT", format!("http://127.0.0.1:{}", store.port));
    publish.envs([("TOS_ACCESS_KEY", "test"), ("TOS_SECRET_KEY", "test"), ("BENCHMARK_TOS_BUCKET", "b")]);
    assert_contains(&publish.env("BENCHMARK_PUBLISH_TIER", "full").exits(0), "were not published");
    let stored = stored.lock().unwrap();
    let leaks = stored.iter().filter(|(_, text)| text.contains(MARKER));
    assert_eq!(leaks.map(|(name, _)| name).collect::<Vec<_>>(), [""; 0]);
    let names: String = stored.keys().map(String::as_str).collect();
    for file in
        ["summary.json", "comparison.md", "report.html", "a/results/records.arrow", "timeslices.csv", "history.json"]
    {
        assert_contains(&names, file);
    }
    assert_contains(&demo.read("tos_upload.json"), "success");
}
