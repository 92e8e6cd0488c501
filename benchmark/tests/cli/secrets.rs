//! A secret is planted in each place where users can put one, and then looked for in all that a run gives out.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::{ObjectStore, ObjectStoreExt};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::fixture::Demo;
use crate::load::mock::{self, Mock};

/// Every `@` becomes a secret of its own.
fn places() -> Value {
    json!({
        "options": {
            "header": ["Authorization=Token @", "X-Api-Key=@", "Cookie=theme=dark; first=@; second=@"],
            "extra-body": {"api_key": "@", "metadata": {"access_token": "@"}},
            "chat-template-kwargs": {"secret": "@"},
            "metadata": ["hf_token=@"],
            "endpoint": "/v1/chat/completions?key=@",
        },
        "podEnv": [{"name": "HF_TOKEN", "value": "@"}],
        "args": ["--api-key", "@", "@", "--hf-token=@"],
        "env": {"HF_TOKEN": "${PLAIN}", "AWS_SECRET_ACCESS_KEY": "@", "CACHE": "redis://user:@AThost"},
        "variable": "@",
        "matrix": ["@", "@"],
        "script": "export DB_PASSWORD='@'",
        "stringData": "@",
        "data": "@",
        "login": "@",
        "environment": "@",
    })
}

/// The server repeats a request in its error, after so much text that the message is cut somewhere within it.
fn echoing_server(padding: usize) -> Mock {
    Mock::start(move |request, out| match request.number % 3 {
        2 => mock::respond(out, 500, &format!("{} {}", "x".repeat(padding), request.head.replace(": ", " is "))),
        1 if request.number > 1 => mock::respond(out, 400, &request.body.to_string()),
        _ => mock::reply(request, out),
    })
}

fn project(planted: &Value, secrets: &[String], port: u16) -> Demo {
    let (demo, text) = (Demo::new(""), |key: &str| planted[key].as_str().unwrap());
    // The engine prints every secret bare, and encoded as a Secret holds it.
    let encoded = secrets.iter().map(|secret| BASE64_STANDARD.encode(secret));
    demo.write("printed", &secrets.iter().cloned().chain(encoded).collect::<Vec<_>>().join("\n"));
    let engine = |then: &str| {
        let mut command = json!(["sh", "-c", format!("{}; cat printed; {then} # {{port}}", text("script")), "sh"]);
        command.as_array_mut().unwrap().extend(planted["args"].as_array().unwrap().clone());
        json!({"command": command, "env": planted["env"]})
    };
    let case = |name: &str, provider: Value, engine: Value| json!({"name": name, "provider": provider, "engine": engine, "benchmark": "load.yaml", "variables": {"PLAIN": planted["variable"]}});
    let serve =
        format!("exec {} sim --port {{port}} --model m --ttft-ms 1 --itl-ms 1", env!("CARGO_BIN_EXE_brixbench"));
    let login = percent_encoding::utf8_percent_encode(text("login"), percent_encoding::NON_ALPHANUMERIC);
    let mut cases = [
        case("serves", json!("process"), engine(&serve)),
        case("dies", json!("process"), engine("exit 1")),
        case("echoes", json!("endpoint"), json!({"url": format!("http://user:{login}@127.0.0.1:{port}")})),
        case("manifest", Value::Null, json!({"type": "vllm", "manifest": "engine.yaml"})),
    ];
    cases[2]["variables"] = json!({});
    cases[3]["matrix"] = json!({"variables.PLAIN": planted["matrix"]});
    let compare = json!({"baseline": "serves", "candidates": ["dies", "echoes"]});
    demo.write(crate::fixture::SCENARIO, &json!({"Scenario": "demo", "Tests": cases, "Compare": compare}).to_string());

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": planted["stringData"], "b": "${PLAIN}"}, "data": {"c": BASE64_STANDARD.encode(text("data"))}});
    demo.edit("engine.yaml", "${SLOWDOWN}", "1");
    demo.edit("engine.yaml", "serve, m]", &format!("serve, m]\n          args: {}", planted["args"]));
    demo.edit("engine.yaml", "---", &format!("---\n{secret}\n---"));
    let mut options = planted["options"].clone();
    let small = json!({"model": "m", "num-prompts": 6, "rate": 100, "input-len": 8, "output-len": 2, "random-prefix-len": 0, "save-detailed": true});
    options.as_object_mut().unwrap().extend(small.as_object().unwrap().clone());
    demo.write(
        "load.yaml",
        &json!({"kind": "native", "image": "sh", "vllmArgs": options, "podEnv": planted["podEnv"]}).to_string(),
    );
    demo
}

fn files_under(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let read = |entry: std::io::Result<std::fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => files_under(&path),
        path => vec![(path.display().to_string(), std::fs::read(&path).unwrap())],
    };
    folder.read_dir().unwrap().flat_map(read).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn published(run: &Path) -> Vec<(String, Vec<u8>)> {
    let variable = |name: &str| {
        Some(
            match name {
                "TOS_ENDPOINT" => "http://127.0.0.1:1",
                "TOS_ACCESS_KEY" | "TOS_SECRET_KEY" | "BENCHMARK_TOS_BUCKET" => "unused",
                "BENCHMARK_PUBLISH_TIER" => "full",
                "BENCHMARK_PUBLISH_SIMULATED" => "true",
                _ => return None,
            }
            .to_owned(),
        )
    };
    let (bucket, mut objects) = (InMemory::new(), Vec::new());
    brixbench_publish::publish_to(&bucket, run, &brixbench_publish::Settings::from_env(variable).unwrap())
        .await
        .unwrap();
    for object in bucket.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let bytes = bucket.get(&object.location).await.unwrap().bytes().await.unwrap();
        objects.push((object.location.to_string(), bytes.into()));
    }
    objects
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: if std::env::var_os("PROPTEST_CASES").is_some() { ProptestConfig::default().cases } else { 3 },
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_secret_reaches_a_file_the_bucket_or_the_terminal(
        secrets in prop::collection::vec("[a-zA-Z0-9]{10}[a-zA-Z0-9_.~+=-]{0,30}", places().to_string().matches('@').count()),
        padding in 150..480_usize,
    ) {
        let planted = secrets.iter().fold(places().to_string(), |text, secret| text.replacen('@', secret, 1));
        let planted: Value = serde_json::from_str(&planted.replace("AThost", "@host")).unwrap();
        let server = echoing_server(padding);
        let demo = project(&planted, &secrets, server.port);
        let mut outputs = Vec::new();
        for (name, mut command) in [("check", demo.command("check")), ("run", demo.run(""))] {
            let output = command.env("OPENAI_API_KEY", planted["environment"].as_str().unwrap()).output().unwrap();
            outputs.push((name.to_owned(), [output.stdout, output.stderr].concat()));
        }
        prop_assert_eq!(&demo.json("summary.json")["successful"], 3, "{}", String::from_utf8_lossy(&outputs[1].1));
        prop_assert!(demo.read("serves/engine-logs/server.log").matches("REDACTED").count() >= secrets.len());
        outputs.extend(files_under(&demo.run_dir()).into_iter().chain(published(&demo.run_dir())));

        for (name, bytes) in outputs {
            let text = format!("{name}{}", String::from_utf8_lossy(&bytes)).to_lowercase();
            for secret in &secrets {
                for beginning in [&secret[..8], &BASE64_STANDARD.encode(secret)[..12]] {
                    let at = text.find(&beginning.to_lowercase());
                    let near = at.map(|at| &text[text.floor_char_boundary(at.saturating_sub(60))..at]);
                    prop_assert_eq!(near, None, "{} holds {}", name, secret);
                }
            }
        }
    }
}
