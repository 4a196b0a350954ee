# Installs only the Act servers, on a store that something else fills. No Redis is needed.
actOnly: false

image:
  repository: rollcast
  # By default the chart's appVersion. The GPU image has this tag with "-gpu".
  tag: ""
  # Such as sha256:…. Each pins its image, whatever the tag points at.
  digest: ""
  gpuDigest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

auth:
  # A secret with the keys token and act-token, and optionally render-token and manage-token.
  # Without one, the first two are generated and kept through upgrades.
  existingSecret: ""
  # true gives the Act servers only act-token, and false gives them every token. Unset, it is true,
  # except where games may be using another token: with an existingSecret (unless actOnly is set),
  # and in a release whose Act servers already hold the admin token.
  actTokenOnly: null
  # Web pages that may call the servers, such as https://game.example.
  allowOrigins: []

store:
  # Such as s3://bucket/prefix. Without one, the store is the volume below.
  url: ""
  endpoint: ""
  region: ""
  # A secret whose keys become variables, such as AWS_ACCESS_KEY_ID. Leave it out to use the
  # service account. A role's own storeSecret replaces it.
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
  # A secret with the key password.
  existingSecret: ""
  # A secret with the key ca.crt, for a rediss:// server whose certificate is from a private CA.
  caSecret: ""
  bundled:
    image: valkey/valkey:8.1-alpine
    size: 1Gi
    storageClass: ""
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 256Mi}
    nodeSelector: {}
    tolerations: []

act:
  replicas: 1
  # Policies that a replica loads as it starts, such as [pong, npc].
  preload: []
  # The share of agents' episodes to record, such as 0.01.
  record: 0
  # Lets `rollcast policies show` see live traffic. With this or record, the Act servers may write to
  # the volume's folder live/. On a bucket, it is their credentials that decide.
  reportStats: false
  # Streams hand their agents back at this age, and open again at any replica.
  maxConnectionSeconds: 300
  drainSeconds: 20
  serviceType: ClusterIP
  serviceAnnotations: {}
  # Uses the GPU image, and one nvidia.com/gpu per replica.
  gpu: false
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 10, targetCpuPercent: 60}
  resources:
    requests: {cpu: 500m, memory: 384Mi}
    limits: {memory: 2Gi}
  scratchSize: 256Mi
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # api and worker take all the values from here on, too.
  # A rollout with maxUnavailable 0 waits until the cluster has room for one more pod.
  rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  # Bucket credentials for this role alone, as a secret or an existing service account.
  storeSecret: ""
  serviceAccountName: ""
  # These add to the values of the same name below, and win over them.
  env: {}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  extraVolumes: []
  extraVolumeMounts: []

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
  # KEDA scales the workers by how many jobs, and ranges of split jobs, wait or run.
  autoscaling:
    enabled: false
    minReplicas: 0
    maxReplicas: 10
    jobsPerWorker: 2
    # Where KEDA reaches Redis or its sentinels, as host:port. By default, those of redis.url.
    redisAddresses: []
  # These cover two processes, because a worker may run one short job beside a long one.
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
# Volumes and mounts for every role, written as in a pod's spec.
extraVolumes: []
extraVolumeMounts: []
# These two also apply to Valkey and the test pod.
podLabels: {}
priorityClassName: ""

# The account of every role that has no serviceAccountName. Valkey and the test pod never use it.
serviceAccount:
  # With false, name is an existing account.
  create: true
  name: ""
  annotations: {}

tls:
  # A kubernetes.io/tls secret for both ports. It must name the services.
  existingSecret: ""

# The ingress publishes HTTP and the WebSocket, but not /metrics.
# gRPC needs act.serviceType, or a gateway of your own.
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
  # The labels by which your Prometheus selects the monitor and the alerts.
  labels: {}
