apiVersion: v2
name: dynamo-operator
version: 1.2.1
