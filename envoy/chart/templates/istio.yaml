{{- define "toolgate.istioPlugin" -}}
{{- $cluster := printf "outbound|%s||%s" (include "toolgate.port" .) (include "toolgate.host" .) }}
{{- /* Istio doesn't support patches to a waypoint's listener, so its limits stay as they are. */}}
{{- $limit := eq .Values.istio.dataPlane "sidecar" | ternary .Values.filter.bufferLimitBytes 32768 -}}
url: {{ print "oci://" (include "toolgate.filterImage" .) | quote }}
{{- with .Values.filter.image.pullSecret }}
imagePullSecret: {{ quote . }}
{{- end }}
failStrategy: FAIL_RELOAD
vmConfig:
  env:
    {{- range include "toolgate.proxyVariables" . | fromJsonArray }}
    - { name: {{ . }}, valueFrom: HOST }
    {{- end }}
pluginConfig:
  {{- include "toolgate.policy" (list . $cluster $limit) | nindent 2 }}
{{- end }}

{{- if .Values.istio.enabled }}
{{- $istio := .Values.istio }}
{{- $isSidecar := eq $istio.dataPlane "sidecar" }}
{{- if and $isSidecar (not $istio.selector) }}{{ fail "set istio.selector to the labels of the agents' pods" }}{{ end }}
{{- $place := dict "root" . "namespace" $istio.namespace }}
{{- $waypoint := print (include "toolgate.name" .) "-waypoint" }}
{{- $targets := list (dict "group" "gateway.networking.k8s.io" "kind" "Gateway" "name" $waypoint) }}
apiVersion: extensions.istio.io/v1alpha1
kind: {{ $istio.kind }}
{{ include "toolgate.metadata" $place }}
spec:
  {{- if $isSidecar }}
  selector:
    matchLabels: {{ toJson $istio.selector }}
  match:
    - mode: CLIENT
  {{- else }}
  targetRefs: {{ toJson $targets }}
  {{- end }}
  {{- if eq $istio.kind "WasmPlugin" }}
  {{- include "toolgate.istioPlugin" . | nindent 2 }}
  {{- else }}
  wasm:
    {{- include "toolgate.istioPlugin" . | nindent 4 }}
  {{- end }}
---
{{- if $isSidecar }}
# Raises the buffer limit of each listener that has the filter, for both HTTP versions.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
{{ include "toolgate.metadata" $place }}
spec:
  workloadSelector:
    labels: {{ toJson $istio.selector }}
  configPatches:
    - applyTo: LISTENER
      match: { context: SIDECAR_OUTBOUND }
      patch:
        operation: MERGE
        value:
          per_connection_buffer_limit_bytes: {{ include "toolgate.envoyLimit" . }}
    - applyTo: NETWORK_FILTER
      match:
        context: SIDECAR_OUTBOUND
        listener:
          filterChain:
            filter: { name: envoy.filters.network.http_connection_manager }
      patch:
        operation: MERGE
        value:
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            http2_protocol_options:
              initial_stream_window_size: {{ include "toolgate.envoyLimit" . }}
{{- else }}
# Patches nothing. A waypoint gets a cluster only for a service that something refers to.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
{{ include "toolgate.metadata" $place }}
  annotations:
    envoyfilter.istio.io/referenced-services: {{ .Release.Namespace }}/{{ include "toolgate.host" . }}
spec:
  targetRefs: {{ toJson $targets }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
{{ include "toolgate.metadata" (merge (dict "suffix" "waypoint") $place) }}
spec:
  gatewayClassName: istio-waypoint
  listeners:
    - { name: mesh, port: 15008, protocol: HBONE }
  infrastructure:
    parametersRef: { group: "", kind: ConfigMap, name: {{ $waypoint }} }
---
apiVersion: v1
kind: ConfigMap
{{ include "toolgate.metadata" (merge (dict "suffix" "waypoint") $place) }}
data:
  deployment: |
    spec:
      template:
        metadata:
          annotations:
            {{- include "toolgate.proxyChecksum" . | nindent 12 }}
        spec:
          containers:
            - name: istio-proxy
              {{- include "toolgate.proxyEnv" . | nindent 14 }}
{{- end }}
{{- end }}
