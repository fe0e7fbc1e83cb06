{{- define "toolgate.clientTrafficPolicy" -}}
{{- $limit := include "toolgate.envoyLimit" . | quote -}}
# The first is the buffer limit for HTTP/1.1 clients, and the stream window is that for HTTP/2.
connection: { bufferLimit: {{ $limit }} }
http2: { initialStreamWindowSize: {{ $limit }}, initialConnectionWindowSize: {{ $limit }} }
# A stream is silent while it is judged: 5 s, and 30 s for each of up to 15 MiB.
timeout:
  http: { streamIdleTimeout: 600s }
{{- end }}

{{- if .Values.envoyGateway.enabled }}
{{- $values := .Values.envoyGateway }}
{{- $cluster := "toolgate_backend" }}
{{- $name := print (include "toolgate.name" .) "-gateway" }}
{{- $metadata := include "toolgate.metadata" (dict "root" . "suffix" "gateway") }}
{{- $targets := list (dict "group" "gateway.networking.k8s.io" "kind" "Gateway" "name" $name) }}
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
{{ $metadata }}
spec:
  gatewayClassName: {{ required "set envoyGateway.gatewayClassName" $values.gatewayClassName | quote }}
  listeners:
    {{- toYaml $values.listeners | nindent 4 }}
  infrastructure:
    parametersRef: { group: gateway.envoyproxy.io, kind: EnvoyProxy, name: {{ $name }} }
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
{{ $metadata }}
spec:
  provider:
    type: Kubernetes
    kubernetes:
      # By default it would be a load balancer, which could put the tools on the internet.
      envoyService: { type: ClusterIP, name: {{ $name }} }
      envoyDeployment:
        replicas: {{ $values.replicas }}
        pod:
          annotations:
            {{- include "toolgate.proxyChecksum" . | nindent 12 }}
        container:
          {{- include "toolgate.proxyEnv" . | nindent 10 }}
  bootstrap:
    type: Merge
    value: |
      static_resources:
        clusters:
          - name: {{ $cluster }}
            type: STRICT_DNS
            dns_lookup_family: V4_PREFERRED
            lb_policy: LEAST_REQUEST
            circuit_breakers:
              thresholds:
                - { max_connections: 16384, max_pending_requests: 16384, max_requests: 16384 }
            typed_extension_protocol_options:
              envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
                "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
                common_http_protocol_options: { idle_timeout: 20s }
                explicit_http_config: { http_protocol_options: {} }
            load_assignment:
              cluster_name: {{ $cluster }}
              endpoints:
                - lb_endpoints:
                    - endpoint:
                        address:
                          socket_address:
                            address: {{ include "toolgate.replicasHost" . }}
                            port_value: {{ include "toolgate.port" . }}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
{{ $metadata }}
spec:
  targetRefs: {{ toJson $targets }}
  {{- merge (include "toolgate.clientTrafficPolicy" . | fromYaml) $values.clientTrafficPolicy | toYaml | nindent 2 }}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
{{ $metadata }}
spec:
  targetRefs: {{ toJson $targets }}
  # Envoy's 15 s would cut off slow tools and event streams.
  timeout:
    http: { requestTimeout: 0s }
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
{{ $metadata }}
spec:
  targetRefs: {{ toJson $targets }}
  wasm:
    - name: toolgate
      code:
        type: Image
        image:
          url: {{ include "toolgate.filterImage" . | quote }}
          {{- with .Values.filter.image.pullSecret }}
          pullSecretRef: { name: {{ quote . }} }
          {{- end }}
      failOpen: false
      env:
        hostKeys: {{ include "toolgate.proxyVariables" . }}
      config:
        {{- include "toolgate.policy" (list . $cluster .Values.filter.bufferLimitBytes) | nindent 8 }}
{{- end }}
