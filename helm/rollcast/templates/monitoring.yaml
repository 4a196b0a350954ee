{{- $name := include "rollcast.name" . }}
{{- with .Values.monitoring }}
{{- $labels := ternary (toYaml .labels) "" (not (empty .labels)) }}
{{- if .serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "rollcast.metadata" (list $ "servers") | nindent 2 }}
    {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "rollcast.release" $ | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ include "rollcast.scheme" $ }}
      {{- if $.Values.tls.existingSecret }}
      tlsConfig:
        serverName: {{ $name }}-{{ if $.Values.actOnly }}act{{ else }}api{{ end }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ $.Values.tls.existingSecret }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "rollcast.metadata" (list $ "alerts") | nindent 2 }}
    {{- $labels | nindent 4 }}
spec:
  {{- $release := printf "namespace=%q, service=~\"%s-(act|api)\"" $.Release.Namespace $name }}
  {{- $groups := ($.Files.Get "files/alerts.yaml" | replace "RELEASE" $release | fromYaml).groups }}
  groups:
    {{- if $.Values.actOnly }}{{ $groups = initial $groups }}{{ end }}
    {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rollcast.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  rollcast.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
