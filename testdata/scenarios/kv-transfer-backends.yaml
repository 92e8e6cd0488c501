# yaml-language-server: $schema=../schema/scenario.json
# TensorRT-LLM with separate prefill and decode: is NIXL no slower than UCX?
# Needs 2 GPUs of 40 GB or more, and hostPath volumes. Both move the KV cache over TCP; for RDMA, add
# RDMA_RESOURCE: rdma/ib, RDMA_DEVICES: 1 and RDMA_CAPABILITY: IPC_LOCK to the variables of each case.
Scenario: kv-transfer-backends
Tests:
  - &ucx
    name: trtllm-ucx
    provider: plain
    engine:
      type: tensorrt-llm
      manifest: testdata/deployments/tensorrt-llm/disaggregated.yaml
      service: frontend
    variables: {KV_BACKEND: UCX}
    benchmark: testdata/benchmarks/long-prompts.yaml
    expect: # proof of the backend in use, in TensorRT-LLM's words or the simulator's
      logs: ["UCX Connection Manager created|KV backend UCX"]
  - <<: *ucx
    name: trtllm-nixl
    variables: {KV_BACKEND: NIXL}
    expect:
      logs: ["NIXL Connection Manager created|KV backend NIXL"]
Compare:
  - name: nixl-against-ucx
    baseline: trtllm-ucx
    candidates: [trtllm-nixl]
    metrics: [median_ttft_ms, median_e2el_ms]
    threshold: 5
    repeat: 3
    maxRepeat: 8
