# What a cluster's own rules may ask of every pod.
image:
  digest: sha256:1111111111111111111111111111111111111111111111111111111111111111
  gpuDigest: sha256:2222222222222222222222222222222222222222222222222222222222222222
store:
  url: s3://rollcast/customised
  existingSecret: bucket
redis:
  bundled:
    nodeSelector: {pool: storage}
    tolerations: [{key: storage, operator: Exists}]
serviceAccount: {create: false, name: writer}
podLabels: {team: games, tier: batch}
podAnnotations: {owner: games}
priorityClassName: ordinary
extraVolumes: [{name: envs, configMap: {name: envs}}]
extraVolumeMounts: [{name: envs, mountPath: /envs, readOnly: true}]
env: {ROLLCAST_LOG_LEVEL: warning}
act:
  gpu: true
  preload: [pong, npc]
  rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  serviceAnnotations: {balancer: internal}
  serviceAccountName: reader
  storeSecret: bucket-read
  podLabels: {tier: live}
  podAnnotations: {alert: pager}
  priorityClassName: urgent
  env: {ROLLCAST_LOG_LEVEL: debug, CUDA_VISIBLE_DEVICES: 0}
worker:
  rollingUpdate: {maxUnavailable: 50%}
  extraVolumes: [{name: roms, persistentVolumeClaim: {claimName: roms}}]
  extraVolumeMounts: [{name: roms, mountPath: /roms}]
