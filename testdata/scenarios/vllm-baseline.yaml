# yaml-language-server: $schema=../schema/scenario.json
# vLLM with nothing in front of it, at rising rates on one deployment.
# Needs 2 GPUs of 40 GB or more, NVIDIA driver 580 and hostPath volumes.
Scenario: vllm-baseline
Tests:
  - name: vllm-direct
    provider: plain
    engine:
      type: vllm
      manifest: testdata/deployments/vllm/replicas.yaml
    benchmark: testdata/benchmarks/chat.yaml
    matrix:
      request-rate: [4, 8, 16]
