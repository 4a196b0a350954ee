# The Act servers run on other nodes than the rest, so they need a store that all can reach.
store:
  url: s3://rollcast/gpu
  existingSecret: rollcast-bucket
act:
  gpu: true
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 6Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
