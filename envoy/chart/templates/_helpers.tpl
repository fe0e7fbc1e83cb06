{{- define "toolgate.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "toolgate" $name) }}{{ $name = print $name "-toolgate" }}{{ end -}}
{{- $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "toolgate.selector" -}}
app.kubernetes.io/name: toolgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "toolgate.backendSelector" -}}
{{ include "toolgate.selector" . }}
app.kubernetes.io/component: backend
{{- end }}

{{- define "toolgate.labels" -}}
{{ include "toolgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* Takes the root and, if they aren't the release's, a suffix for the name and a namespace. */}}
{{- define "toolgate.metadata" -}}
metadata:
  name: {{ include "toolgate.name" .root }}{{ with .suffix }}-{{ . }}{{ end }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  labels:
    {{- include "toolgate.labels" .root | nindent 4 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{/* Takes an image's values, where they stand, and the default tag. */}}
{{- define "toolgate.image" -}}
{{- $image := index . 0 -}}
{{- required (printf "set %s.repository to where you pushed the image" (index . 1)) $image.repository -}}
{{- if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default (index . 2) }}{{ end -}}
{{- end }}

{{- define "toolgate.filterImage" -}}
{{ include "toolgate.image" (list .Values.filter.image "filter.image" .Chart.AppVersion) }}
{{- end }}

{{- define "toolgate.confined" -}}
readOnlyRootFilesystem: true
allowPrivilegeEscalation: false
capabilities: { drop: [ALL] }
{{- end }}

{{- define "toolgate.port" -}}9200{{- end }}

{{- define "toolgate.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "toolgate.host" -}}
{{ include "toolgate.name" . }}.{{ include "toolgate.domain" . }}
{{- end }}

{{- define "toolgate.replicasHost" -}}
{{ include "toolgate.name" . }}-replicas.{{ include "toolgate.domain" . }}
{{- end }}

{{- define "toolgate.secretName" -}}
{{ .Values.existingSecret | default (include "toolgate.name" .) }}
{{- end }}

{{- define "toolgate.istioNamespace" -}}
{{ .Values.istio.namespace | default .Release.Namespace }}
{{- end }}

{{/* A YAML list of the proxies that run the filter: their pods, and the port of their counters. */}}
{{- define "toolgate.proxies" -}}
{{- if .Values.istio.enabled }}
- platform: istio
  namespace: {{ include "toolgate.istioNamespace" . | quote }}
  port: http-envoy-prom
  {{- if eq .Values.istio.dataPlane "sidecar" }}
  labels: {{ toJson .Values.istio.selector }}
  {{- else }}
  labels:
    gateway.networking.k8s.io/gateway-name: {{ include "toolgate.name" . }}-waypoint
  {{- end }}
{{- end }}
{{- if .Values.envoyGateway.enabled }}
- platform: envoy-gateway
  namespace: {{ .Values.envoyGateway.proxyNamespace | quote }}
  port: metrics
  labels:
    gateway.envoyproxy.io/owning-gateway-name: {{ include "toolgate.name" . }}-gateway
    gateway.envoyproxy.io/owning-gateway-namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- end }}

{{/* A JSON list of the filter's variables. Only a policy with a memory route gets the keys. */}}
{{- define "toolgate.proxyVariables" -}}
{{- $names := list "TOOLGATE_TOKEN" -}}
{{- range append (.Values.policy.rules | default list) .Values.policy -}}
{{- if has .protocol (list "chroma" "qdrant" "memory") }}{{ $names = append $names "TOOLGATE_MEMORY_KEYS" }}{{ end -}}
{{- end -}}
{{- uniq $names | toJson -}}
{{- end }}

{{- define "toolgate.proxyEnv" -}}
env:
  {{- range include "toolgate.proxyVariables" . | fromJsonArray }}
  - name: {{ . }}
    valueFrom:
      secretKeyRef: { name: {{ include "toolgate.secretName" $ | quote }}, key: {{ . }} }
  {{- end }}
{{- end }}

{{/* Proxies read their variables once, so this restarts them. */}}
{{- define "toolgate.proxyChecksum" -}}
checksum/secret: {{ list .Values.secrets.token .Values.secrets.memoryKeys | toJson | sha256sum | quote }}
{{- end }}

{{/*
Envoy's limit. It must hold a whole body of 10 MiB, and twice what the filter may write. So it
doesn't fall with bufferLimitBytes, and no upgrade within 10 MiB has to wait for old connections.
*/}}
{{- define "toolgate.envoyLimit" -}}
{{ mul 2 (max .Values.filter.bufferLimitBytes 10485760) }}
{{- end }}

{{/* Takes the root, the callout cluster and the filter's limit. */}}
{{- define "toolgate.policy" -}}
{{- $added := dict "backend_cluster" (index . 1) "buffer_limit_bytes" (index . 2 | int64) -}}
{{- merge $added (index . 0).Values.policy | toYaml -}}
{{- end }}
