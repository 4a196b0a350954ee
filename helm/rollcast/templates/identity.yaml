apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rollcast.metadata" (list . "account") | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- $name := printf "%s-generated" (include "rollcast.name" .) }}
{{- if has $name (list (include "rollcast.tokenSecret" .) (include "rollcast.redisSecret" .)) }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "rollcast.metadata" (list . "generated") | nindent 2 }}
data:
  {{- range $key := list "token" "password" }}
  {{ $key }}: {{ get $earlier $key | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}
