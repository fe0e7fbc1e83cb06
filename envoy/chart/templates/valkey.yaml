{{- define "toolgate.valkeySelector" -}}
{{ include "toolgate.selector" . }}
app.kubernetes.io/component: valkey
{{- end }}
{{- if .Values.valkey.enabled -}}
apiVersion: apps/v1
kind: Deployment
{{ include "toolgate.metadata" (dict "root" . "suffix" "valkey") }}
spec:
  replicas: 1
  # Two at once would each hold some of the pools.
  strategy: { type: Recreate }
  selector:
    matchLabels:
      {{- include "toolgate.valkeySelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolgate.valkeySelector" . | nindent 8 }}
      annotations:
        checksum/secret: {{ sha256sum .Values.secrets.valkeyPassword | quote }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.imagePullSecrets }}{{ dict "imagePullSecrets" . | toYaml | nindent 6 }}{{ end }}
      containers:
        - name: valkey
          image: {{ .Values.valkey.image | quote }}
          command: [valkey-server]
          args:
            - --requirepass
            - $(VALKEY_PASSWORD)
            - --save
            - ""
            - --maxmemory
            - {{ .Values.valkey.maxMemory | quote }}
            - --maxmemory-policy
            - volatile-ttl
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: { name: {{ include "toolgate.secretName" . | quote }}, key: VALKEY_PASSWORD }
          ports:
            - { name: tcp-valkey, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: tcp-valkey }
          resources:
            {{- toYaml .Values.valkey.resources | nindent 12 }}
          securityContext:
            {{- include "toolgate.confined" . | nindent 12 }}
---
apiVersion: v1
kind: Service
{{ include "toolgate.metadata" (dict "root" . "suffix" "valkey" "labels" (dict "istio.io/use-waypoint" "none")) }}
spec:
  selector:
    {{- include "toolgate.valkeySelector" . | nindent 4 }}
  ports:
    - { name: tcp-valkey, port: 6379, targetPort: tcp-valkey }
{{- end }}
