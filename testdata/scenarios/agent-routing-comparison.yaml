# yaml-language-server: $schema=../schema/scenario.json
# Does routing by prefix keep an agent's history in the cache? All runs use one set of engines.
# Needs 4 GPUs of 40 to 80 GB, NVIDIA driver 580, hostPath volumes and an installed AIBrix.
Scenario: agent-routing-comparison
Tests:
  - name: agents
    provider: aibrix
    version: v0.6.0
    engine:
      type: vllm
      manifest: testdata/deployments/aibrix/replicas.yaml
    variables: {REPLICAS: 4}
    benchmark: testdata/benchmarks/agents.yaml
    matrix:
      gateway.env.ROUTING_ALGORITHM: [random, prefix-cache]
    expect: # proof that the gateway chose the pods, and that their caches were in use
      headers: {target-pod: server}
      counters: [vllm:prefix_cache_hits_total]
Compare:
  - name: agents-against-random
    baseline: agents-random
    candidates: [agents-prefix-cache]
    metrics: [median_ttft_ms, cached_token_share]
    repeat: 3
    shareEngines: true
    allowInconclusive: true
