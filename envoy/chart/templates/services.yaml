{{- /* Callouts must not pass through a waypoint, which would scan the verdicts. */}}
{{- $labels := dict "istio.io/use-waypoint" "none" -}}
apiVersion: v1
kind: Service
{{ include "toolgate.metadata" (dict "root" . "labels" (merge (dict "app.kubernetes.io/component" "backend") $labels)) }}
spec:
  selector:
    {{- include "toolgate.backendSelector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ include "toolgate.port" . }}, targetPort: http }
    {{- if .Values.backend.llm }}
    - { name: http-llm, port: 8081, targetPort: http-llm }
    {{- end }}
---
# Each replica's address, for an Envoy that balances by DNS. Istio needs the service above: its
# cluster for a headless one follows a client's connection, and a callout has none.
apiVersion: v1
kind: Service
{{ include "toolgate.metadata" (dict "root" . "suffix" "replicas" "labels" $labels) }}
spec:
  clusterIP: None
  selector:
    {{- include "toolgate.backendSelector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ include "toolgate.port" . }}, targetPort: http }
