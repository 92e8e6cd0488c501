# yaml-language-server: $schema=../schema/scenario.json
# The smallest AIBrix case: one engine behind the installed gateway.
# Needs 1 GPU of 24 GB or more, NVIDIA driver 580, hostPath volumes and an installed AIBrix.
Scenario: aibrix-hello-world
Tests:
  - name: aibrix-hello
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 1}
    benchmark: testdata/benchmarks/chat-smoke.yaml
    gateway:
      env:
        ROUTING_ALGORITHM: random
