# yaml-language-server: $schema=../schema/workload.json
kind: vllm-bench # or native, brixbench's own client
image: vllm/vllm-openai:v0.31.0
vllmArgs: # flags of `vllm bench serve`
  model: Qwen/Qwen3-8B
  dataset-name: prefix_repetition
  prefix-repetition-num-prefixes: 4
  prefix-repetition-prefix-len: 4000
  prefix-repetition-suffix-len: 200
  prefix-repetition-output-len: 64
  ignore-eos: true
  num-prompts: 200
  request-rate: 3
  concurrency: 32
  goodput: [ttft:1000, tpot:50]
