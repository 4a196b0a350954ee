{{/*
`helm upgrade --reuse-values` does not apply this chart's defaults, so every template must work
when a value that an earlier chart lacked is missing.
*/}}

{{- define "rollcast.name" -}}
{{- ternary .Release.Name (printf "%s-rollcast" .Release.Name) (contains "rollcast" .Release.Name) | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* The installed roles, with spaces between them. */}}
{{- define "rollcast.roles" -}}
act{{ if not .Values.actOnly }} api worker{{ end }}
{{- end }}

{{- define "rollcast.release" -}}
app.kubernetes.io/name: rollcast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a component. Gives the labels that select its pods. */}}
{{- define "rollcast.selector" -}}
{{ include "rollcast.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and a component. Gives the name, namespace and labels of its objects. */}}
{{- define "rollcast.metadata" -}}
{{- $ := first . -}}
name: {{ include "rollcast.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "rollcast.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{/* Takes the root and whether it is the GPU image. Gives the image's reference. */}}
{{- define "rollcast.image" -}}
{{- $ := first . }}{{ $gpu := not (empty (last .)) }}{{ $image := $.Values.image -}}
{{ $image.repository }}:{{ $image.tag | default $.Chart.AppVersion }}{{ if $gpu }}-gpu{{ end }}
{{- with ternary $image.gpuDigest $image.digest $gpu }}@{{ . }}{{ end }}
{{- end }}

{{- define "rollcast.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-generated" (include "rollcast.name" .)) }}
{{- end }}

{{/* Empty unless Valkey runs in this release. */}}
{{- define "rollcast.bundlesRedis" -}}
{{ if not (or .Values.redis.url .Values.actOnly) }}true{{ end }}
{{- end }}

{{/* Empty for an outside Redis that has no password. */}}
{{- define "rollcast.redisSecret" -}}
{{ .Values.redis.existingSecret | default (ternary "" (printf "%s-generated" (include "rollcast.name" .)) (empty (include "rollcast.bundlesRedis" .))) }}
{{- end }}

{{- define "rollcast.redisUrl" -}}
{{ .Values.redis.url | default (printf "redis://%s-redis.%s.svc:6379" (include "rollcast.name" .) .Release.Namespace) }}
{{- end }}

{{- define "rollcast.scheme" -}}
{{ ternary "https" "http" (ne .Values.tls.existingSecret "") }}
{{- end }}

{{/* Takes a key and two lists, and joins them as JSON. Of items with one key, the later stays. */}}
{{- define "rollcast.merged" -}}
{{- $key := first . }}{{ $byKey := dict }}{{ $merged := list }}
{{- range concat (index . 1 | default list) (index . 2 | default list) }}
{{- $_ := set $byKey (get . $key) . }}
{{- end }}
{{- range $byKey }}{{ $merged = append $merged . }}{{ end }}
{{- toJson $merged }}
{{- end }}
