{{- if not .Values.namespaceRestriction.enabled }}{{ fail "the stand-in serves one namespace" }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }}-dynamo-operator-manager-rolebinding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: default, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}-dynamo-operator-controller-manager}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: dynamo-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: dynamo-operator}
    spec:
      containers:
        - name: manager
          {{- with .Values.controllerManager.manager.image }}
          image: {{ .repository }}:{{ .tag }}
          {{- end }}
          args: [dynamo-operator, {{ .Release.Namespace }}]
