{{- if not .Values.existingSecret }}
{{- $secrets := .Values.secrets }}
{{- $forProxies := include "toolgate.proxyVariables" . | fromJsonArray }}
{{- $_ := required "set secrets.token or existingSecret" $secrets.token }}
{{- if or .Values.backend.llm (has "TOOLGATE_MEMORY_KEYS" $forProxies) }}
{{- $_ := required "a memory route or the vote needs secrets.memoryKeys" $secrets.memoryKeys }}
{{- end }}
{{- if .Values.backend.review }}
{{- $_ := required "backend.review needs secrets.reviewToken" $secrets.reviewToken }}
{{- end }}
{{- if .Values.valkey.enabled }}
{{- $_ := required "valkey.enabled needs secrets.valkeyPassword" $secrets.valkeyPassword }}
{{- else if and .Values.backend.llm (or .Values.autoscaling.enabled (gt (int .Values.replicaCount) 1)) }}
{{- $_ := required "the vote on several replicas needs valkey.enabled or secrets.valkeyUrl" $secrets.valkeyUrl }}
{{- end }}
{{- $variables := dict
  "TOOLGATE_TOKEN" $secrets.token
  "TOOLGATE_MEMORY_KEYS" $secrets.memoryKeys
  "TOOLGATE_REVIEW_TOKEN" $secrets.reviewToken
  "TOOLGATE_VALKEY_URL" $secrets.valkeyUrl
  "VALKEY_PASSWORD" $secrets.valkeyPassword }}
{{- $namespaces := list .Release.Namespace }}
{{- range include "toolgate.proxies" . | fromYamlArray }}{{ $namespaces = append $namespaces .namespace }}{{ end }}
{{- range $namespace := uniq $namespaces }}
---
apiVersion: v1
kind: Secret
{{ include "toolgate.metadata" (dict "root" $ "namespace" $namespace) }}
data:
  {{- range $name, $value := $variables }}
  {{- if and $value (or (eq $namespace $.Release.Namespace) (has $name $forProxies)) }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
