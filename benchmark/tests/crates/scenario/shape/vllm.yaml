kind: vllm-bench
image: client
vllmArgs: {model: m}
