# yaml-language-server: $schema=../schema/scenario.json
# The same two engines and the same prompts behind a plain Service, and behind each stack's cache-aware router.
# Needs 2 GPUs, an installed AIBrix, git and helm.
Scenario: stack-comparison
Tests:
  - name: vllm-service
    provider: null
    engine:
      type: vllm
      manifest: testdata/deployments/vllm/replicas.yaml
    benchmark: &workload testdata/benchmarks/shared-prefixes.yaml
  - name: aibrix-prefix-cache
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 2}
    benchmark: *workload
    gateway:
      env:
        ROUTING_ALGORITHM: prefix-cache
  - name: dynamo-kv
    provider: dynamo
    version: v1.2.1
    engine:
      type: vllm
      manifest: testdata/deployments/dynamo/replicas.yaml
    benchmark: *workload
  - name: llmd-prefix-cache
    provider: llmd
    version: v0.8.1
    controlplane:
      - testdata/deployments/llmd/router-values.yaml
    engine:
      type: vllm
      manifest: testdata/deployments/llmd/replicas.yaml
    benchmark: *workload
