apiVersion: v2
name: vllm
description: One vLLM engine behind a Service, with its model on a volume.
version: 0.1.0
