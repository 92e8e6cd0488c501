apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-models
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.cacheSize }}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      # A Service named vllm would otherwise set VLLM_PORT, which vLLM reads as its own setting.
      enableServiceLinks: false
      containers:
        - name: vllm
          image: {{ .Values.image }}
          command: [vllm, serve, {{ quote .Values.model }}]
          args:
            - --served-model-name={{ .Values.servedName }}
            - --max-num-seqs={{ .Values.maxNumSeqs }}
            - --max-model-len=16384
            - --enable-prompt-tokens-details
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hugging-face, key: token, optional: true}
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
        - {name: models, persistentVolumeClaim: {claimName: {{ .Release.Name }}-models}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports:
    - {name: http, port: 8000, targetPort: http}
