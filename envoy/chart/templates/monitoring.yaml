{{- $monitoring := .Values.monitoring }}
{{- $place := dict "root" . "labels" $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "toolgate.metadata" $place }}
spec:
  selector:
    matchLabels:
      {{- include "toolgate.backendSelector" . | nindent 6 }}
  endpoints:
    - { port: http, path: /metrics, interval: 15s }
{{- end }}
{{- if $monitoring.podMonitor }}
{{- range include "toolgate.proxies" . | fromYamlArray }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "toolgate.metadata" (merge (dict "suffix" .platform) $place) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .namespace }}]
  selector:
    matchLabels: {{ toJson .labels }}
  podMetricsEndpoints:
    - port: {{ .port }}
      path: /stats/prometheus
      metricRelabelings:
        - { action: keep, sourceLabels: [__name__], regex: toolgate_.+ }
{{- end }}
{{- end }}
{{- if $monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "toolgate.metadata" $place }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "toolgate.metadata" (dict "root" . "suffix" "dashboard" "labels" (dict "grafana_dashboard" "1")) }}
data:
  toolgate.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
