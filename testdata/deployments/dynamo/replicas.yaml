# Two engines of one GPU each, behind a frontend that routes by their KV caches. The image brings vLLM 0.31.0.
apiVersion: nvidia.com/v1beta1
kind: DynamoGraphDeployment
metadata:
  name: qwen3-8b
spec:
  backendFramework: vllm
  components:
    - name: Frontend
      type: frontend
      replicas: 1
      podTemplate:
        spec:
          containers:
            - name: main
              image: &image nvcr.io/nvidia/ai-dynamo/vllm-runtime:1.6.1
              command: [python3, -m, dynamo.frontend]
              args: [--router-mode, kv]
    - name: VllmDecodeWorker
      type: worker
      replicas: 2
      podTemplate:
        spec:
          containers:
            - name: main
              image: *image
              command: [python3, -m, dynamo.vllm]
              args:
                - --model=Qwen/Qwen3-8B
                - --served-model-name=qwen3-8b
                - --max-model-len=16384
                - --kv-events-config
                - '{"publisher":"zmq","topic":"kv-events","endpoint":"tcp://*:20080","enable_kv_cache_events":true}'
              env:
                - {name: HF_HOME, value: /models}
              securityContext: {runAsUser: 0} # the node's folder belongs to root
              resources:
                limits: {nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: models, mountPath: /models}
          volumes:
            - name: models
              hostPath: {path: "${MODEL_CACHE|/var/lib/brixbench/models}", type: DirectoryOrCreate}
