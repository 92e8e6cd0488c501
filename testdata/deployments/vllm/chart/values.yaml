image: vllm/vllm-openai:v0.31.0
model: Qwen/Qwen3-8B
servedName: qwen3-8b
maxNumSeqs: 256
cacheSize: 30Gi
