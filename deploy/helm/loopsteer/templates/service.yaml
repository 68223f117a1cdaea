{{- /* The replicas take their requests from NATS, so they need no Service. */}}
{{- $args := list "serve" "--stream-replicas" .Values.nats.streamReplicas "--http-host" .Values.listen "--http-port" 8080 }}
{{- with .Values.service.turnRetention }}
{{- $args = concat $args (list "--turn-retention" .) }}
{{- end }}
{{ include "loopsteer.deployment" (merge (dict "part" "service" "args" $args "user" "service" "port" 8080 "metrics" true) .) }}
