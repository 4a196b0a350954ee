# The cluster needs KEDA, the Prometheus Operator, metrics-server and an ingress controller.
image:
  repository: registry.example/rollcast
auth:
  existingSecret: rollcast-tokens
  actTokenOnly: true
store:
  url: s3://rollcast/production
  region: eu-west-1
  existingSecret: rollcast-bucket
  keepJobsDays: 30
redis:
  url: rediss://redis.example:6380/0
  existingSecret: rollcast-redis-password
act:
  storeSecret: rollcast-bucket-read
  autoscaling: {enabled: true}
api:
  replicas: 2
worker:
  autoscaling: {enabled: true}
ingress:
  enabled: true
  host: rollcast.example
  tlsSecret: rollcast-example-tls
networkPolicy:
  enabled: true
  from:
    - namespaceSelector:
        matchExpressions:
          - {key: kubernetes.io/metadata.name, operator: In, values: [games, ingress, monitoring]}
monitoring: {serviceMonitor: true, alerts: true, dashboard: true}
