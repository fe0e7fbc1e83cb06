# The backend on GPUs, scaled on its queue. Add it to one of the other examples.
image: { repository: registry.example/toolgate-cuda }
existingSecret: toolgate
backend:
  device: cuda
autoscaling: { enabled: true, minReplicas: 1, maxReplicas: 4 }
resources:
  requests: { memory: 4Gi }
  limits: { memory: 6Gi }
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
monitoring: { serviceMonitor: true, prometheusRule: true, dashboard: true }
