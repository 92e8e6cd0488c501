# yaml-language-server: $schema=../schema/scenario.json
# The same two engines and the same prompts behind a plain Service, and behind each stack's cache-aware router.
# All run vLLM 0.31.0. Needs 2 GPUs of 80 GB, NVIDIA driver 580, hostPath volumes, an installed AIBrix, git and helm.
Scenario: stack-comparison
Tests:
  - name: vllm-service
    provider: plain
    engine:
      type: vllm
      manifest: testdata/deployments/vllm/replicas.yaml
    benchmark: &workload testdata/benchmarks/shared-prefixes.yaml
    expect: &proof
      counters: [vllm:prefix_cache_hits_total]
  - name: aibrix-prefix-cache
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 2}
    benchmark: *workload
    expect: *proof
    gateway:
      env:
        ROUTING_ALGORITHM: prefix-cache
  - name: dynamo-kv
    provider: dynamo
    version: v1.6.1
    engine:
      type: vllm
      manifest: testdata/deployments/dynamo/replicas.yaml
    benchmark: *workload
    expect: *proof
  - name: llmd-prefix-cache
    provider: llmd
    version: v0.8.1
    controlplane:
      - testdata/deployments/llmd/router-values.yaml
    engine:
      type: vllm
      manifest: testdata/deployments/llmd/replicas.yaml
    benchmark: *workload
    expect: *proof
