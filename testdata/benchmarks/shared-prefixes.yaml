# yaml-language-server: $schema=../schema/workload.json
# Long documents, each asked about many times. Their 512,000 tokens overflow the cache of one 80 GB GPU (about 360,000)
# and fit in that of two, so where a request is sent decides whether it hits.
kind: native
image: busybox:1.37.0
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  dataset-name: prefix_repetition
  prefix-repetition-num-prefixes: 128
  prefix-repetition-prefix-len: 4000
  prefix-repetition-suffix-len: 200
  prefix-repetition-output-len: 128
  ignore-eos: true
  num-prompts: 1280
  request-rate: 8
  concurrency: 64
  connection-per-request: true # a plain Service picks a pod for each connection
  goodput: [ttft:1000, tpot:50]
