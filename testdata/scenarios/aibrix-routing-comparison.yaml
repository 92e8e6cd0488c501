# yaml-language-server: $schema=../schema/scenario.json
# Three routing rules on prompts that share long prefixes. Needs 4 GPUs.
Scenario: aibrix-routing-comparison
Tests:
  - name: routing
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 4}
    benchmark: testdata/benchmarks/shared-prefixes.yaml
    matrix:
      gateway.env.ROUTING_ALGORITHM: [random, least-request, prefix-cache]
