//! Answer probes, against the simulator and its wrong answers.

use rstest::rstest;
use serde_json::{Value, json};

use crate::fixture::Demo;
use crate::processes::{SIMULATOR, demo};
use crate::support::{Expect, assert_contains};

/// Its requests all go at once, and each takes long enough to overlap the others.
fn probed(faults: &str, args: Value) -> Demo {
    let command = format!("{SIMULATOR} {faults}");
    let mut all = json!({"answer-probes": 0.5, "num-prompts": 60, "request-rate": "inf"});
    all.as_object_mut().unwrap().extend(args.as_object().unwrap().clone());
    let demo = demo(json!({"engine": {"type": "simulator", "command": command}, "vllmArgs": all}));
    demo.write(
        "rows.jsonl",
        &(json!({"messages": [{"role": "user", "content": "hello there"}], "max_tokens": 4}).to_string() + "\n")
            .repeat(60),
    );
    demo
}

#[rstest]
#[case::completions(json!({}))]
#[case::chat(json!({"backend": "openai-chat"}))]
#[case::responses(json!({"backend": "openai-responses"}))]
#[case::messages(json!({"backend": "anthropic-messages"}))]
#[case::conversations(json!({"backend": "openai-chat", "multi-turn": true, "multi-turn-num-turns": 2}))]
#[case::recorded(json!({"dataset-name": "requests", "dataset-path": "rows.jsonl"}))]
#[case::agents(json!({"backend": "openai-chat", "dataset-name": "agent_trace", "agent-turns": 2, "agent-think-ms": 0, "num-prompts": 16}))]
fn a_sound_server_returns_every_code_word(#[case] args: Value) {
    let demo = probed("", args);
    demo.run("").exits(0);
    let metrics = &demo.result("stack")["metrics"];
    assert_eq!([&metrics["probe_accuracy"], &metrics["idle_probe_accuracy"]], [1.0, 1.0]);
    assert_eq!([&metrics["probe_leaks"], &metrics["idle_probes"], &metrics["failed"]], [0, 32, 0]);
}

#[test]
fn a_probe_is_of_the_usual_length_and_has_a_word_of_its_own() {
    let demo = probed("", json!({"random-output-len": 30}));
    demo.run("").exits(0);
    let records = demo.good_records("stack/records.arrow");
    assert!(records.iter().all(|record| record.input_tokens == 100 && record.output_tokens == 30));
    let words: Vec<_> = records.iter().filter_map(|record| record.code_word).collect();
    assert_eq!(words.iter().collect::<std::collections::HashSet<_>>().len(), words.len());
    assert!((20..=40).contains(&demo.result("stack")["metrics"]["probes"].as_u64().unwrap()));
}

#[rstest]
#[case::garbled("--fault garble", "got their code word back, against 100% on the idle server")]
#[case::swapped("--fault swap:20", "of the replies held the code word of another request")]
fn wrong_answers_with_status_200_make_the_case_invalid(#[case] fault: &str, #[case] cause: &str) {
    let demo = probed(fault, json!({"random-output-len": 64}));
    assert_contains(&demo.run("").exits(1), cause);
    assert_eq!(demo.result("stack")["metrics"]["failed"], 0);
    assert_contains(&demo.command("analyze").arg(demo.run_dir()).exits(1), cause);
    assert_contains(&demo.run("--resume").arg(demo.run_dir()).exits(1), "stack has finished before");
}

#[test]
fn a_share_over_one_is_refused() {
    assert_contains(
        &probed("", json!({"answer-probes": 5})).run("").exits(2),
        "answer-probes: must be between 0 and 1",
    );
}
