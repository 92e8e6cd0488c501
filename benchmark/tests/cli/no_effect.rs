//! Settings that would change nothing, and changes that no setting shows.

use serde_json::json;

use crate::fixture::Demo;
use crate::processes::demo;
use crate::support::{Expect, assert_contains};

#[test]
fn an_option_of_another_dataset_cannot_be_set() {
    let demo = Demo::new("    vllmArgs: {dataset-name: prefix_repetition, num-prompts: 10}");
    let said = demo.run("--set agent-input-len=9").exits(2);
    assert_contains(&said, "--set agent-input-len would change nothing");
    // It need only change one case.
    demo.run("--list --set random-input-len=9").exits(0);
    demo.edit("load.yaml", "model: m", "model: m\n  dataset-name: agent_trace");
    assert_contains(&demo.run("--set random-input-len=9").exits(2), "--set random-input-len would change nothing");
}

/// Its command also names a log, which the script writes.
fn scripted() -> Demo {
    let demo = demo(json!({"engine": {"command": ["sh", "serve.sh", "{port}", "--log=server.log"]}}));
    let simulator = env!("CARGO_BIN_EXE_brixbench");
    demo.write("serve.sh", &format!("echo $$ >>server.log\nexec {simulator} sim --port $1 --ttft-ms 1 --itl-ms 1\n"));
    demo.write("server.log", "");
    demo
}

#[test]
fn a_kept_server_is_replaced_once_its_script_is_edited() {
    let demo = scripted();
    demo.run("--keep").exits(0);
    assert_contains(&demo.run("--keep").exits(0), "unchanged");
    demo.edit("serve.sh", "--ttft-ms 1", "--ttft-ms 2");
    assert!(!demo.run("--keep").exits(0).contains("unchanged"));
}

#[test]
fn a_run_is_not_resumed_once_its_script_is_edited() {
    let demo = scripted();
    demo.run("").exits(0);
    let run = demo.run_dir();
    demo.run("").exits(0);
    demo.run("--resume").arg(&run).exits(0);
    demo.edit("serve.sh", "--ttft-ms 1", "--ttft-ms 2");
    assert_contains(&demo.run("--resume").arg(&run).exits(2), "its command names serve.sh, which was edited");
}
