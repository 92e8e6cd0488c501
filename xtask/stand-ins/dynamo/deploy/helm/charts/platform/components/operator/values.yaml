namespaceRestriction: {enabled: false}
controllerManager:
  manager:
    image: {repository: nvcr.io/nvidia/ai-dynamo/kubernetes-operator, tag: ""}
