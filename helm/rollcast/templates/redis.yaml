{{- if include "rollcast.bundlesRedis" . }}
{{- $of := list . "redis" }}
{{- $own := .Values.redis.bundled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "rollcast.metadata" $of | nindent 2 }}
spec:
  selector:
    {{- include "rollcast.selector" $of | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "rollcast.metadata" $of | nindent 2 }}
spec:
  serviceName: {{ include "rollcast.name" . }}-redis
  replicas: 1
  selector:
    matchLabels:
      {{- include "rollcast.selector" $of | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "rollcast.selector" $of | nindent 8 }}
        {{- include "rollcast.podLabels" $of | nindent 8 }}
    spec:
      {{- include "rollcast.pod" $of | nindent 6 }}
      nodeSelector: {{ $own.nodeSelector | default dict | toJson }}
      tolerations: {{ $own.tolerations | default list | toJson }}
      containers:
        - name: redis
          image: {{ $own.image }}
          {{- include "rollcast.container" . | nindent 10 }}
          # Settings on its standard input, so that the password is in no list of processes.
          command:
            - sh
            - -c
            - |
              exec valkey-server - <<END
              bind $HOST
              dir /data
              appendonly yes
              save ""
              requirepass "$PASSWORD"
              END
          env:
            - {name: HOST, value: 0.0.0.0}
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "rollcast.redisSecret" . }}, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe: {tcpSocket: {port: redis}, periodSeconds: 5}
          livenessProbe: {tcpSocket: {port: redis}, initialDelaySeconds: 30}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {sizeLimit: 16Mi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $own.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests: {storage: {{ $own.size }}}
{{- end }}
