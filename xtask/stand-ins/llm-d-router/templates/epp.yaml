{{- $name := printf "%s-epp" .Release.Name }}
{{- $servers := required "router.modelServers.matchLabels is required" .Values.router.modelServers.matchLabels }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}-sa}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata: {name: {{ .Release.Name }}}
spec:
  targetPorts: [{number: 8000}]
  selector: {matchLabels: {{ toJson $servers }}}
  endpointPickerRef: {name: {{ $name }}, port: {number: 9002}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}}
spec:
  selector: {llm-d-router-gateway: {{ $name }}}
  ports:
    - {name: grpc-ext-proc, port: 9002}
    - {name: http-metrics, port: 9090}
    {{- range .Values.router.extraServicePorts }}
    - {{ toJson . }}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {llm-d-router-gateway: {{ $name }}}
  template:
    metadata:
      labels: {llm-d-router-gateway: {{ $name }}}
    spec:
      serviceAccountName: {{ $name }}
      containers:
        - name: epp
          image: brixbench.local/stand-in:dev
          args:
            - route
            - --port=8081
            - --algorithm=prefix-cache
            - --namespace={{ .Release.Namespace }}
            {{- range $key, $value := $servers }}
            - --label={{ $key }}={{ $value }}
            {{- end }}
          readinessProbe: {tcpSocket: {port: 8081}, periodSeconds: 1}
