# See docs/kubernetes.md. No image is published: docs/containers.md builds them.
image:
  repository: ""
  # The chart's appVersion, if there is neither.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

filter:
  image:
    repository: ""
    tag: ""
    digest: ""
    # A Secret in the namespace of the plugin's resource.
    pullSecret: ""
  # The most that the filter writes at once. Envoy's own limits follow from it.
  # A waypoint always gets 32768, which is safe whatever Envoy's limits are.
  bufferLimitBytes: 10485760

# docs/policy.md. The chart adds backend_cluster and buffer_limit_bytes.
policy: {}

# A Secret of your own, in place of `secrets`. Its keys are the variables named below.
existingSecret: ""
secrets:
  token: "" # TOOLGATE_TOKEN
  memoryKeys: "" # TOOLGATE_MEMORY_KEYS
  reviewToken: "" # TOOLGATE_REVIEW_TOKEN
  valkeyPassword: "" # VALKEY_PASSWORD, for the chart's Valkey
  valkeyUrl: "" # TOOLGATE_VALKEY_URL, for one of your own

backend:
  # cuda needs the backend-cuda image, and takes one nvidia.com/gpu for each replica.
  device: cpu
  maxTier: 3
  queueMiB: 32
  # The object that `toolgate calibrate` wrote.
  calibration: {}
  # Audit records on standard output.
  audit: true
  otlpEndpoint: ""
  # The review page, on each pod's loopback port 9201.
  review: false
  # Keeps the text of flagged results for as long as the pod lives.
  quarantine: false
  # The agents' LLM, which turns the vote on at port 8081.
  llm: ""
  extraArgs: []
  extraEnv: []

replicaCount: 2
autoscaling:
  # Needs toolgate_queued_bytes in the custom metrics API.
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetQueuedBytes: 65536
# The backend takes a thread for each core of its limit.
resources:
  requests: { cpu: 2, memory: 1536Mi }
  limits: { cpu: 2, memory: 2Gi }
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
runtimeClassName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: { type: RuntimeDefault }

# Lets replicas share the vote's pools. It keeps nothing on disk.
valkey:
  enabled: false
  image: valkey/valkey:8-alpine
  maxMemory: 256mb
  resources:
    requests: { cpu: 50m, memory: 320Mi }
    limits: { memory: 512Mi }

networkPolicy:
  enabled: true
  # Who may reach the backend, besides the proxies below: Prometheus, or an Envoy of your own.
  from:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

istio:
  enabled: false
  # Or TrafficExtension, from Istio 1.30.
  kind: WasmPlugin
  # Or waypoint, which the chart then makes.
  dataPlane: sidecar
  # Of the agents, or of the waypoint. By default the release's.
  namespace: ""
  # The labels of the agents' pods.
  selector: {}

# Makes a Gateway inside the cluster, for your HTTPRoutes.
envoyGateway:
  enabled: false
  gatewayClassName: ""
  # Where Envoy Gateway runs its proxies.
  proxyNamespace: envoy-gateway-system
  replicas: 2
  listeners:
    - { name: http, protocol: HTTP, port: 80 }
  # More of the ClientTrafficPolicy's spec, since a second policy would displace the chart's.
  clientTrafficPolicy: {}

monitoring:
  # For the backend.
  serviceMonitor: false
  # For the filter's counters, unless you scrape your proxies already.
  podMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # What your Prometheus selects these by.
  labels: {}

clusterDomain: cluster.local
