namespaceRestriction: {enabled: false}
upgradeCRD: true
controllerManager:
  manager:
    image: {repository: nvcr.io/nvidia/ai-dynamo/kubernetes-operator, tag: ""}
