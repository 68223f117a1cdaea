{{- if .Values.auth.enabled }}
{{- $auth := .Values.auth }}
{{- $issuer := required "auth.issuer must be the URL of your identity provider" $auth.issuer }}
{{- $args := list "auth" "--issuer" $issuer "--audience" $auth.clientId "--groups-claim" $auth.groupsClaim "--http-host" .Values.listen "--http-port" 8080 }}
{{- range $auth.workloads }}
{{- $args = concat $args (list "--workload" .) }}
{{- end }}
{{- $secrets := dict "LOOPSTEER_AUTH_SEED" "required" }}
{{ include "loopsteer.deployment" (merge (dict "part" "auth" "args" $args "user" "auth" "secrets" $secrets "port" 8080 "metrics" true) .) }}
{{- end }}
