# Two engines of one GPU each, behind a frontend that routes by their KV caches. The image brings its own vLLM.
apiVersion: nvidia.com/v1alpha1
kind: DynamoGraphDeployment
metadata:
  name: qwen3-8b
spec:
  backendFramework: vllm
  services:
    Frontend:
      componentType: frontend
      replicas: 1
      extraPodSpec:
        mainContainer:
          image: &image nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.2.1
          command: [python3, -m, dynamo.frontend]
          args: [--router-mode, kv]
    VllmDecodeWorker:
      componentType: worker
      replicas: 2
      resources:
        limits: {gpu: "1"}
      extraPodSpec:
        mainContainer:
          image: *image
          command: [python3, -m, dynamo.vllm]
          args:
            - --model=Qwen/Qwen3-8B
            - --served-model-name=qwen3-8b
            - --max-model-len=16384
            - --kv-events-config
            - '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080","enable_kv_cache_events":true}'
