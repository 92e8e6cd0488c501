//! Loads that a server of known capacity cannot sustain.

use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;

use crate::fixture::{Demo, SCENARIO};
use crate::load::mock::{CHUNKED, DONE, Mock, TOKEN, chunk};
use crate::support::{Expect, assert_contains};

/// A case on a server that takes one request at a time, for 10 ms.
fn overloaded(keys: serde_json::Value) -> (Demo, Mock) {
    let slot = Mutex::new(());
    let mock = Mock::start(move |_, socket| {
        drop(slot.lock().inspect(|_| std::thread::sleep(Duration::from_millis(10))));
        write!(socket, "{CHUNKED}{}{}", chunk(&format!("{TOKEN}{DONE}")), chunk(""))
    });
    (on(&mock, keys), mock)
}

fn on(mock: &Mock, mut case: serde_json::Value) -> Demo {
    let demo = Demo::new("");
    (case["name"], case["provider"], case["benchmark"]) = ("c".into(), "endpoint".into(), "load.yaml".into());
    case["engine"] = json!({"url": format!("http://127.0.0.1:{}", mock.port)});
    demo.write(SCENARIO, &json!({"Scenario": "demo", "Tests": [case]}).to_string());
    demo
}

#[test]
fn a_hopeless_step_ends_early_and_is_a_miss() {
    let load = json!({"num-prompts": 2000, "random-output-len": 1, "goodput": "ttft:50"});
    let (demo, _mock) = overloaded(json!({"capacity": {"minRate": 150, "maxRate": 300}, "vllmArgs": load}));
    assert_contains(&demo.run("").exits(1), "so many requests missed that the step was ended early");
    let step = demo.result("c.step-1");
    assert!((100..1000).contains(&step["metrics"]["completed"].as_u64().unwrap()), "{step:#}");
    assert_eq!((&step["status"], &step["metrics"]["failed"]), (&json!("passed"), &json!(0)));
    assert_contains(&demo.command("analyze").arg(demo.run_dir()).exits(1), "even 150 requests/s misses the SLO");
}

#[test]
fn requests_that_are_still_waiting_count_as_misses() {
    let mock = Mock::start(|_, socket| {
        std::thread::sleep(Duration::from_secs(3));
        write!(socket, "{CHUNKED}{}{}", chunk(&format!("{TOKEN}{DONE}")), chunk(""))
    });
    let load = json!({"num-prompts": 200, "random-output-len": 1, "goodput": "ttft:50"});
    let demo = on(&mock, json!({"capacity": {"minRate": 50, "maxRate": 100}, "vllmArgs": load}));
    demo.run("").exits(1);
    // About 150 have been sent when the first one ends.
    assert!(demo.result("c.step-1")["metrics"]["completed"].as_u64().unwrap() < 100);
}

#[test]
fn any_load_whose_queue_keeps_growing_says_so() {
    let load = json!({"num-prompts": 150, "random-output-len": 1, "request-rate": 200, "burstiness": "inf"});
    let (demo, _mock) = overloaded(json!({"vllmArgs": load}));
    assert_contains(&demo.run("").exits(0), "the queue kept growing");
}
