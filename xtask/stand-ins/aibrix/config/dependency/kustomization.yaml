resources: [envoy.yaml]
