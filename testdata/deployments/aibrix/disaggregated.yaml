# One prefill and one decode engine. Without RDMA devices, NIXL moves the KV cache over TCP.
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
        - name: prefill
          replicas: 1
          stateful: true
          template: &engine
            metadata:
              labels:
                model.aibrix.ai/name: qwen3-8b
                model.aibrix.ai/port: "8000"
                model.aibrix.ai/engine: vllm
            spec:
              containers:
                - name: vllm
                  image: vllm/vllm-openai:v0.21.0
                  command: [vllm, serve, Qwen/Qwen3-8B]
                  args:
                    - --served-model-name=qwen3-8b
                    - --max-model-len=16384
                    - '--kv-transfer-config={"kv_connector":"NixlConnector","kv_role":"kv_both"}'
                  env:
                    - name: VLLM_NIXL_SIDE_CHANNEL_HOST
                      valueFrom:
                        fieldRef: {fieldPath: status.podIP}
                  ports:
                    - {name: http, containerPort: 8000}
                  readinessProbe:
                    httpGet: {path: /health, port: http}
                    periodSeconds: 2
                  resources:
                    limits: {nvidia.com/gpu: 1}
                  volumeMounts:
                    - {name: shared-memory, mountPath: /dev/shm}
              volumes:
                - {name: shared-memory, emptyDir: {medium: Memory}}
        - name: decode
          replicas: 1
          stateful: true
          template: *engine
