apiVersion: apps/v1
kind: Deployment
metadata:
  name: simulator
spec:
  replicas: 2
  selector:
    matchLabels: {app: simulator}
  template:
    metadata:
      labels: {app: simulator}
    spec:
      containers:
        - name: engine
          image: brixbench.local/sim:dev
          args: [--port=8000, --model=sim]
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: simulator
spec:
  selector: {app: simulator}
  ports:
    - {name: http, port: 8000, targetPort: http}
