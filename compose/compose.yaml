# Needs a .env file, a kubeconfig and an api-tokens.yaml beside it: see docs/deploying.md.
name: deadhead

x-deadhead: &deadhead
  build: {context: .., dockerfile: compose/Dockerfile}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis: {condition: service_healthy}

x-environment: &environment
  DEADHEAD_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in compose/.env}@redis:6379/0
  DEADHEAD_POLICY: /etc/deadhead/deadhead.yaml

x-with-clusters: &with-clusters
  <<: *deadhead
  environment: &environment-with-clusters
    <<: *environment
    KUBECONFIG: /run/secrets/kubeconfig
    DEADHEAD_HEALTH_HOST: 0.0.0.0
    DEADHEAD_HEALTH_PORT: "9090"
  configs: &policy
    - {source: policy, target: /etc/deadhead/deadhead.yaml}
  secrets: [kubeconfig]
  healthcheck: &healthcheck
    test: [CMD, python, -c, &fetch "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])", "http://127.0.0.1:9090/healthz"]
    interval: 10s
    timeout: 5s
    start_period: 30s

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD}"]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  watcher:
    <<: *with-clusters
    command: [deadhead, watch]

  # Scale with: docker compose up --detach --scale worker=4
  worker:
    <<: *with-clusters
    command: [celery, -A, workers, --quiet, worker]
    environment:
      <<: *environment-with-clusters
      # Without a key the workers start, and hold the deletions that need a backup.
      DEADHEAD_BACKUP_KEY: ${BACKUP_KEY:-}
    stop_grace_period: 2m

  api:
    <<: *deadhead
    command: [deadhead, api, --host=0.0.0.0, --port=8080]
    environment:
      <<: *environment
      DEADHEAD_API_TOKENS_FILE: /run/secrets/api-tokens
    configs: *policy
    secrets: [api-tokens]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8080/healthz"]

  flower:
    <<: *deadhead
    command: [celery, -A, workers, flower, --address=0.0.0.0, --port=5555, --purge_offline_workers=600]
    environment:
      DEADHEAD_REDIS_URL: redis://:${REDIS_PASSWORD}@redis:6379/0
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?set it in compose/.env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:5555/healthcheck"]

configs:
  policy: {file: deadhead.yaml}

secrets:
  kubeconfig: {file: kubeconfig}
  api-tokens: {file: api-tokens.yaml}

volumes:
  redis:
