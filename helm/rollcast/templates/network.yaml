{{- $name := include "rollcast.name" . }}
{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "rollcast.metadata" (list $ "http") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - {secretName: {{ .tlsSecret }}, hosts: [{{ .host | quote }}]}
  {{- end }}
  rules:
    - host: {{ .host | quote }}
      http:
        paths:
          {{- /* Each route by name, because the prefix / would publish /metrics, which takes no token. */}}
          {{- $paths := dict "/act" "Prefix" "/v2" "Prefix" }}
          {{- if not $.Values.actOnly }}
          {{- $paths = merge $paths (dict "/page" "Prefix" "/policies" "Prefix" "/render-jobs" "Prefix" "/recordings" "Prefix" "/docs" "Prefix") }}
          {{- $paths = merge $paths (dict "/" "Exact" "/healthz" "Exact" "/readyz" "Exact") }}
          {{- /* Some controllers refuse a dot in the other types. */}}
          {{- $paths = set $paths "/openapi.json" "ImplementationSpecific" }}
          {{- end }}
          {{- range $path, $type := $paths }}
          - path: {{ $path }}
            pathType: {{ $type }}
            backend:
              service: {name: {{ $name }}-{{ ternary "act" "api" (has $path (list "/act" "/v2")) }}, port: {name: http}}
          {{- end }}
{{- end }}
{{- end }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
# It selects every pod of the release, so whatever no policy allows is refused.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rollcast.metadata" (list $ "servers") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rollcast.release" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ prepend .from (dict "podSelector" dict) | toJson }}
      ports: [{port: 8000}, {port: 50051}]
{{- if include "rollcast.bundlesRedis" $ }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "rollcast.metadata" (list $ "redis") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "rollcast.selector" (list $ "redis") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from:
        {{- range $role := list "api" "worker" }}
        - podSelector:
            matchLabels:
              {{- include "rollcast.selector" (list $ $role) | nindent 14 }}
        {{- end }}
        {{- if $.Values.worker.autoscaling.enabled }}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ .kedaNamespace }}}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
