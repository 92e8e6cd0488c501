# For the chart llm-d-router-standalone: prefer the server that holds a prompt's prefix, unless it is busy.
router:
  modelServers:
    matchLabels: {llm-d.ai/model: qwen3-8b}
  epp:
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
