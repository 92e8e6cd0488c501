# yaml-language-server: $schema=../schema/workload.json
# A few short chats, to see that the path works.
kind: vllm-bench
image: vllm/vllm-openai:v0.31.0
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  num-prompts: 40
  request-rate: 4
  concurrency: 8
  random-prefix-len: 0
  random-input-len: 512
  random-output-len: 128
  goodput: [ttft:1000, tpot:50]
