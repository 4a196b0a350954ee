{{- $name := include "rollcast.name" . }}
{{- $tls := .Values.tls.existingSecret }}
{{- $of := list . "smoke" }}
{{- $beside := ternary .Values.api .Values.act (not .Values.actOnly) }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "rollcast.metadata" $of | nindent 2 }}
    {{- include "rollcast.podLabels" $of | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "rollcast.pod" $of | nindent 2 }}
  nodeSelector: {{ toJson $beside.nodeSelector }}
  tolerations: {{ toJson $beside.tolerations }}
  restartPolicy: Never
  activeDeadlineSeconds: 280
  containers:
    - name: smoke
      image: {{ include "rollcast.image" (list . (and .Values.actOnly .Values.act.gpu)) }}
      {{- include "rollcast.container" . | nindent 6 }}
      command: [python, -c, {{ .Files.Get "files/smoke.py" | quote }}]
      env:
        - {name: ACT_ADDRESS, value: "{{ $name }}-act-headless.{{ .Release.Namespace }}.svc:50051"}
        - name: ACT_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ include "rollcast.tokenSecret" . }}, key: {{ if include "rollcast.actTokenOnly" . }}act-{{ end }}token}
        {{- if not .Values.actOnly }}
        - {name: API_URL, value: "{{ include "rollcast.scheme" . }}://{{ $name }}-api.{{ .Release.Namespace }}.svc:8000"}
        - name: ROLLCAST_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ include "rollcast.tokenSecret" . }}, key: token}
        {{- end }}
        {{- if $tls }}
        - {name: TLS_CA, value: /etc/tls/ca.crt}
        {{- end }}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 512Mi}
      volumeMounts:
        - {name: scratch, mountPath: /tmp}
        {{- if $tls }}
        - {name: tls, mountPath: /etc/tls}
        {{- end }}
  volumes:
    - {name: scratch, emptyDir: {sizeLimit: 64Mi}}
    {{- if $tls }}
    - name: tls
      secret: {secretName: {{ $tls }}, optional: true, items: [{key: ca.crt, path: ca.crt}]}
    {{- end }}
