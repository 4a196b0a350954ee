{{- $name := include "rollcast.name" . }}
{{- with .Values.act.autoscaling }}
{{- if .enabled }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "rollcast.metadata" (list $ "act") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-act}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .targetCpuPercent }}}
{{- end }}
{{- end }}
{{- with .Values.worker.autoscaling }}
{{- if and .enabled (not $.Values.actOnly) }}
{{- $url := include "rollcast.redisUrl" $ }}
{{- $sentinel := contains "+sentinel" $url }}
{{- $parts := regexReplaceAll "^[^/]*//([^/]*@)?|/?\\?.*$" $url "" | splitList "/" }}
{{- $addresses := list }}
{{- range first $parts | splitList "," }}
{{- $host := regexReplaceAll ":[0-9]+$" . "" }}
{{- $port := regexFind ":[0-9]+$" . | default (ternary ":26379" ":6379" $sentinel) }}
{{- /* KEDA would look a short name up in its own namespace. */}}
{{- if not (regexMatch "[.:]" $host) }}
{{- $host = printf "%s.%s.svc" $host $.Release.Namespace }}
{{- end }}
{{- $addresses = append $addresses (print $host $port) }}
{{- end }}
{{- $addresses = .redisAddresses | default $addresses }}
{{- $secret := include "rollcast.redisSecret" $ }}
{{- $tls := hasPrefix "rediss" $url }}
{{- if or $secret $.Values.redis.caSecret }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "rollcast.metadata" (list $ "worker") | nindent 2 }}
spec:
  secretTargetRef:
    {{- if $secret }}
    - {parameter: password, name: {{ $secret }}, key: password}
    {{- if and $sentinel (not (contains "sentinel_auth=false" $url)) }}
    - {parameter: sentinelPassword, name: {{ $secret }}, key: password}
    {{- end }}
    {{- end }}
    {{- with $.Values.redis.caSecret }}
    - {parameter: ca, name: {{ . }}, key: ca.crt}
    {{- end }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "rollcast.metadata" (list $ "worker") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}-worker}
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  pollingInterval: 10
  advanced:
    # Running jobs count too, or busy workers would be scaled away.
    scalingModifiers: {formula: waiting + running, target: "{{ .jobsPerWorker }}"}
  triggers:
    {{- range $trigger, $key := dict "waiting" "rq:queue:render" "running" "rq:wip:render" }}
    - name: {{ $trigger }}
      type: {{ ternary "redis-sentinel" "redis" $sentinel }}
      metadata:
        {{ ternary "addresses" "address" $sentinel }}: {{ join "," $addresses | quote }}
        {{- if $sentinel }}
        sentinelMaster: {{ index $parts 1 | quote }}
        {{- end }}
        {{- with regexFind "//[^/@]+@" $url }}
        username: {{ trimAll "/@" . | quote }}
        {{- end }}
        databaseIndex: {{ slice (concat $parts (list "" "")) (ternary 2 1 $sentinel) | first | default "0" | quote }}
        enableTLS: {{ $tls | quote }}
        listName: {{ $key | quote }}
        listLength: "1"
      {{- if or $secret $.Values.redis.caSecret }}
      authenticationRef: {name: {{ $name }}-worker}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
