# Act servers near the games. Another install, or `rollcast serve`, fills the bucket.
actOnly: true
store:
  url: s3://rollcast/production
  region: eu-west-1
  existingSecret: rollcast-bucket-read
act:
  replicas: 2
  preload: [npc]
