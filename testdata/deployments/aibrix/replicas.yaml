# Whole engines of one GPU each. The case sets REPLICAS.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: qwen3-8b
spec:
  replicas: 1
  stateful: true
  updateStrategy:
    type: InPlaceUpdate
  selector:
    matchLabels: {app: qwen3-8b}
  template:
    metadata:
      labels: {app: qwen3-8b}
    spec:
      roles:
        - name: server
          replicas: ${REPLICAS}
          stateful: true
          template:
            metadata:
              labels:
                model.aibrix.ai/name: qwen3-8b
                model.aibrix.ai/port: "8000"
                model.aibrix.ai/engine: vllm
            spec:
              containers:
                - name: vllm
                  image: vllm/vllm-openai:v0.31.0
                  command: [vllm, serve, Qwen/Qwen3-8B]
                  args:
                    - --served-model-name=qwen3-8b
                    - --max-model-len=16384
                    - --enable-prompt-tokens-details
                  ports:
                    - {name: http, containerPort: 8000}
                  readinessProbe:
                    httpGet: {path: /health, port: http}
                    periodSeconds: 2
                  resources:
                    limits: {nvidia.com/gpu: 1}
                  volumeMounts:
                    - {name: shared-memory, mountPath: /dev/shm}
                    - {name: models, mountPath: /root/.cache/huggingface}
              volumes:
                - {name: shared-memory, emptyDir: {medium: Memory}}
                - name: models
                  hostPath: {path: "${MODEL_CACHE|/var/lib/brixbench/models}", type: DirectoryOrCreate}
