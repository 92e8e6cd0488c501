{{- $restricted := .Values.namespaceRestriction.enabled }}
{{- $old := semverCompare "<1.3" .Chart.Version }}
{{- if and $restricted .Values.upgradeCRD (not $old) }}{{ fail "a restricted operator needs upgradeCRD=false" }}{{ end }}
# The operator uses these rights to point the CRDs' conversion webhook at itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}-dynamo-operator-webhook-injector}
{{- if or $old (not $restricted) }}
rules: [{apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, patch]}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ .Release.Name }}-dynamo-operator-manager-rolebinding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: default, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-dynamo-operator-controller-manager
  labels: {app.kubernetes.io/part-of: dynamo-operator}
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
