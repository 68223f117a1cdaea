{{- /* Creates the mirror, which notices and auditors read. It is no hook, since `--wait` would wait for the notifier first. */}}
{{- $args := list "mirror" "--own-account" "--stream-replicas" .Values.nats.streamReplicas }}
{{- $mirror := merge (dict "part" "mirror" "args" $args "user" "mirror") . }}
{{- $pod := include "loopsteer.pod" $mirror }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job's pod cannot be changed, so another pod makes another Job.
  name: {{ include "loopsteer.name" $mirror }}-{{ sha256sum $pod | trunc 8 }}
  labels: {{- include "loopsteer.labels" $mirror | nindent 4 }}
spec:
  backoffLimit: 20
  template: {{- $pod | nindent 4 }}
