# yaml-language-server: $schema=../schema/workload.json
# Chats of medium length after a shared system prompt.
kind: vllm-bench
image: vllm/vllm-openai:v0.31.0
warmupRequests: 8
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  num-prompts: 400
  request-rate: 8
  concurrency: 512
  random-prefix-len: 256
  random-input-len: 2048
  random-output-len: 256
  connection-per-request: true # a plain Service picks a pod for each connection
  goodput: [ttft:1000, tpot:50]
