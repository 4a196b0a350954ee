# One machine:  ROLLCAST_TOKEN=$(openssl rand -hex 16) docker compose up --scale worker=2
x-rollcast: &rollcast
  image: rollcast
  volumes: [store:/data]
  tmpfs: [/tmp]
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped

services:
  server:
    <<: *rollcast
    build: .
    command: [serve, --workers=0]
    environment:
      ROLLCAST_REDIS_URL: redis://queue
      ROLLCAST_TOKEN: ${ROLLCAST_TOKEN:?Choose a token}
    depends_on: [queue]
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:50051:50051"]

  worker:
    <<: *rollcast
    # It uses the image that the server builds. Two builds of one tag would collide.
    pull_policy: never
    command: [worker]
    environment:
      ROLLCAST_REDIS_URL: redis://queue
    depends_on: [queue, server]
    stop_grace_period: 1m

  # It saves nothing: the server fills it again from the store.
  queue:
    image: valkey/valkey:8.1-alpine
    command: [valkey-server, --save, ""]
    restart: unless-stopped

volumes:
  store:
