# docs/deployment.md explains each service and variable.
x-container: &container
  build:
    context: .
    args:
      BASE_IMAGE: ${ABDUCE_BASE_IMAGE:-python:3.11-slim-bookworm}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  abduce:
    <<: *container
    ports: ["127.0.0.1:${ABDUCE_PORTS:-8000}:8000"]
    environment:
      ABDUCE_GRAPH: ${ABDUCE_GRAPH:-}
      ABDUCE_API_KEY: ${ABDUCE_API_KEY:-}
      ABDUCE_WORKERS: ${ABDUCE_WORKERS:-1}
      ABDUCE_WRITABLE: ${ABDUCE_WRITABLE:-false}
      # Without an API key, only this machine and the other services have access. The allowed hosts prevent DNS
      # rebinding. The allowed networks exclude the local network, which can reach this port before Docker 28.
      # 192.168.65.1 is the host's address under Docker Desktop.
      ABDUCE_ALLOW_ANONYMOUS: "true"
      ABDUCE_ALLOWED_HOSTS: abduce
      ABDUCE_ALLOWED_NETWORKS: ${ABDUCE_ALLOWED_NETWORKS:-attached 192.168.65.1}
    volumes: ["graphs:/graphs"]
    restart: unless-stopped
    stop_grace_period: 10m

  ingest: &ingest
    <<: *container
    profiles: [ingest]
    entrypoint: [abduce, ingest]
    command: [/data/facts.tsv, --out, "${ABDUCE_GRAPH:-mine}"]
    volumes: ["graphs:/graphs", "${ABDUCE_DATA:-./data}:/data:ro"]
    healthcheck: {disable: true}

  update:
    <<: *ingest
    profiles: [update]
    entrypoint: [abduce, update]
    command: ["${ABDUCE_GRAPH:-mine}", --add, /data/facts.tsv]

  train: &train
    <<: *container
    profiles: [train]
    entrypoint: [abduce, train]
    command: ["${ABDUCE_GRAPH:-mine}"]
    volumes: ["graphs:/graphs"]
    healthcheck: {disable: true}
    stop_grace_period: 2m

  train-gpu:
    <<: *train
    profiles: [train-gpu]
    build:
      context: .
      args:
        BASE_IMAGE: ${ABDUCE_BASE_IMAGE:-python:3.11-slim-bookworm}
        TORCH_INDEX_URL: ""
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  graphs:
