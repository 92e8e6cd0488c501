# A context server, a generation server, and the frontend that joins them. The case sets KV_BACKEND.
# The frontend imports the CUDA driver, so it runs in the context server's container, which has one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefill
spec:
  selector:
    matchLabels: {app: trtllm, role: prefill}
  template:
    metadata:
      labels: {app: trtllm, role: prefill}
    spec:
      containers:
        - name: trtllm
          image: nvcr.io/nvidia/tensorrt-llm/release:1.0.0
          args: # after the image's entrypoint, which sets up its libraries
            - bash
            - -c
            - |
              cat > /tmp/options.yaml <<END
              disable_overlap_scheduler: true
              cache_transceiver_config:
                backend: ${KV_BACKEND}
                max_tokens_in_buffer: 8448
              END
              cat > /tmp/servers.yaml <<END
              hostname: 0.0.0.0
              port: 8001
              backend: pytorch
              context_servers: {num_instances: 1, urls: ["localhost:8000"]}
              generation_servers: {num_instances: 1, urls: ["decode:8000"]}
              END
              trtllm-serve Qwen/Qwen3-8B --host 0.0.0.0 --port 8000 --log_level info --max_num_tokens 16384 \
                --extra_llm_api_options /tmp/options.yaml &
              trtllm-serve disaggregated -c /tmp/servers.yaml --server_start_timeout 1800 &
              wait -n
          ports:
            - {name: http, containerPort: 8000}
            - {name: frontend, containerPort: 8001}
          readinessProbe:
            httpGet: {path: /health, port: frontend}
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
---
apiVersion: v1
kind: Service
metadata:
  name: frontend
spec:
  selector: {app: trtllm, role: prefill}
  ports:
    - {name: http, port: 8000, targetPort: frontend}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: decode
spec:
  selector:
    matchLabels: {app: trtllm, role: decode}
  template:
    metadata:
      labels: {app: trtllm, role: decode}
    spec:
      containers:
        - name: trtllm
          image: nvcr.io/nvidia/tensorrt-llm/release:1.0.0
          args: # after the image's entrypoint, which sets up its libraries
            - bash
            - -c
            - |
              cat > /tmp/options.yaml <<END
              disable_overlap_scheduler: false
              cache_transceiver_config:
                backend: ${KV_BACKEND}
                max_tokens_in_buffer: 8448
              END
              exec trtllm-serve Qwen/Qwen3-8B --host 0.0.0.0 --port 8000 --log_level info --max_num_tokens 16384 \
                --extra_llm_api_options /tmp/options.yaml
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
---
apiVersion: v1
kind: Service
metadata:
  name: decode
spec:
  selector: {app: trtllm, role: decode}
  ports:
    - {name: http, port: 8000, targetPort: http}
