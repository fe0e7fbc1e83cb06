{{- /* In Istio's ambient mode, traffic arrives on port 15008 and the kubelet's probes from here. */}}
{{- define "toolgate.ambientProbes" -}}
- from:
    - ipBlock: { cidr: 169.254.7.127/32 }
    - ipBlock: { cidr: "fd16:9254:7127:1337:ffff:ffff:ffff:ffff/128" }
{{- end }}
{{- if .Values.networkPolicy.enabled }}
{{- $istio := .Values.istio }}
{{- $isAmbient := and $istio.enabled (eq $istio.dataPlane "waypoint") }}
{{- $peers := .Values.networkPolicy.from }}
{{- range include "toolgate.proxies" . | fromYamlArray }}
{{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .namespace) }}
{{- $peers = append $peers (dict "namespaceSelector" $namespace "podSelector" (dict "matchLabels" .labels)) }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "toolgate.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels:
      {{- include "toolgate.backendSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would let everyone in. */}}
  {{- if $peers }}
  ingress:
    - from:
        {{- toYaml $peers | nindent 8 }}
      ports:
        - port: {{ include "toolgate.port" . }}
        {{- if .Values.backend.llm }}
        - port: 8081
        {{- end }}
        {{- if $isAmbient }}
        - port: 15008
    {{- include "toolgate.ambientProbes" . | nindent 4 }}
        {{- end }}
  {{- end }}
{{- if .Values.valkey.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "toolgate.metadata" (dict "root" . "suffix" "valkey") }}
spec:
  podSelector:
    matchLabels:
      {{- include "toolgate.valkeySelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "toolgate.backendSelector" . | nindent 14 }}
      ports:
        - port: 6379
        {{- if $isAmbient }}
        - port: 15008
    {{- include "toolgate.ambientProbes" . | nindent 4 }}
        {{- end }}
{{- end }}
{{- end }}
