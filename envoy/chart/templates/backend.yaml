{{- $name := include "toolgate.name" . }}
{{- $port := include "toolgate.port" . }}
{{- $backend := .Values.backend }}
{{- $files := dict }}
{{- with $backend.calibration }}{{ $_ := set $files "calibration.json" (toJson .) }}{{ end }}
{{- with and $backend.llm .Values.policy.memory }}{{ $_ := set $files "memory.json" (toJson .) }}{{ end }}
{{- $resources := deepCopy .Values.resources }}
{{- if eq $backend.device "cuda" }}{{ $_ := merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
{{ include "toolgate.metadata" (dict "root" .) }}
automountServiceAccountToken: false
{{- if $files }}
---
apiVersion: v1
kind: ConfigMap
{{ include "toolgate.metadata" (dict "root" .) }}
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "toolgate.metadata" (dict "root" .) }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicaCount }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "toolgate.backendSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "toolgate.backendSelector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ list $files .Values.secrets | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      # A service named toolgate would otherwise set TOOLGATE_PORT and the like.
      enableServiceLinks: false
      # The sleep below, and the deadline of the largest result.
      terminationGracePeriodSeconds: 500
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
      {{- with get $.Values $key }}{{ dict $key . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: backend
          image: {{ include "toolgate.image" (list .Values.image "image" .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=0.0.0.0:{{ $port }}
            - --device={{ $backend.device }}
            - --max-tier={{ $backend.maxTier }}
            - --queue={{ $backend.queueMiB }}
            {{- if $backend.calibration }}
            - --calibration=/etc/toolgate/calibration.json
            {{- end }}
            {{- if $backend.audit }}
            - --audit=-
            {{- end }}
            {{- if $backend.review }}
            - --review-listen=127.0.0.1:9201
            {{- end }}
            {{- if $backend.quarantine }}
            - --quarantine=/tmp/quarantine
            {{- end }}
            {{- with $backend.llm }}
            - {{ print "--llm=" . | quote }}
            - --llm-listen=0.0.0.0:8081
            {{- end }}
            {{- if hasKey $files "memory.json" }}
            - --memory=/etc/toolgate/memory.json
            {{- end }}
            {{- with $backend.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          envFrom:
            - secretRef: { name: {{ include "toolgate.secretName" . | quote }} }
          {{- if or .Values.valkey.enabled $backend.otlpEndpoint $backend.extraEnv }}
          env:
            {{- if .Values.valkey.enabled }}
            - name: TOOLGATE_VALKEY_URL
              value: redis://:$(VALKEY_PASSWORD)@{{ $name }}-valkey:6379
            {{- end }}
            {{- with $backend.otlpEndpoint }}
            - name: OTEL_EXPORTER_OTLP_ENDPOINT
              value: {{ quote . }}
            {{- end }}
            {{- with $backend.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- end }}
          ports:
            - { name: http, containerPort: {{ $port }} }
            {{- if $backend.llm }}
            - { name: http-llm, containerPort: 8081 }
            {{- end }}
          startupProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Proxies that find replicas through DNS may call for 30 s more.
            preStop:
              sleep: { seconds: 40 }
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            {{- include "toolgate.confined" . | nindent 12 }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            {{- if $files }}
            - { name: config, mountPath: /etc/toolgate, readOnly: true }
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        {{- if $files }}
        - { name: config, configMap: { name: {{ $name }} } }
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "toolgate.metadata" (dict "root" .) }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "toolgate.backendSelector" . | nindent 6 }}
{{- if .Values.autoscaling.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "toolgate.metadata" (dict "root" .) }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ $name }} }
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: toolgate_queued_bytes }
        target:
          type: AverageValue
          averageValue: {{ int64 .Values.autoscaling.targetQueuedBytes | quote }}
{{- end }}
