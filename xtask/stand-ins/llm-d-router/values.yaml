router:
  extraServicePorts: [{name: http, port: 8081, targetPort: 8081}]
