# yaml-language-server: $schema=../schema/workload.json
kind: native
image: brixbench.local/busybox:dev # holds no client, so the harness uploads its own
warmupRequests: 4
sliceDuration: 500ms
vllmArgs:
  model: sim
  tokenizer: builtin
  num-prompts: 60
  request-rate: 30
  concurrency: 16
  random-prefix-len: 32
  random-input-len: 256
  random-output-len: 32
  connection-per-request: true # a plain Service picks a pod for each connection
  goodput: [ttft:500, tpot:50]
