{{- /* What the cluster must have. Without a cluster, as in `helm template`, nothing is checked. */}}
{{- $values := .Values }}
{{- $known := .Capabilities.APIVersions }}
{{- /* Only a real cluster lists kinds. */}}
{{- if $known.Has "apps/v1/Deployment" }}
{{- $missing := list }}
{{- if and $values.worker.autoscaling.enabled (not $values.actOnly) (not ($known.Has "keda.sh/v1alpha1")) }}
{{- $missing = append $missing "worker.autoscaling needs KEDA" }}
{{- end }}
{{- if and $values.monitoring.serviceMonitor (not ($known.Has "monitoring.coreos.com/v1")) }}
{{- $missing = append $missing "monitoring.serviceMonitor and monitoring.alerts need the Prometheus Operator" }}
{{- end }}
{{- with $missing }}
{{- fail (printf "The cluster lacks CRDs: %s. Install them, or turn those values off." (join "; " .)) }}
{{- end }}
{{- end }}
{{- if and $values.auth.existingSecret (include "rollcast.actTokenOnly" .) }}
{{- with lookup "v1" "Secret" .Release.Namespace $values.auth.existingSecret }}
{{- if not (dig "data" "act-token" "" .) }}
{{- fail (printf "The Act servers need the key act-token in the secret %s. Add it, or set auth.actTokenOnly to false." .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
