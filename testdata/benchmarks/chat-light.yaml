# yaml-language-server: $schema=../schema/workload.json
# Chats whose KV cache TCP can carry: 576 tokens a second at 147 kB each are 85 MB/s. With RDMA, raise the rate.
kind: native
image: busybox:1.37.0
warmupRequests: 4
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  num-prompts: 200
  request-rate: 1
  concurrency: 64
  random-prefix-len: 64
  random-input-len: 512
  random-output-len: 256
  goodput: [ttft:2000, tpot:50]
