# yaml-language-server: $schema=../schema/workload.json
# Ten minutes of long replies at a steady rate, which leaves two engines the time to be replaced.
kind: native
image: busybox:1.37.0
warmupRequests: 4
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  num-prompts: 2400
  request-rate: 4
  random-prefix-len: 0
  random-input-len: 512
  random-output-len: 256
  connection-per-request: true # a plain Service picks a pod for each connection
  goodput: [ttft:2000, tpot:50]
