# yaml-language-server: $schema=../schema/workload.json
# Long documents, each asked about many times.
kind: vllm-bench
image: vllm/vllm-openai:v0.21.0
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  dataset-name: prefix_repetition
  prefix-repetition-num-prefixes: 20
  prefix-repetition-prefix-len: 4000
  prefix-repetition-suffix-len: 200
  prefix-repetition-output-len: 128
  ignore-eos: true
  num-prompts: 400
  request-rate: 8
  concurrency: 32
  goodput: [ttft:1000, tpot:50]
