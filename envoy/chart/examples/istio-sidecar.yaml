# Scans all that the agents' pods fetch over HTTP.
image: { repository: registry.example/toolgate }
filter:
  image: { repository: registry.example/toolgate-filter }
existingSecret: toolgate
istio:
  enabled: true
  namespace: agents
  selector: { app: agent }
policy:
  action: observe
