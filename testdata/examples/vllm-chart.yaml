# yaml-language-server: $schema=../schema/scenario.json
# vLLM from a Helm chart, at two batch sizes. The model is downloaded once, into a volume that outlives the run.
# Needs helm, also on the simulator; and on a cluster 1 GPU of 24 GB or more, and a default StorageClass.
#
#   BENCHMARK_SCENARIO=testdata/examples/vllm-chart.yaml cargo scenarios --target simulated
Scenario: vllm-chart
Tests:
  - name: chart
    provider: plain
    engine:
      type: vllm
      namespace: brixbench-chart
      helm:
        chart: testdata/deployments/vllm/chart
        set: {maxNumSeqs: "${BATCH}"}
    # For a gated model: secrets: {hugging-face: {token: {env: HF_TOKEN}}}
    benchmark: testdata/benchmarks/chat-light.yaml
    matrix:
      variables.BATCH: [4, 256]
