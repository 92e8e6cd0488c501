# For the chart llm-d-router-standalone: prefer the server that holds a prompt's prefix, unless it is busy.
router:
  modelServers:
    matchLabels: {llm-d.ai/model: qwen3-8b}
  # The chart asks for 12 CPUs, which is for far more than this load. Neither container has a CPU limit.
  proxy:
    resources:
      requests: {cpu: 500m, memory: 512Mi}
  epp:
    resources:
      requests: {cpu: 500m, memory: 512Mi}
    pluginsConfigFile: prefix-cache.yaml
    pluginsCustomConfig:
      prefix-cache.yaml: |
        apiVersion: llm-d.ai/v1alpha1
        kind: EndpointPickerConfig
        plugins:
          - type: prefix-cache-scorer
          - type: queue-scorer
          - type: kv-cache-utilization-scorer
        schedulingProfiles:
          - name: default
            plugins:
              - {pluginRef: prefix-cache-scorer, weight: 3}
              - {pluginRef: queue-scorer, weight: 2}
              - {pluginRef: kv-cache-utilization-scorer, weight: 2}
