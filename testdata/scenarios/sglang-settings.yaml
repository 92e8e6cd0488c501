# yaml-language-server: $schema=../schema/scenario.json
# What do SGLang's prefix cache and its chunked prefill do for chats?
# Needs 1 GPU of 40 GB or more, and hostPath volumes.
Scenario: sglang-settings
Tests:
  - name: sglang
    provider: plain
    engine:
      type: sglang
      manifest: testdata/deployments/sglang/server.yaml
    benchmark: testdata/benchmarks/chat-light.yaml
    matrix:
      variables.FLAGS: # each name ends a test's name, and each list stands for that many arguments
        default: []
        no-cache: [--disable-radix-cache]
        small-chunks: [--chunked-prefill-size, 512]
