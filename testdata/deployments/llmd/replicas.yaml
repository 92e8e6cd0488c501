# Two model servers of one GPU each. The router finds them by their label, so they need no Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: qwen3-8b
spec:
  replicas: 2
  selector:
    matchLabels: {llm-d.ai/model: qwen3-8b}
  template:
    metadata:
      labels: {llm-d.ai/model: qwen3-8b}
    spec:
      containers:
        - name: modelserver
          image: vllm/vllm-openai:v0.31.0
          command: [vllm, serve, Qwen/Qwen3-8B]
          args: [--served-model-name=qwen3-8b, --max-model-len=16384, --enable-prompt-tokens-details]
          ports:
            - {name: modelserver, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: modelserver}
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
