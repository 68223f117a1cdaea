{{- if .Values.notify.enabled }}
{{- $args := list "notify" "--js-domain" "mirror" "--http-host" .Values.listen "--http-port" 8080 }}
{{- range .Values.notify.types }}
{{- $args = concat $args (list "--type" .) }}
{{- end }}
{{- $secrets := dict "LOOPSTEER_NOTIFY_TO" "required" "LOOPSTEER_WEBHOOK_SECRET" "optional" }}
{{ include "loopsteer.deployment" (merge (dict "part" "notify" "args" $args "user" "notifier" "secrets" $secrets "port" 8080 "metrics" true) .) }}
{{- end }}
