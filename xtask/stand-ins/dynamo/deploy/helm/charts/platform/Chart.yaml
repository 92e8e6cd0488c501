apiVersion: v2
name: dynamo-platform
description: A stand-in with the names of Dynamo's chart
version: 1.2.1
dependencies:
  - {name: dynamo-operator, version: 1.2.1, repository: "file://components/operator"}
