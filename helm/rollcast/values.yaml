image:
  repository: rollcast
  # By default the chart's appVersion. The GPU image has this tag with "-gpu".
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # With the key token, and if you like act-token, render-token and manage-token.
  # Without one, a token is generated and kept through upgrades.
  existingSecret: ""
  # Web pages that may call the servers, such as https://game.example.
  allowOrigins: []

store:
  # Such as s3://bucket/prefix. Without one, the store is the volume below.
  url: ""
  endpoint: ""
  region: ""
  # Its keys become variables, such as AWS_ACCESS_KEY_ID. Leave it out to use the service account.
  existingSecret: ""
  # Ended jobs are removed at this age, with their videos. 0 keeps them for ever.
  keepJobsDays: 0
  volume:
    # ReadWriteOnce holds every pod to one node, and each role to one replica.
    accessMode: ReadWriteOnce
    size: 20Gi
    storageClass: ""
    existingClaim: ""

redis:
  # redis://, rediss:// or redis+sentinel://, with no password in it. Without one, Valkey runs here.
  url: ""
  # With the key password.
  existingSecret: ""
  # With the key ca.crt, for rediss:// under a private authority.
  caSecret: ""
  bundled:
    image: valkey/valkey:8.1-alpine
    size: 1Gi
    storageClass: ""
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 256Mi}

act:
  replicas: 1
  # Streams hand their agents back at this age, and open again at any replica.
  maxConnectionSeconds: 300
  drainSeconds: 20
  serviceType: ClusterIP
  # Uses the GPU image, and one nvidia.com/gpu a replica.
  gpu: false
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, targetCpuPercent: 60}
  resources:
    requests: {cpu: 500m, memory: 384Mi}
    limits: {memory: 2Gi}
  scratchSize: 256Mi
  nodeSelector: {}
  tolerations: []
  affinity: {}

api:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # Uploads wait here while they are checked.
  scratchSize: 2Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  replicas: 1
  # A worker that is told to stop has this long, and a little more, to finish its job.
  maxJobSeconds: 3600
  # Through KEDA, on the jobs that wait and those that run.
  autoscaling: {enabled: false, minReplicas: 0, maxReplicas: 10, jobsPerWorker: 2}
  resources:
    requests: {cpu: 500m, memory: 384Mi}
    limits: {memory: 2Gi}
  # A job's videos are made here.
  scratchSize: 10Gi
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Any other setting, for every role, such as ROLLCAST_MAX_EPISODES: "500".
env: {}
podAnnotations: {}
serviceAccount:
  annotations: {}

tls:
  # A kubernetes.io/tls secret for both ports. It must name the services.
  existingSecret: ""

# For HTTP and the WebSocket. gRPC needs act.serviceType, or a gateway of your own.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  tlsSecret: ""

networkPolicy:
  enabled: false
  # Peers that may call, beside this namespace: games, the ingress controller, Prometheus.
  from: []
  # Where KEDA runs, if it watches the bundled Valkey.
  kedaNamespace: keda

monitoring:
  # The first two need the Prometheus Operator, and the third Grafana's sidecar.
  serviceMonitor: false
  alerts: false
  dashboard: false
  # What your Prometheus selects them by.
  labels: {}
