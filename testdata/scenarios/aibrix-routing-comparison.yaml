# yaml-language-server: $schema=../schema/scenario.json
# Three routing rules on prompts that share long prefixes. All runs use one set of engines.
# Needs 4 GPUs of 40 to 80 GB, NVIDIA driver 580, hostPath volumes and an installed AIBrix.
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
    expect: # proof that the gateway chose the pods, and that their caches were in use
      headers: {target-pod: server}
      counters: [vllm:prefix_cache_hits_total]
Compare:
  - &comparison
    name: routing-against-random
    baseline: routing-random
    candidates: [routing-prefix-cache]
    metrics: [median_ttft_ms]
    repeat: 3
    shareEngines: true
    allowInconclusive: true # the rules tie where one GPU's cache holds all the prefixes
  - {<<: *comparison, name: routing-against-least-request, baseline: routing-least-request}
