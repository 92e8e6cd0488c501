//! Workloads for `vllm bench serve`: what is passed on, and what is known to fail.

use brixbench_deploy::client::vllm::{Dialect, arguments};
use brixbench_scenario::Workload;
use rstest::rstest;

use super::read;

/// `options` are keys of `vllmArgs`, parted by semicolons.
fn workload(image: &str, options: &str) -> Workload {
    let (image, options) = (format!("image: {image}\nsliceDuration: 2s"), options.replace("; ", "\n  "));
    read(&[("image: client", &image), ("ignore-eos: true", &options)]).unwrap().cases.remove(0).workload
}

#[rstest]
#[case("dataset-name: hf; dataset-path: org/set", "--dataset-name hf --dataset-path org/set")]
#[case("backend: openai-embeddings; endpoint: /v1/embeddings", "--backend openai-embeddings")]
#[case("backend: openai; dataset-name: custom; dataset-path: /x", "--dataset-name custom")]
#[case("tokenizer-mode: mistral", "--tokenizer-mode mistral")]
fn what_only_vllm_can_send_is_passed_on(#[case] options: &str, #[case] words: &str) {
    let workload = workload("client", options);
    assert!(workload.not_native.is_some());
    assert!(line(&workload).contains(words) && !line(&workload).contains("--skip"), "{}", line(&workload));
}

#[rstest]
#[case("dataset-name: custom; dataset-path: /x", "--skip-chat-template")]
#[case("connection-per-request: true; routing: pd", "--header routing-strategy=pd Connection=close")]
#[case("header: [Routing-Strategy=a, k=v, routing-strategy=b]", "--header k=v routing-strategy=b --base-url")]
fn what_the_harness_knows_is_put_in_vllms_words(#[case] options: &str, #[case] words: &str) {
    let line = line(&workload("client", options));
    assert!(line.contains(words) && !line.contains("--connection"), "{line}");
}

#[test]
fn extra_arguments_cannot_replace_the_headers() {
    let error = read(&[("vllmArgs:", "extraArgs: [--header, a=b]\nvllmArgs:\n  routing: pd")]).unwrap_err();
    assert!(error.contains("load.yaml:4: extraArgs: this would replace the load's headers"), "{error}");
}

fn line(workload: &Workload) -> String {
    arguments(workload, "URL", 1, Dialect { endpoint_type: false, header: true }).join(" ")
}

#[rstest]
#[case("vllm/vllm-openai:v0.21.0", "probe-request-rate: 1", Some("has no `--probe-request-rate 1`"))]
#[case("mirror.example/vllm/vllm-openai:v0.21.0-cu129", "backend: openai-responses", Some("has no `--backend"))]
#[case("vllm/vllm-openai:v0.32.0", "dataset-name: sonnet", Some("has no `--dataset-name sonnet`"))]
#[case("vllm/vllm-openai:v0.27.0", "probe-request-rate: 1", None)]
#[case("vendor/vllm:v0.21.0", "probe-request-rate: 1", None)]
#[case("client", "ramp-up-strategy: linear; ramp-up-start-rps: 0.5; ramp-up-end-rps: 4", Some("a whole number"))]
fn what_the_client_would_refuse_is_refused_first(
    #[case] image: &str,
    #[case] options: &str,
    #[case] cause: Option<&str>,
) {
    let error = workload(image, options).check_for_vllm().err().map(|error| error.to_string());
    assert_eq!(error.as_ref().map(|error| error.contains(cause.unwrap())), cause.map(|_| true), "{error:?}");
}
