{{/*
What the parts have in common. Each of these takes the chart's context with these keys added:

  part     its name, which is also its section of the values
  args     its command line
  user     its NATS user, if it has one
  secrets  its variables that come from the Secret, each "required" or "optional"
  port     where it answers probes
  metrics  whether it serves /metrics there too
*/}}

{{- define "loopsteer.name" -}}
{{ .Release.Name | trunc 40 | trimSuffix "-" }}-{{ .part }}
{{- end }}

{{- define "loopsteer.selector" -}}
app.kubernetes.io/name: loopsteer
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "loopsteer.labels" -}}
{{ include "loopsteer.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "loopsteer.metadata" -}}
name: {{ include "loopsteer.name" . }}
labels: {{- include "loopsteer.labels" . | nindent 2 }}
{{- end }}

{{- define "loopsteer.pod" -}}
metadata:
  labels: {{- include "loopsteer.labels" . | nindent 4 }}
  annotations:
    {{- if .metrics }}
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ .port | quote }}
    {{- end }}
    {{- range $name, $value := .Values.podAnnotations }}
    {{ $name | quote }}: {{ $value | quote }}
    {{- end }}
spec:
  restartPolicy: {{ if .port }}Always{{ else }}OnFailure{{ end }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    seccompProfile: { type: RuntimeDefault }
  imagePullSecrets:
    {{- range .Values.image.pullSecrets }}
    - name: {{ quote . }}
    {{- end }}
  nodeSelector: {{ toJson .Values.nodeSelector }}
  tolerations: {{ toJson .Values.tolerations }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "loopsteer.selector" . | nindent 10 }}
  containers:
    - {{- include "loopsteer.container" . | nindent 6 }}
  volumes:
    - { name: tmp, emptyDir: {} }
    {{- with .Values.nats.caSecret }}
    - name: nats-ca
      secret: { secretName: {{ quote . }}, items: [{ key: ca.crt, path: ca.crt }] }
    {{- end }}
{{- end }}

{{- define "loopsteer.container" -}}
name: {{ .part }}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
command: [loopsteer]
args: {{ toStrings .args | toJson }}
env:
  - { name: NATS_URL, value: {{ quote .Values.nats.url }} }
  {{- with .user }}
  - { name: NATS_USER, value: {{ . }} }
  - name: NATS_PASSWORD
    valueFrom:
      secretKeyRef: { name: {{ quote $.Values.secret }}, key: {{ upper . }}_PASSWORD }
  {{- end }}
  {{- range $name, $need := .secrets }}
  - name: {{ $name }}
    valueFrom:
      secretKeyRef: { name: {{ quote $.Values.secret }}, key: {{ $name }}, optional: {{ eq $need "optional" }} }
  {{- end }}
  {{- if .Values.nats.caSecret }}
  - { name: NATS_CA, value: /etc/nats-ca/ca.crt }
  {{- end }}
  {{- range $name, $value := .Values.env }}
  - { name: {{ quote $name }}, value: {{ quote $value }} }
  {{- end }}
{{- if .port }}
ports:
  - { name: http, containerPort: {{ .port }} }
startupProbe:
  httpGet: { path: /healthz, port: http }
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: { path: /healthz, port: http }
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: { path: /readyz, port: http }
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
resources: {{ toJson (get .Values .part).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  - { name: tmp, mountPath: /tmp }
  {{- if .Values.nats.caSecret }}
  - { name: nats-ca, mountPath: /etc/nats-ca, readOnly: true }
  {{- end }}
{{- end }}

{{- define "loopsteer.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "loopsteer.metadata" . | nindent 2 }}
spec:
  replicas: {{ (get .Values .part).replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "loopsteer.selector" . | nindent 6 }}
  template: {{- include "loopsteer.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "loopsteer.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "loopsteer.selector" . | nindent 6 }}
{{- end }}
