{{/* Empty when the roles share an existing service account. */}}
{{- define "rollcast.createsAccounts" -}}
{{ if ne (toString .Values.serviceAccount.create) "false" }}true{{ end }}
{{- end }}

{{- define "rollcast.sharedAccount" -}}
{{ .Values.serviceAccount.name | default (printf "%s-account" (include "rollcast.name" .)) }}
{{- end }}

{{/* Takes the root and a component. Gives its service account. Only the roles get one for the bucket. */}}
{{- define "rollcast.account" -}}
{{- $ := first . }}{{ $component := last . }}
{{- if has $component (list "act" "api" "worker") }}
{{- (index $.Values $component).serviceAccountName | default (include "rollcast.sharedAccount" $) }}
{{- else if include "rollcast.createsAccounts" $ }}
{{- include "rollcast.name" $ }}-unprivileged
{{- else -}}
default
{{- end }}
{{- end }}

{{/* Empty when the Act servers hold every token. values.yaml gives the rule. */}}
{{- define "rollcast.actTokenOnly" -}}
{{- $only := .Values.auth.actTokenOnly }}
{{- if not (kindIs "bool" $only) }}
{{- $only = or .Values.actOnly (not .Values.auth.existingSecret) }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-act" (include "rollcast.name" .)) }}
{{- range dig "spec" "template" "spec" "containers" list $running }}
{{- range .env }}
{{- if eq .name "ROLLCAST_TOKEN" }}{{ $only = false }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- if $only }}true{{ end }}
{{- end }}

{{/* Takes the root and a role. Gives the variables that come from secrets. */}}
{{- define "rollcast.secretEnv" -}}
{{- $ := first . }}{{ $role := last . }}
{{- if and (ne $role "act") (include "rollcast.redisSecret" $) }}
- name: ROLLCAST_REDIS_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ include "rollcast.redisSecret" $ }}, key: password}
{{- end }}
{{- if ne $role "worker" }}
{{- $keys := list "token" "act-token" "render-token" "manage-token" }}
{{- if and (eq $role "act") (include "rollcast.actTokenOnly" $) }}
{{- $keys = list "act-token" }}
{{- end }}
{{- range $key := $keys }}
- name: ROLLCAST_{{ $key | upper | replace "-" "_" }}
  valueFrom:
    secretKeyRef: {name: {{ include "rollcast.tokenSecret" $ }}, key: {{ $key }}, optional: {{ ne $key (first $keys) }}}
{{- end }}
{{- end }}
{{- end }}
