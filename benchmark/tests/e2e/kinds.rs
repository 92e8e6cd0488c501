//! Embeddings, rerank, replies in one piece, schemas and hanging up, against llama.cpp.

use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::part;
use crate::service::{Service, ask, free_ports};
use crate::support::Expect;
use crate::support::project::Project;

struct Llama {
    port: u16,
    project: Project,
    _server: Service,
}

impl Llama {
    fn start(flags: &str) -> Self {
        let ([port], mut server) = (free_ports(), Command::new(part("LLAMA_SERVER")));
        let usual = "-a smol --host 127.0.0.1 -np 2 -t 1 -c 2048 --offline --no-ui --metrics --no-cache-prompt";
        server.arg("-m").arg(part("GGUF")).args(format!("{usual} --port {port} {flags}").split_whitespace());
        let server = Service::start(&mut server, || ask(port, "GET /health").is_some());
        Self { port, project: Project::with(&[]), _server: server }
    }

    /// Gives the result file of a client that takes the flags of `vllm bench serve`.
    fn measure(&self, mut client: Command, flags: &str, code: i32) -> Value {
        let usual = "--model smol --max-concurrency 1 --save-result --result-filename r.json";
        client.args(format!("--port {} {usual} {flags}", self.port).split_whitespace());
        client.arg("--tokenizer").arg(part("TOKENIZER")).current_dir(self.project.path()).exits(code);
        brixbench_store::files::read_json(&self.project.path().join("r.json")).unwrap()
    }

    fn load(&self, flags: &str, code: i32) -> Value {
        self.measure(self.project.command("load"), flags, code)
    }
}

fn values<const N: usize>(result: &Value, keys: [&str; N]) -> Value {
    keys.map(|key| result[key].clone()).into()
}

const COUNTS: [&str; 4] = ["completed", "failed", "total_input_sequences", "total_input_tokens"];
const EMBEDDINGS: &str =
    "--backend openai-embeddings --endpoint /v1/embeddings --random-input-len 32 --random-batch-size 2";

#[test]
#[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e"]
fn a_real_engine_embeds_each_input() {
    let result = Llama::start("--embeddings --pooling mean").load(&format!("{EMBEDDINGS} --num-prompts 6"), 0);
    assert_eq!(values(&result, COUNTS), json!([3, 0, 6, 6 * 32]));
}

/// The model was not trained to rank, so only the form of its scores means anything.
#[test]
#[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e"]
fn a_real_engine_scores_each_document() {
    let flags =
        "--backend vllm-rerank --dataset-name random-rerank --input-len 48 --random-batch-size 3 --num-prompts 6";
    let result = Llama::start("--reranking").load(flags, 0);
    assert_eq!(values(&result, [COUNTS[0], COUNTS[1], COUNTS[2]]), json!([2, 0, 6]));
    assert!(result["total_input_tokens"].as_f64().unwrap() / (6.0 * 48.0) - 1.0 < 0.05, "{result:#}");
}

#[test]
#[ignore = "needs llama-server and SmolLM2-135M; run by cargo xtask e2e"]
fn a_real_engine_answers_in_one_piece_keeps_to_a_schema_and_survives_hang_ups() {
    let llama = Llama::start("");
    for backend in ["openai", "openai-chat"] {
        let result = llama
            .load(&format!("--backend {backend} --disable-stream --num-prompts 2 --input-len 8 --output-len 4"), 0);
        assert_eq!(values(&result, ["completed", "total_output_tokens", "median_ttft_ms"]), json!([2, 8, null]));
    }

    let schema = json!({"type": "object", "required": ["ok"], "properties": {"ok": {"type": "boolean"}}, "additionalProperties": false});
    let of_openai =
        json!({"ignore_eos": null, "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}});
    // llama.cpp ignores this key of vLLM's, and answers with free text.
    let ignored = json!({"guided_json": schema});
    for (extra, code, share) in [(of_openai, 0, 0.0), (ignored, 1, 1.0)] {
        let flags = "--backend openai-chat --num-prompts 3 --input-len 8 --output-len 32 --temperature 0 --salt 1";
        let result = llama.load(&format!("{flags} --extra-body {extra}"), code);
        assert_eq!(values(&result, ["replies_with_schema", "invalid_reply_share"]), json!([3, share]));
    }

    let result = llama.load("--num-prompts 8 --input-len 8 --output-len 24 --cancel-rate 0.5", 0);
    let [completed, cancelled] = ["completed", "cancelled"].map(|key| result[key].as_u64().unwrap());
    assert!(cancelled > 0 && completed + cancelled == 8, "{result:#}");
}

mod full {
    use super::*;
    use crate::mock::{self, Mock};

    #[test]
    #[ignore = "needs the Pillow of vLLM's client; run by cargo xtask e2e --full"]
    fn vllms_decoder_reads_the_generated_images_as_noise() {
        let (project, mock) = (Project::with(&[]), Mock::start(mock::reply));
        let flags = "--model m --tokenizer builtin --backend openai-chat --dataset-name random-mm --num-prompts 1";
        let sizes = "--random-mm-bucket-config {(720,1283,1):1}";
        project.command(&format!("load --port {} {flags} {sizes}", mock.port)).output().unwrap();
        project.write("body.json", &mock.requests()[0].text);
        let script = "import base64, io, json, PIL.Image, PIL.ImageStat
[url] = [part['image_url']['url'] for part in json.load(open('body.json'))['messages'][0]['content'] if 'image_url' in part]
image = PIL.Image.open(io.BytesIO(base64.b64decode(url.split(',')[1])))
print(image.size, min(PIL.ImageStat.Stat(image.crop((1200, 700, 1283, 720))).stddev) > 30)";
        let mut python = Command::new(std::path::Path::new(&part("VLLM_CLIENT")).with_file_name("python"));
        assert_eq!(python.args(["-c", script]).current_dir(project.path()).exits(0).trim(), "(1283, 720) True");
    }

    #[test]
    #[ignore = "needs llama-server and vLLM's client; run by cargo xtask e2e --full"]
    fn our_embeddings_figures_are_those_of_vllms_client() {
        let llama = Llama::start("--embeddings --pooling mean");
        let flags = format!("{EMBEDDINGS} --num-prompts 80 --num-warmups 4 --percentile-metrics e2el");
        let mut vllm = Command::new(part("VLLM_CLIENT"));
        vllm.args(["bench", "serve"]).env("VLLM_NO_USAGE_STATS", "1").env("HF_HUB_OFFLINE", "1");
        let (theirs, ours) = (llama.measure(vllm, &flags, 0), llama.load(&flags, 0));
        // The times are of two runs on a shared CPU.
        let tolerances = [
            ("completed", 0.0),
            ("total_input_tokens", 0.02),
            ("median_e2el_ms", 0.3),
            ("total_token_throughput", 0.3),
        ];
        for (key, tolerance) in tolerances {
            let [ours, theirs] = [&ours, &theirs].map(|result| result[key].as_f64().unwrap());
            println!("{key}: {ours} against {theirs}");
            assert!((ours - theirs).abs() <= tolerance * theirs, "{key}: {ours} against {theirs}");
        }
    }
}
