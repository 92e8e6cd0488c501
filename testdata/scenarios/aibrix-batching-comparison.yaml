# yaml-language-server: $schema=../schema/scenario.json
# Two GPUs, used as two whole engines or as one for prefill and one for decode.
Scenario: aibrix-batching-comparison
Tests:
  - name: aibrix-v0.6.0-nondisaggregated
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 2}
    benchmark: testdata/benchmarks/chat.yaml
    gateway:
      env:
        ROUTING_ALGORITHM: random
  - name: aibrix-v0.6.0-disaggregated
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/disaggregated.yaml
    benchmark: testdata/benchmarks/chat.yaml
    gateway:
      env:
        ROUTING_ALGORITHM: pd
