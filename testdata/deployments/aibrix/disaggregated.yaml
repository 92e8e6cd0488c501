# One prefill and one decode engine. NIXL moves the KV cache over TCP, unless the case sets the RDMA variables.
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
                  image: vllm/vllm-openai:v0.31.0
                  command: [vllm, serve, Qwen/Qwen3-8B]
                  args:
                    - --served-model-name=qwen3-8b
                    - --max-model-len=16384
                    - --enable-prompt-tokens-details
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
                    limits:
                      nvidia.com/gpu: 1
                      "${RDMA_RESOURCE|rdma/ib}": "${RDMA_DEVICES|0}"
                  securityContext:
                    capabilities:
                      add: ["${RDMA_CAPABILITY|NET_BIND_SERVICE}"]
                  volumeMounts:
                    - {name: shared-memory, mountPath: /dev/shm}
                    - {name: models, mountPath: /root/.cache/huggingface}
              volumes:
                - {name: shared-memory, emptyDir: {medium: Memory}}
                - name: models
                  hostPath: {path: "${MODEL_CACHE|/var/lib/brixbench/models}", type: DirectoryOrCreate}
        - name: decode
          replicas: 1
          stateful: true
          template: *engine
