{{- $values := .Values }}
{{- $oneNode := and (not $values.store.url) (eq $values.store.volume.accessMode "ReadWriteOnce") }}
{{- $scheme := include "rollcast.scheme" . | upper }}
{{- /* How long a server goes on after its pod is marked as ending, while that news spreads. */}}
{{- $notice := 5 }}
{{- $grace := dict "act" (add $notice $values.act.drainSeconds 5) "api" 30 "worker" (add $values.worker.maxJobSeconds 30) }}
{{- range $role := include "rollcast.roles" . | splitList " " }}
{{- $own := index $values $role }}
{{- $of := list $ $role }}
{{- $scales := dig "autoscaling" "enabled" false $own }}
{{- $volumes := include "rollcast.volumes" $of | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rollcast.metadata" $of | nindent 2 }}
spec:
  {{- if not $scales }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      {{- include "rollcast.rollingUpdate" $own | nindent 6 }}
  selector:
    matchLabels:
      {{- include "rollcast.selector" $of | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rollcast.selector" $of | nindent 8 }}
        {{- include "rollcast.podLabels" $of | nindent 8 }}
      {{- with mergeOverwrite dict ($values.podAnnotations | default dict) ($own.podAnnotations | default dict) }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "rollcast.pod" $of | nindent 6 }}
      terminationGracePeriodSeconds: {{ index $grace $role }}
      nodeSelector: {{ toJson $own.nodeSelector }}
      tolerations: {{ toJson $own.tolerations }}
      {{- if $oneNode }}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "rollcast.release" $ | nindent 18 }}
                matchExpressions:
                  - {key: app.kubernetes.io/component, operator: In, values: [act, api, worker]}
      {{- else }}
      affinity: {{ toJson $own.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "rollcast.selector" $of | nindent 14 }}
      {{- end }}
      containers:
        - name: {{ $role }}
          image: {{ include "rollcast.image" (list $ $own.gpu) }}
          {{- include "rollcast.container" $ | nindent 10 }}
          {{- if eq $role "worker" }}
          args: [worker, --probe-port=8000]
          {{- else }}
          args: [serve, --role={{ $role }}]
          {{- end }}
          env:
            {{- include "rollcast.env" $of | trim | nindent 12 }}
          {{- with $own.storeSecret | default $values.store.existingSecret }}
          envFrom:
            - secretRef: {name: {{ . }}}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if eq $role "act" }}
            - {name: grpc, containerPort: 50051}
            {{- end }}
          {{- $alive := printf "{path: /healthz, port: http, scheme: %s}" (ternary "HTTP" $scheme (eq $role "worker")) }}
          startupProbe: {httpGet: {{ $alive }}, periodSeconds: 2, failureThreshold: 90}
          livenessProbe: {httpGet: {{ $alive }}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
          {{- if ne $role "worker" }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec: {command: [sleep, "{{ $notice }}"]}
          {{- end }}
          {{- $gpu := ternary (dict "limits" (dict "nvidia.com/gpu" 1)) dict (not (empty $own.gpu)) }}
          resources: {{ mergeOverwrite $gpu $own.resources | toJson }}
          volumeMounts:
            {{- range $name, $volume := $volumes }}
            - {name: {{ $name }}, mountPath: {{ $volume.mountPath }}, readOnly: {{ $volume.readOnly | default false }}}
            {{- end }}
            {{- if and $volumes.store (or $own.record $own.reportStats) }}
            - {name: store, mountPath: /data/live, subPath: live, readOnly: false}
            {{- end }}
            {{- range include "rollcast.merged" (list "mountPath" $values.extraVolumeMounts $own.extraVolumeMounts) | fromJsonArray }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $name, $volume := $volumes }}
        - {{ set (omit $volume "mountPath" "readOnly") "name" $name | toJson }}
        {{- end }}
        {{- range include "rollcast.merged" (list "name" $values.extraVolumes $own.extraVolumes) | fromJsonArray }}
        - {{ toJson . }}
        {{- end }}
{{- /* A budget on a lone pod would protect nothing. */}}
{{- if or $scales (gt (int $own.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rollcast.metadata" $of | nindent 2 }}
spec:
  maxUnavailable: 25%
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rollcast.selector" $of | nindent 6 }}
{{- end }}
{{- end }}
