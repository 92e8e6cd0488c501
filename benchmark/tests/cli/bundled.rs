//! The bundled scenarios must measure what their names say on an ordinary GPU cluster.

use std::collections::BTreeSet;

use brixbench_scenario::{Case, ClientKind, Scenario};
use regex::Regex;
use rstest::rstest;

use crate::support::{Expect, assert_contains, brixbench, workspace};

/// Qwen3-8B: 36 layers, 8 heads of 128 values, keys and values, 2 bytes each.
const KV_BYTES_PER_TOKEN: f64 = (36 * 8 * 128 * 2 * 2) as f64;
/// 90% of the memory, less 16.4 GB of weights and 2 GB of activations.
const KV_TOKENS_IN_80_GB: f64 = (72.0 - 16.4 - 2.0) * 1e9 / KV_BYTES_PER_TOKEN;
const SLOW_TCP_BYTES_PER_S: f64 = 0.1e9;

fn cases(scenario: &str) -> Vec<Case> {
    let path = workspace().join(format!("testdata/scenarios/{scenario}.yaml"));
    let Scenario { cases, .. } = brixbench_scenario::read(&path).unwrap();
    cases
}

#[test]
fn the_bundled_scenarios_check_without_a_warning() {
    let plan =
        brixbench(&workspace()).args(["check", "testdata/scenarios", "testdata/examples/dynamo-local.yaml"]).exits(0);
    assert_contains(
        &plan,
        "aibrix v0.6.0 (shared control plane) in brixbench-adhoc: 1 x prefill + 1 x decode, routing pd",
    );
    assert_contains(&plan, "limits:  as released, AIBrix cuts a request at 120 s, and admits 1024 at once");
    assert!(!plan.contains("warning"), "{plan}");
}

#[rstest]
fn comparisons_use_the_native_client_and_carry_a_proof(
    #[values(
        "agent-routing-comparison",
        "aibrix-batching-comparison",
        "aibrix-routing-comparison",
        "kv-transfer-backends",
        "stack-comparison"
    )]
    scenario: &str,
) {
    for Case { name, workload, expect, .. } in cases(scenario) {
        assert_eq!(workload.kind, ClientKind::Native, "{name}");
        assert!(expect.logs.len() + expect.counters.len() + expect.headers.len() > 0, "{name}");
    }
}

#[rstest]
fn tcp_carries_the_disaggregated_loads(#[values("aibrix-batching-comparison", "kv-transfer-backends")] scenario: &str) {
    for Case { name, workload, .. } in cases(scenario) {
        let options = workload.options;
        let bytes_per_s = options.request_rate.0
            * f64::from(brixbench_model::Class::of(&options).typical_lengths().0)
            * KV_BYTES_PER_TOKEN;
        assert!(options.max_concurrency == Some(1) || bytes_per_s <= SLOW_TCP_BYTES_PER_S, "{name}: {bytes_per_s}");
    }
}

#[rstest]
fn the_prefixes_overflow_one_gpu_and_fit_in_two(
    #[values("aibrix-routing-comparison", "stack-comparison")] scenario: &str,
) {
    let options = &cases(scenario)[0].workload.options;
    let gpus =
        f64::from(options.prefix_repetition_num_prefixes * options.prefix_repetition_prefix_len) / KV_TOKENS_IN_80_GB;
    assert!((1.2..1.8).contains(&gpus), "{gpus}");
}

/// Dynamo 1.6.1 pins vLLM 0.31.0.
#[test]
fn every_stack_runs_one_vllm_from_a_model_cache() {
    let (image, mut images) = (Regex::new(r#""image":"([^"]+)""#).unwrap(), BTreeSet::new());
    for case in cases("stack-comparison") {
        let manifest: String =
            case.serving.stack().unwrap().manifest.objects.iter().map(|object| object.body.to_string()).collect();
        assert_contains(&manifest, "/var/lib/brixbench/models");
        images.extend(image.captures_iter(&manifest).map(|found| found[1].to_owned()));
    }
    assert_eq!(Vec::from_iter(images), ["nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1", "vllm/vllm-openai:v0.31.0"]);
}

/// NIXL needs the buffer's size, and the frontend imports the CUDA driver.
#[test]
fn every_tensorrt_llm_pod_has_a_gpu_and_a_buffer_for_the_whole_prompt() {
    let buffer = Regex::new(r"max_tokens_in_buffer: (\d+)").unwrap();
    for case in cases("kv-transfer-backends") {
        for deployment in case.serving.stack().unwrap().manifest.of_kind("Deployment") {
            let container = &deployment.body["spec"]["template"]["spec"]["containers"][0];
            let tokens: u32 = buffer.captures(&container.to_string()).unwrap()[1].parse().unwrap();
            assert!(
                tokens >= brixbench_model::Class::of(&case.workload.options).typical_lengths().0,
                "{}",
                deployment.name
            );
            assert_eq!(container["resources"]["limits"]["nvidia.com/gpu"], 1, "{}", deployment.name);
        }
    }
}

#[test]
fn a_plain_service_gets_a_connection_for_each_request() {
    for case in ["vllm-baseline", "stack-comparison", "sandbox-smoke"].into_iter().flat_map(cases) {
        assert!(case.workload.options.connection_per_request, "{}", case.name);
    }
}

/// A generated length is at most one and a half times its mean.
#[test]
fn the_longest_agent_session_fits_the_engines_context() {
    let case = &cases("agent-routing-comparison")[0];
    let it = &case.workload.options;
    let drawn = it.agent_input_len + it.agent_turns * (it.agent_growth_len + it.agent_output_len);
    assert_contains(&case.serving.stack().unwrap().manifest.objects[0].body.to_string(), "--max-model-len=16384");
    assert!(it.agent_system_len + drawn * 3 / 2 < 16384);
}
