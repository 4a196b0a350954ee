{{- if include "rollcast.createsAccounts" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata := include "rollcast.metadata" (list . "account") | fromYaml }}
  {{- set $metadata "name" (include "rollcast.sharedAccount" .) | toYaml | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rollcast.metadata" (list . "unprivileged") | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
{{- $name := printf "%s-generated" (include "rollcast.name" .) }}
{{- if has $name (list (include "rollcast.tokenSecret" .) (include "rollcast.redisSecret" .)) }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- /* The secret wins over env, so a generated act token would replace one that is given there. */}}
{{- with .Values.env.ROLLCAST_ACT_TOKEN }}
{{- $_ := set $earlier "act-token" (toString . | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "rollcast.metadata" (list . "generated") | nindent 2 }}
data:
  {{- range $key := list "token" "act-token" "password" }}
  {{ $key }}: {{ get $earlier $key | default (randAlphaNum 40 | b64enc) }}
  {{- end }}
{{- end }}
