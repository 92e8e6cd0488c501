# yaml-language-server: $schema=../schema/scenario.json
# Does prefix caching make this workload's first token faster?
Scenario: starter
Tests:
  - &case
    name: caching-off
    provider: null # a plain manifest; or aibrix, dynamo, llmd, process, endpoint
    engine:
      type: vllm
      manifest: testdata/deployments/starter.yaml
    benchmark: testdata/benchmarks/starter.yaml
    variables:
      CACHING: --no-enable-prefix-caching
  - <<: *case
    name: caching-on
    variables:
      CACHING: --enable-prefix-caching
Compare:
  - name: verdict
    baseline: caching-off
    candidates: [caching-on]
    metrics: [median_ttft_ms] # without this line: medians, tails, throughput, SLO attainment and errors
    threshold: 5 # percent
    # Pairs of runs are added until the verdict is decided, up to 8.
