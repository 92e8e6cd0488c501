# yaml-language-server: $schema=../schema/scenario.json
# Does Dynamo's KV routing cache more than round-robin? The frontend and its router are real; the four workers are
# Dynamo's mockers, so the figures are simulated. Needs Linux, Python 3.10 and 1 GB of memory, and no GPU:
#
#   pip install ai-dynamo==1.6.1
#   BENCHMARK_SCENARIO=testdata/examples/dynamo-local.yaml cargo scenarios
Scenario: dynamo-local
Tests:
  - name: dynamo
    provider: process
    engine:
      type: simulator
      env: # they find each other through files, so neither etcd nor NATS is needed
        DYN_DISCOVERY_BACKEND: file
        DYN_FILE_KV: "{dir}"
        DYN_EVENT_PLANE: zmq
        DYN_REQUEST_PLANE: tcp
        DYN_HTTP_HOST: 127.0.0.1
        DYN_SYSTEM_HOST: 127.0.0.1
        DYN_TCP_RPC_HOST: 127.0.0.1
        DYN_TCP_RESPONSE_STREAM_HOST: lo
        DYN_EVENT_PLANE_HOST: 127.0.0.1
        DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS: 0
      processes:
        - name: worker
          command: # `hf` comes with Dynamo. It fetches the tokenizer once for all four, and prints its folder.
            - sh
            - -ec
            - |
              model=$(hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --include '*config.json' --include 'tokenizer*')
              exec python3 -m dynamo.mocker --model-path "$model" --model-name smol --block-size 16 --speedup-ratio 0.33
          env: {DYN_SYSTEM_PORT: "{port}"}
          replicas: 4
        - name: frontend
          command: python3 -m dynamo.frontend --http-port {port} --router-mode ${ROUTER}
    benchmark: testdata/benchmarks/small-prefixes.yaml
    matrix:
      variables.ROUTER: [round-robin, kv]
    expect:
      counters: [dynamo_frontend_input_sequence_tokens_sum, dynamo_frontend_output_tokens_total]
Compare:
  - name: kv-against-round-robin
    baseline: dynamo-round-robin
    candidates: [dynamo-kv]
    metrics: [cached_token_share]
    repeat: 3
    maxRepeat: 6
