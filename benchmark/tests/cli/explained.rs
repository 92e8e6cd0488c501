//! From a scenario to an explained verdict and its page.

use rstest::rstest;

use crate::fixture::{Demo, SCENARIO};
use crate::support::project::Running;
use crate::support::{Expect, assert_contains};

/// The planted wait is over two seconds a request, far past any noise of the machine.
#[test]
fn a_smaller_batch_is_found_in_the_queue_and_named_by_its_flag() {
    let demo = Demo::new("    variables: {SLOWDOWN: 1, SEQS: 1}\nCompare: {baseline: first, candidates: second}");
    demo.edit(SCENARIO, "{SLOWDOWN: 1}", "{SLOWDOWN: 1, SEQS: 64}");
    demo.edit("engine.yaml", "serve, m]", "serve, m, '--max-num-seqs=${SEQS}']");
    demo.edit("load.yaml", "output-len: 8", "output-len: 100");
    let said = demo.run("").exits(1);
    for text in [said, demo.read("comparison.json"), demo.read("report.html").replace("&#39;", "'")] {
        assert_contains(&text, "in the engines' queue");
        assert_contains(&text, ", after `--max-num-seqs` went from 64 to 1.");
    }
    assert_contains(&demo.read("figures/17-explanation.svg"), "Outside the engines");
}

/// Round-robin over two pods, one request at a time, so every figure is a count. Nothing is evicted, so the two kinds
/// of miss and the server's own hits make up all prompt tokens, but for a turn's last block.
#[rstest]
#[case::prefixes("dataset-name: prefix_repetition, prefix-repetition-num-prefixes: 2, prefix-repetition-output-len: 2")]
#[case::conversations("backend: openai-chat, multi-turn: true, multi-turn-num-turns: 3")]
#[case::agents(
    "backend: openai-chat, dataset-name: agent_trace, agent-turns: 6, agent-think-ms: 0, agent-output-len: 2, num-prompts: 2"
)]
#[case::trace(
    "dataset-name: timed_trace, dataset-path: trace.jsonl, timed-trace-chunk-hash-size: 32, no-self-timed: true"
)]
fn the_misses_and_the_servers_hits_add_up(#[case] args: &str) {
    let demo = Demo::new(&format!("    vllmArgs: {{routing-strategy: round-robin, concurrency: 1, {args}}}"));
    demo.edit("engine.yaml", "spec:\n  template", "spec:\n  replicas: 2\n  template");
    let row = |hashes: &&str| {
        format!(r#"{{"timestamp": 0, "input_length": 100, "output_length": 2, "hash_ids": [{hashes}]}}"#)
    };
    demo.write(
        "trace.jsonl",
        &["1,2,3,4", "1,2,5,6", "1,2,5,7", "1,8,9,10"].iter().map(row).collect::<Vec<_>>().join("\n"),
    );
    demo.run("second").exits(0);
    let metrics = &demo.result("second")["metrics"];
    let keys = ["cached_token_share", "cache_miss_unavoidable_share", "cache_miss_wrong_pod_share"];
    let shares = keys.map(|key| metrics[key].as_f64().unwrap());
    assert!(shares.iter().all(|share| *share > 0.05) && (shares.iter().sum::<f64>() - 1.0).abs() < 0.01, "{shares:?}");
    assert_eq!(metrics["server_cached_token_share"], metrics["cached_token_share"]);
}

#[test]
fn the_engines_figures_leave_out_the_warm_up() {
    let demo =
        Demo::new("    vllmArgs: {num-warmups: 20}\n    expect: {counters: 'vllm:request_queue_time_seconds_count'}");
    demo.run("second").exits(0);
    assert_eq!(demo.result("second")["provenance"]["counterRises"]["vllm:request_queue_time_seconds_count"], 8.0);
}

#[test]
fn plot_draws_a_run_that_is_still_going_and_calls_nothing_failed_until_it_is_killed() {
    let demo = Demo::endless();
    let mut run = Running::start(&mut demo.run(""));
    run.until_recorded(&demo, "second/records.arrow");
    demo.command("plot").exits(0);
    let page = demo.read("report.html");
    assert_contains(&page, "Still running: second is under way, after 1 result");
    assert!(!page.contains("FAILED") && !demo.run_dir().join("junit.xml").exists());
    assert!(!demo.read("figures/07-latency-over-time.svg").contains("no data"));

    run.signal(rustix::process::Signal::KILL);
    run.exits(None);
    demo.command("plot").exits(0);
    assert_contains(&demo.read("report.html"), "Failed: 1 of 2 cases");
}
