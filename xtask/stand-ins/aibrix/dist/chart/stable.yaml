gatewayPlugin:
  container:
    image: {repository: aibrix/gateway-plugins, tag: v0.5.0}
