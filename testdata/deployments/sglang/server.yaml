# One SGLang engine on one GPU, behind a plain Service.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: engine
spec:
  replicas: 1
  selector:
    matchLabels: {app: sglang}
  template:
    metadata:
      labels: {app: sglang}
    spec:
      containers:
        - name: sglang
          image: lmsysorg/sglang:v0.5.19
          command: [python3, -m, sglang.launch_server]
          args:
            - --model-path=Qwen/Qwen3-8B
            - --served-model-name=qwen3-8b
            - --host=0.0.0.0
            - --port=8000
            - --context-length=16384
            - --enable-metrics
            - --enable-cache-report
            - ${FLAGS}
          ports:
            - {name: http, containerPort: 8000}
          # SGLang's /health generates a token, and may wait behind a load. So it is asked only at the start.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 900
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
  name: engine
spec:
  selector: {app: sglang}
  ports:
    - {name: http, port: 8000, targetPort: http}
