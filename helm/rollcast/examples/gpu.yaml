# The cluster needs NVIDIA's device plugin, and a driver for CUDA 13.
# The Act servers run on other nodes than the rest, so they need a store that all can reach.
store:
  url: s3://rollcast/gpu
  existingSecret: rollcast-bucket
act:
  gpu: true
  storeSecret: rollcast-bucket-read
  # Each pod stops before its replacement starts, so a rollout needs no spare GPU.
  rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  resources:
    requests: {cpu: "2", memory: 2Gi}
    limits: {memory: 6Gi}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
