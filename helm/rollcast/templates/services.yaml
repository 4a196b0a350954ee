{{- if not .Values.actOnly }}
apiVersion: v1
kind: Service
metadata:
  {{- include "rollcast.metadata" (list . "api") | nindent 2 }}
spec:
  selector:
    {{- include "rollcast.selector" (list . "api") | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rollcast.metadata" (list . "act") | nindent 2 }}
  annotations: {{ .Values.act.serviceAnnotations | default dict | toJson }}
spec:
  type: {{ .Values.act.serviceType }}
  selector:
    {{- include "rollcast.selector" (list . "act") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8000, targetPort: http}
---
# Its name gives every replica's address, so that one client can spread its streams over them.
apiVersion: v1
kind: Service
metadata:
  {{- include "rollcast.metadata" (list . "act-headless") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "rollcast.selector" (list . "act") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
