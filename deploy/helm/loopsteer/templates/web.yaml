{{- if .Values.web.enabled }}
{{- /* The console has no NATS user: each person brings their own login. */}}
{{- $args := list "web" "--host" .Values.listen "--port" 8800 "--public-url" .Values.web.publicUrl }}
{{- $secrets := dict }}
{{- if .Values.auth.enabled }}
{{- $args = concat $args (list "--issuer" .Values.auth.issuer "--client-id" .Values.auth.clientId) }}
{{- $secrets = dict "LOOPSTEER_CLIENT_SECRET" "optional" }}
{{- end }}
{{- $web := merge (dict "part" "web" "args" $args "secrets" $secrets "port" 8800) . }}
{{ include "loopsteer.deployment" $web }}
---
apiVersion: v1
kind: Service
metadata: {{- include "loopsteer.metadata" $web | nindent 2 }}
spec:
  selector: {{- include "loopsteer.selector" $web | nindent 4 }}
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 8800, targetPort: http }
{{- with .Values.web.ingress }}
{{- if .enabled }}
{{- $host := (urlParse $.Values.web.publicUrl).hostname | lower }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "loopsteer.metadata" $web | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tlsSecret }}
  tls:
    - { hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "loopsteer.name" $web }}, port: { name: http } }
{{- end }}
{{- end }}
{{- end }}
