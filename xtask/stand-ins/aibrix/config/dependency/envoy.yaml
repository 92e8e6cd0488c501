# The proxy that Envoy Gateway would make for the Gateway aibrix-system/aibrix-eg.
apiVersion: v1
kind: Namespace
metadata: {name: envoy-gateway-system}
---
apiVersion: v1
kind: Service
metadata:
  name: envoy-aibrix-system-aibrix-eg-903790dc
  namespace: envoy-gateway-system
  labels: &labels
    gateway.envoyproxy.io/owning-gateway-name: aibrix-eg
    gateway.envoyproxy.io/owning-gateway-namespace: aibrix-system
spec:
  selector: *labels
  ports: [{name: http-80, port: 80, targetPort: 10080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: envoy-aibrix-system-aibrix-eg-903790dc, namespace: envoy-gateway-system}
spec:
  selector:
    matchLabels: &labels
      gateway.envoyproxy.io/owning-gateway-name: aibrix-eg
      gateway.envoyproxy.io/owning-gateway-namespace: aibrix-system
  template:
    metadata: {labels: *labels}
    spec:
      terminationGracePeriodSeconds: 360
      containers:
        - name: envoy
          image: brixbench.local/stand-in:dev
          args: [forward, "10080", "aibrix-gateway-plugins.aibrix-system.svc.cluster.local:50052"]
