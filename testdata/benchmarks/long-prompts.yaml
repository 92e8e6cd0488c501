# yaml-language-server: $schema=../schema/workload.json
# Long prompts and short replies, so that moving the KV cache (590 MB a request) is much of the time.
# They go one at a time, so no queue grows on a slow link.
kind: native
image: busybox:1.37.0
warmupRequests: 2
vllmArgs:
  model: Qwen/Qwen3-8B
  num-prompts: 40
  request-rate: inf
  concurrency: 1
  random-prefix-len: 0
  random-input-len: 4000
  random-output-len: 16
