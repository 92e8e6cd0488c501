# yaml-language-server: $schema=../schema/scenario.json
# Two GPUs, used as two whole engines or as one for prefill and one for decode.
# Needs 2 GPUs of 24 GB or more, NVIDIA driver 580, hostPath volumes and an installed AIBrix.
Scenario: aibrix-batching-comparison
Tests:
  - name: aibrix-v0.6.0-nondisaggregated
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 2}
    benchmark: testdata/benchmarks/chat-light.yaml
    gateway:
      env:
        ROUTING_ALGORITHM: random
    expect:
      headers: {target-pod: server}
  - name: aibrix-v0.6.0-disaggregated
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/disaggregated.yaml
    # For RDMA: variables: {RDMA_RESOURCE: rdma/ib, RDMA_DEVICES: 1, RDMA_CAPABILITY: IPC_LOCK}
    benchmark: testdata/benchmarks/chat-light.yaml
    gateway:
      env:
        ROUTING_ALGORITHM: pd
    expect: # proof that both engines worked, and that the KV cache moved between them
      headers: {prefill-target-pod: prefill, target-pod: decode}
      counters: [vllm:nixl_bytes_transferred_sum]
