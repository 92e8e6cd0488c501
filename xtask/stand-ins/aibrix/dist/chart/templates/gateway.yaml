apiVersion: v1
kind: Service
metadata: {name: aibrix-gateway-plugins, namespace: aibrix-system}
spec:
  selector: {app: gateway-plugins}
  ports: [{name: gateway, port: 50052}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: aibrix-gateway-plugins, namespace: aibrix-system}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  selector:
    matchLabels: {app: gateway-plugins}
  template:
    metadata:
      labels: {app: gateway-plugins}
    spec:
      containers:
        - name: gateway-plugin
          {{- with .Values.gatewayPlugin.container.image }}
          image: {{ .repository }}:{{ .tag }}
          {{- end }}
          env:
            - {name: AIBRIX_POD_METRIC_REFRESH_INTERVAL_MS, value: "50"}
            - {name: AIBRIX_PREFIX_CACHE_BLOCK_SIZE, value: "128"}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          readinessProbe: {tcpSocket: {port: 50052}, periodSeconds: 1}
