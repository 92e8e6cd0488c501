# yaml-language-server: $schema=../schema/workload.json
# Generated coding agents. Each turn sends its whole history again, so it is cheap only on the engine that had the last.
kind: native
image: busybox:1.37.0
vllmArgs:
  model: qwen3-8b
  tokenizer: Qwen/Qwen3-8B
  dataset-name: agent_trace # add `dataset-path`, and drop the agent- keys, to replay a corpus
  agent-turns: 10
  agent-growth-len: 640
  agent-output-len: 96
  agent-think-ms: 500
  agent-children: 2
  agent-child-turns: 3
  num-prompts: 256 # sessions
  concurrency: 48
  session-header: x-aibrix-session-key
