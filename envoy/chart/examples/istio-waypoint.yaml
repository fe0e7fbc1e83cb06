# Scans what each service with the label istio.io/use-waypoint=toolgate-waypoint returns.
image: { repository: registry.example/toolgate }
filter:
  image: { repository: registry.example/toolgate-filter }
existingSecret: toolgate
istio:
  enabled: true
  kind: TrafficExtension
  dataPlane: waypoint
  namespace: tools
