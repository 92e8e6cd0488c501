//! `brixbench load` against llama.cpp, whose tokenizer is written apart from the client's.

use std::env;
use std::process::Command;

use serde_json::{Value, json};

use crate::service::{Service, ask, free_ports};
use crate::support::brixbench;

#[test]
#[ignore = "needs llama-server and a model; run by cargo xtask e2e"]
fn a_real_engine_counts_the_asked_lengths_and_finds_only_intended_prefixes_cached() {
    let part = |name: &str| env::var(format!("BRIXBENCH_E2E_{name}")).unwrap();
    let (dir, [port]) = (tempfile::tempdir().unwrap(), free_ports());
    let mut server = Command::new(part("LLAMA_SERVER"));
    server.args(["-m", &part("GGUF")]);
    server.args(format!("-a smol --host 127.0.0.1 --port {port} -np 1 -t 1 -c 1024 --offline --no-ui").split(' '));
    let _server = Service::start(&mut server, || ask(port, "GET /health").is_some());
    let load = |flags: &str| -> Value {
        let flags = format!("load --port {port} --max-concurrency 1 --output-len 4 --result-filename r.json {flags}");
        brixbench(dir.path()).args(flags.split(' ')).args(["--tokenizer", &part("TOKENIZER")]).output().unwrap();
        let path = dir.path().join("r.json");
        let result = brixbench_store::files::read_json(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        result
    };

    // A fixed salt, since under a fresh one two prompts now and then begin with the same word.
    for salt in [1, 2] {
        let result =
            load(&format!("--num-prompts 3 --random-prefix-len 32 --input-len 20 --temperature 0 --salt {salt}"));
        let found =
            ["completed", "total_input_tokens", "total_output_tokens", "total_cached_tokens"].map(|key| &result[key]);
        assert_eq!(json!(found), json!([3, 3 * 52, 3 * 4, 2 * 32]), "{result}");
    }
    let chat = load("--backend openai-chat --multi-turn --num-prompts 1 --input-len 12 --temperature 0 --salt 3");
    assert_eq!(json!([chat["completed"], chat["total_output_tokens"]]), json!([3, 12]), "{chat}");
}
