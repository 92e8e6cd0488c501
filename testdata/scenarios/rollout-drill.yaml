# yaml-language-server: $schema=../schema/scenario.json
# What does a rolling restart cost with vLLM's defaults, and with graceful draining?
# Needs 3 GPUs of 24 GB or more, NVIDIA driver 580 and hostPath volumes.
Scenario: rollout-drill
Tests:
  - &rollout
    name: abrupt
    provider: plain
    engine:
      type: vllm
      manifest: testdata/deployments/vllm/rollout.yaml
    variables: {PRE_STOP_S: 0, DRAIN_S: 0} # SIGTERM comes at once, and aborts the requests in flight
    benchmark: testdata/benchmarks/steady.yaml
    events:
      - {at: 100s, restart: engines}
  - <<: *rollout
    name: draining
    variables: {PRE_STOP_S: 15, DRAIN_S: 45}
    expect:
      metrics:
        requests_lost: {max: 0}
Compare:
  - name: draining-against-abrupt
    baseline: abrupt
    candidates: [draining]
    metrics: [requests_lost]
