# yaml-language-server: $schema=../schema/workload.json
# Long prompts and short replies, so that moving the KV cache is much of the time.
kind: vllm-bench
image: vllm/vllm-openai:v0.21.0
warmupRequests: 2
vllmArgs:
  model: Qwen/Qwen3-8B
  num-prompts: 200
  request-rate: 1
  concurrency: 4
  random-prefix-len: 0
  random-input-len: 8000
  random-output-len: 16
