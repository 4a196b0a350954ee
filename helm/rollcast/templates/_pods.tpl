{{/* Takes the root and a component. Gives the labels that values add to its pods. */}}
{{- define "rollcast.podLabels" -}}
{{- $ := first . }}{{ $own := index $.Values (last .) | default dict }}
{{- with mergeOverwrite dict ($.Values.podLabels | default dict) ($own.podLabels | default dict) }}
{{- toYaml . }}
{{- end }}
{{- end }}

{{/* Takes the root and a component. Gives the pod fields that restricted Pod Security needs. */}}
{{- define "rollcast.pod" -}}
{{- $ := first . }}{{ $own := index $.Values (last .) | default dict }}
{{- $user := ternary 999 10001 (eq (last .) "redis") -}}
serviceAccountName: {{ include "rollcast.account" . | quote }}
{{- with $own.priorityClassName | default $.Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
automountServiceAccountToken: false
# Or each service would add ROLLCAST_* variables of its own.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ $user }}
  runAsGroup: {{ $user }}
  fsGroup: {{ $user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "rollcast.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a role's values. Gives its rolling update, with defaults. */}}
{{- define "rollcast.rollingUpdate" -}}
maxUnavailable: {{ dig "rollingUpdate" "maxUnavailable" 0 . }}
maxSurge: {{ dig "rollingUpdate" "maxSurge" "25%" . }}
{{- end }}

{{/* Takes the root and a role. Gives its plain variables as a map. */}}
{{- define "rollcast.variables" -}}
{{- $ := first . }}{{ $role := last . }}{{ $values := $.Values -}}
ROLLCAST_HOST: 0.0.0.0
ROLLCAST_DATA: {{ $values.store.url | default "/data" }}
ROLLCAST_LOG_FORMAT: json
AWS_ENDPOINT_URL: {{ $values.store.endpoint | quote }}
AWS_REGION: {{ $values.store.region | quote }}
{{- if ne $role "act" }}
{{- $url := include "rollcast.redisUrl" $ }}
{{- if $values.redis.caSecret }}
{{- $url = printf "%s%sssl_ca_certs=/etc/redis-ca/ca.crt" $url (ternary "&" "?" (contains "?" $url)) }}
{{- end }}
ROLLCAST_REDIS_URL: {{ $url | quote }}
ROLLCAST_MAX_JOB_SECONDS: {{ $values.worker.maxJobSeconds }}
{{- end }}
{{- if ne $role "worker" }}
ROLLCAST_ALLOW_ORIGIN: {{ join "," $values.auth.allowOrigins | quote }}
{{- if $values.tls.existingSecret }}
ROLLCAST_TLS_CERT: /etc/tls/tls.crt
ROLLCAST_TLS_KEY: /etc/tls/tls.key
{{- end }}
{{- end }}
{{- if eq $role "api" }}
ROLLCAST_KEEP_JOBS_DAYS: {{ $values.store.keepJobsDays }}
{{- else if eq $role "act" }}
ROLLCAST_DEVICE: {{ ternary "cuda" "cpu" $values.act.gpu }}
ROLLCAST_PRELOAD: {{ join " " $values.act.preload | quote }}
ROLLCAST_RECORD: {{ $values.act.record | default 0 | toJson }}
ROLLCAST_DRAIN_SECONDS: {{ $values.act.drainSeconds }}
ROLLCAST_MAX_CONNECTION_SECONDS: {{ $values.act.maxConnectionSeconds }}
{{- end }}
{{- end }}

{{/* Takes the root and a role. Gives its container's env list. */}}
{{- define "rollcast.env" -}}
{{- $ := first . }}{{ $role := last . -}}
{{- $own := (index $.Values $role).env | default dict }}
{{- range $name, $value := mergeOverwrite (include "rollcast.variables" . | fromYaml) $.Values.env $own }}
{{- /* 0 and false leave a setting of ours at its default. To other programs they are values. */}}
{{- if ternary $value (toString $value) (hasPrefix "ROLLCAST_" $name) }}
{{- /* toJson, because quote would write a large number as 1e+06. */}}
- {name: {{ $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}}
{{- end }}
{{- end }}
{{- include "rollcast.secretEnv" . }}
{{- end }}

{{/* Takes the root and a role. Gives its volumes by name, each with where and how it is mounted. */}}
{{- define "rollcast.volumes" -}}
{{- $ := first . }}{{ $role := last . }}{{ $values := $.Values -}}
scratch:
  mountPath: /tmp
  emptyDir: {sizeLimit: {{ (index $values $role).scratchSize }}}
{{- if not $values.store.url }}
store:
  mountPath: /data
  readOnly: {{ eq $role "act" }}
  persistentVolumeClaim:
    claimName: {{ $values.store.volume.existingClaim | default (printf "%s-store" (include "rollcast.name" $)) }}
{{- end }}
{{- if and $values.tls.existingSecret (ne $role "worker") }}
tls:
  mountPath: /etc/tls
  secret: {secretName: {{ $values.tls.existingSecret }}}
{{- end }}
{{- if and $values.redis.caSecret (ne $role "act") }}
redis-ca:
  mountPath: /etc/redis-ca
  secret: {secretName: {{ $values.redis.caSecret }}}
{{- end }}
{{- end }}
