{{- /* Values that would install, and then not work. */}}
{{- $values := .Values }}
{{- $roles := include "rollcast.roles" . | splitList " " }}
{{- if and (not $values.store.url) (eq $values.store.volume.accessMode "ReadWriteOnce") }}
{{- $fix := "but the store is a ReadWriteOnce volume, which only one node can mount. Set store.url to a bucket, or store.volume.accessMode to ReadWriteMany." }}
{{- range $role := $roles }}
{{- $own := index $values $role }}
{{- if or (gt (int $own.replicas) 1) (dig "autoscaling" "enabled" false $own) }}
{{- fail (printf "%s would have replicas on several nodes, %s" $role $fix) }}
{{- end }}
{{- if or $own.affinity (and (not $values.actOnly) (or $own.gpu (not (deepEqual $own.nodeSelector $values.api.nodeSelector)))) }}
{{- fail (printf "%s would run on another node than the other roles, %s" $role $fix) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $values.actOnly (not (or $values.store.url $values.store.volume.existingClaim)) }}
{{- fail "actOnly has no API to upload to. Set store.url or store.volume.existingClaim to a store that has the policies." }}
{{- end }}
{{- range $role := $roles }}
{{- $update := include "rollcast.rollingUpdate" (index $values $role) | replace "%" "" | fromYaml }}
{{- if not (or $update.maxUnavailable $update.maxSurge) }}
{{- fail (printf "%s.rollingUpdate could replace no pod: maxUnavailable and maxSurge are both 0." $role) }}
{{- end }}
{{- $of := list $ $role }}
{{- $labels := include "rollcast.podLabels" $of | fromYaml }}
{{- range $label, $_ := include "rollcast.selector" $of | fromYaml }}
{{- if hasKey $labels $label }}
{{- fail (printf "podLabels cannot set %s, by which the chart selects its pods." $label) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $values.act.gpu $values.image.digest (not $values.image.gpuDigest) }}
{{- fail "image.digest pins only the CPU image. With act.gpu, set image.gpuDigest too." }}
{{- end }}
{{- if not (include "rollcast.createsAccounts" .) }}
{{- if $values.serviceAccount.annotations }}
{{- fail "serviceAccount.annotations need serviceAccount.create. Annotate the existing account yourself." }}
{{- end }}
{{- range $role := $roles }}
{{- if not (or $values.serviceAccount.name (index $values $role).serviceAccountName) }}
{{- fail (printf "serviceAccount.create is false, so set serviceAccount.name or %s.serviceAccountName." $role) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $role := list "act" "worker" }}
{{- with (index $values $role).autoscaling }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail (printf "%s.autoscaling.minReplicas is above its maxReplicas." $role) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $values.act.autoscaling.enabled (not (dig "requests" "cpu" "" $values.act.resources)) }}
{{- fail "act.autoscaling is a share of act.resources.requests.cpu, which is not set." }}
{{- end }}
{{- if regexMatch ":[^/@]*@" $values.redis.url }}
{{- fail "redis.url would show its password in every pod's description. Use redis.existingSecret." }}
{{- end }}
{{- if and $values.redis.caSecret (not (hasPrefix "rediss" $values.redis.url)) }}
{{- fail "redis.caSecret needs a redis.url that starts with rediss." }}
{{- end }}
{{- if and $values.ingress.enabled (not $values.ingress.host) }}
{{- fail "ingress.enabled needs an ingress.host." }}
{{- end }}
{{- if and $values.monitoring.alerts (not $values.monitoring.serviceMonitor) }}
{{- fail "monitoring.alerts needs monitoring.serviceMonitor, whose labels the rules select by." }}
{{- end }}
