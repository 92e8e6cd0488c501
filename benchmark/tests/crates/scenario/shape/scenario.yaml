# Each case fails at once, and still records its workload. `released.json` holds the hashes of stored runs.
Scenario: shapes
Tests:
  - name: random
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
  - name: lengths
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {input-len: 9, output-len: 3, random-range-ratio: 0.2, backend: vllm, num-warmups: 2, rate: inf}
  - name: sampling
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {temperature: 0, top-k: 5, presence-penalty: 0.5, extra-body: {b: 1, a: 2}, lora-modules: [x, y]}
  - name: thinking
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {chat-template-kwargs: {enable_thinking: false}, tokenizer-mode: hf}
  - name: not-load
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {routing: pd, header: {Authorization: Bearer open-sesame}, session-header: x-s, goodput: ttft:9}
  - name: switches
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {quick-ack: true, connection-per-request: true, answer-probes: 0.1, backend: anthropic-messages}
  - name: prefixes
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: prefix_repetition, multi-turn: true, duration: 5}
  - name: ramp
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {ramp-up-strategy: linear, ramp-up-start-rps: 1, ramp-up-end-rps: 4}
  - name: curve
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {rate-schedule: '0s:1,9s:4', burstiness: 2}
  - name: sharegpt
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: sharegpt, dataset-path: sharegpt.jsonl, output-len: 8}
  - name: custom
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: custom, dataset-path: custom.jsonl, backend: openai, skip-chat-template: true}
  - name: trace
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: timed_trace, dataset-path: trace.jsonl}
  - name: untimed-trace
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: timed_trace, dataset-path: trace.jsonl, no-self-timed: true, rate: 3}
  - name: requests
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: requests, dataset-path: trace.jsonl, time-scale: 0.5}
  - name: generated-agents
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: agent_trace, agent-turns: 3, session-start: [0.2, 0.7]}
  - name: recorded-agents
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {dataset-name: agent_trace, dataset-path: agents.jsonl, max-idle-sec: 2}
  - name: classes
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: native.yaml
    vllmArgs: {classes: {a: {rate: 2, model: other}, b: {dataset-name: prefix_repetition}}}
  - name: vllm
    provider: process
    engine: {command: ['false', '{port}']}
    benchmark: vllm.yaml
    vllmArgs: {backend: openai-responses, ignore-eos: true}
