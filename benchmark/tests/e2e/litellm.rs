//! The real LiteLLM proxy writes its logs in front of the simulator, and a replay of them sends what its users sent.

mod full {
    use std::fs;
    use std::io::{Read, Write};
    use std::net::TcpStream;
    use std::process::Command;

    use serde_json::{Value, json};

    use crate::mock::{self, Mock};
    use crate::sandbox::{part, until};
    use crate::service::{Service, ask, free_ports};
    use crate::support::project::Project;
    use crate::support::{Expect, isolated, workspace};

    const KEY: &str = "sk-only-for-this-test";

    fn requests() -> Vec<(&'static str, Value)> {
        let user = |content: Value| json!([{"role": "user", "content": content}]);
        let tools = json!([{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]);
        let image = json!({"url": format!("data:image/png;base64,{}", "AAAA".repeat(1000))});
        let parts = json!([{"type": "text", "text": "word ".repeat(1000)}, {"type": "image_url", "image_url": image}]);
        let format = json!({"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}});
        let chat = "/v1/chat/completions";
        vec![
            (
                chat,
                json!({"model": "base", "messages": user("Add".into()), "max_tokens": 3, "temperature": 0.5, "top_k": 5, "tools": tools, "stream": true}),
            ),
            (chat, json!({"model": "adapter", "messages": user(parts), "max_tokens": 4})),
            (
                chat,
                json!({"model": "base", "messages": user("Fill in".into()), "max_tokens": 5, "response_format": format}),
            ),
            ("/v1/completions", json!({"model": "base", "prompt": "Once", "max_tokens": 6})),
            ("/v1/embeddings", json!({"model": "embedder", "input": ["a b", "c"]})),
            ("/v1/rerank", json!({"model": "ranker", "query": "q", "documents": ["a", "b"], "top_n": 2})),
            (
                "/v1/responses",
                json!({"model": "base", "input": "Hello", "instructions": "Be brief", "max_output_tokens": 16}),
            ),
            (
                "/v1/messages",
                json!({"model": "base", "system": "Be brief", "messages": user("Hi".into()), "max_tokens": 7}),
            ),
        ]
    }

    fn post(port: u16, route: &str, body: &str) {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        let headers = format!("authorization: Bearer {KEY}\r\ncontent-type: application/json\r\nconnection: close");
        write!(
            socket,
            "POST {route} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{route}: {reply}");
    }

    /// Leaves `standard.jsonl` and `spend.jsonl` in the project.
    fn record(project: &Project) {
        let [engine, port] = free_ports();
        let _engine = Service::start(&mut project.command(&format!("sim --port {engine}")), || {
            ask(engine, "GET /health").is_some()
        });
        let models = ["base", "adapter", "embedder", "ranker"].map(|name| {
            let route = json!({"model": format!("hosted_vllm/{name}"), "api_base": format!("http://127.0.0.1:{engine}/v1"), "api_key": "none"});
            json!({"model_name": name, "litellm_params": route})
        });
        let config = json!({
            "model_list": models,
            "litellm_settings": {"callbacks": "litellm_logs.writer"},
            "general_settings": {"store_prompts_in_spend_logs": true, "master_key": KEY},
        });
        project.write("config.yaml", &config.to_string());
        fs::copy(workspace().join("benchmark/tests/e2e/litellm_logs.py"), project.path().join("litellm_logs.py"))
            .unwrap();
        let mut proxy = isolated(Command::new(part("LITELLM")), project.path());
        proxy.args(format!("--config config.yaml --host 127.0.0.1 --port {port} --telemetry False").split(' '));
        // Without the first, it would download a list of prices.
        proxy.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("MAX_BASE64_LENGTH_FOR_LOGGING", "0");
        proxy.env("MAX_STRING_LENGTH_PROMPT_IN_DB", "1000000");
        let _proxy = Service::start(&mut proxy, || ask(port, "GET /health/liveliness").is_some());
        requests().iter().for_each(|(route, body)| post(port, route, &body.to_string()));
        let rows = |name: &str| fs::read_to_string(project.path().join(name)).unwrap_or_default().matches('\n').count();
        until(|| rows("spend.jsonl") == requests().len());
    }

    /// This is what LiteLLM itself changes or loses.
    fn as_in_the_standard_payload(route: &str, body: &mut Value) {
        body.as_object_mut().unwrap().retain(|key, _| key != "top_k" && key != "system");
        match route {
            "/v1/chat/completions" => body["stream"] = (body["stream"] == true).into(),
            "/v1/responses" => body["input"] = json!([{"role": "user", "content": body["input"]}]),
            _ => {}
        }
    }

    #[test]
    #[ignore = "needs LiteLLM; run by cargo xtask e2e --full"]
    fn a_replay_of_either_log_sends_the_bodies_that_the_gateway_got() {
        let project = Project::with(&[]);
        record(&project);
        for log in ["standard.jsonl", "spend.jsonl"] {
            let mock = Mock::start(mock::reply);
            let flags = "--model base --tokenizer builtin --dataset-name requests --salt 0 --max-concurrency 1 --time-scale 0.1";
            let said = project
                .command(&format!("load --port {} {flags} --dataset-path {log} --max-error-rate 1", mock.port))
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&said.stderr);
            assert!(
                !said.contains("neither used nor sent") && mock.requests().len() == requests().len(),
                "{log}: {said}"
            );
            for (arrived, (route, mut body)) in mock.requests().iter().zip(requests()) {
                // The client asks a stream for its usage.
                if body["stream"] == true {
                    body["stream_options"] = json!({"include_usage": true});
                }
                if log == "standard.jsonl" {
                    as_in_the_standard_payload(route, &mut body);
                    assert!(said.contains("1 request to /v1/messages may lack a system prompt"), "{said}");
                }
                assert_eq!((arrived.route(), &arrived.body), (route, &body), "{log}");
            }
        }

        let args = json!({"model": "base", "dataset-name": "requests", "dataset-path": "spend.jsonl"});
        project.write("load.yaml", &json!({"kind": "native", "vllmArgs": args}).to_string());
        let engine = json!({"type": "simulator", "command": "brixbench sim --port {port}"});
        let case = json!({"name": "replay", "provider": "process", "engine": engine, "benchmark": "load.yaml"});
        project.write("scenario.yaml", &json!({"Scenario": "s", "Tests": [case]}).to_string());
        project.command("run --scenario scenario.yaml").exits(0);
        assert_eq!(project.result("replay")["metrics"]["completed"], requests().len());
    }
}
