# yaml-language-server: $schema=../schema/workload.json
# Eight documents, each asked about six times. A laptop sends it in eight seconds.
kind: native
vllmArgs:
  model: smol
  tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
  dataset-name: prefix_repetition
  prefix-repetition-num-prefixes: 8
  prefix-repetition-prefix-len: 4096
  prefix-repetition-suffix-len: 128
  prefix-repetition-output-len: 16
  ignore-eos: true
  num-prompts: 48
  request-rate: 6
