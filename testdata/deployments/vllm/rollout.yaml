# Two engines behind a plain Service, with the settings that decide how a pod ends. A rollout needs a third GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 2
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      # A Service named vllm would otherwise set VLLM_PORT, which vLLM reads as its own setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.31.0
          command: [vllm, serve, Qwen/Qwen3-8B]
          args: [--served-model-name=qwen3-8b, --max-model-len=16384, "--shutdown-timeout=${DRAIN_S}"]
          lifecycle:
            preStop: # the Service needs a moment to stop sending requests to a deleted pod
              exec: {command: [sleep, "${PRE_STOP_S}"]}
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
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
