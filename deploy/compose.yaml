# A federation of six sites, one of them a poisoner: docker compose -f deploy/compose.yaml up
name: fedwarden

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  mem_limit: 1g

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  # Passed on where they are set.
  args: [PYTHON_IMAGE, PIP_NO_INDEX, TORCH_INDEX]

x-environment: &environment
  FEDWARDEN_LOG__FORMAT: text
  OMP_NUM_THREADS: 1
  OPENBLAS_NUM_THREADS: 1

x-service: &service
  <<: *confined
  restart: unless-stopped
  stop_grace_period: 30s
  tmpfs: [/tmp]
  networks: [backend]
  configs: [fedwarden.toml]
  environment: &service-environment
    <<: *environment
    FEDWARDEN_CONFIG: /fedwarden.toml
    # For the probe, which so needs no certificate when the settings turn TLS on.
    FEDWARDEN_AGGREGATOR__HEALTH_LISTEN: 127.0.0.1:50060
    FEDWARDEN_DETECTOR__HEALTH_LISTEN: 127.0.0.1:50060
    FEDWARDEN_REPUTATION__HEALTH_LISTEN: 127.0.0.1:50060
    # On a volume, since /tmp is memory.
    FEDWARDEN_DETECTOR__SPOOL_DIR: /var/lib/fedwarden/spool
    # Passed on where they are set.
    FEDWARDEN_WEBHOOK__URL:
    FEDWARDEN_WEBHOOK__SECRET:

x-health: &health
  interval: 10s
  timeout: 30s
  start_period: 3m
  test: [CMD, python, /opt/fedwarden/probe.py, "127.0.0.1:50060"]

x-site: &site
  <<: *confined
  image: fedwarden:${TAG:-local}
  pull_policy: never
  entrypoint: [fedwarden, demo, site, --sites=6, --poisoners=1, --faulty=0, --pause=1]
  restart: on-failure
  tmpfs: [/tmp]
  networks: [sites]
  depends_on: [aggregator]
  environment:
    <<: *environment
    FEDWARDEN_WORKER__AGGREGATOR: aggregator:50050
    FEDWARDEN_WORKER__INSECURE: "true" # Their network is private.

services:
  redis:
    <<: *confined
    image: ${REDIS_IMAGE:-redis:8}
    user: redis
    entrypoint: [redis-server]
    # A verdict is on disk before it is returned. A full Redis refuses writes, and is not killed.
    command: [--dir, /data, --appendonly, "yes", --appendfsync, always, --maxmemory, 750mb,
              --maxmemory-policy, noeviction, --protected-mode, "no"]
    restart: unless-stopped
    networks: [store]
    volumes: [redis:/data]
    healthcheck: {<<: *health, test: [CMD, redis-cli, -e, ping]}

  reputation:
    <<: *service
    image: fedwarden-slim:${TAG:-local}
    build: {<<: *build, target: slim}
    command: [serve, reputation]
    networks: [backend, store]
    depends_on: [redis]
    healthcheck: *health

  detector:
    <<: *service
    image: fedwarden:${TAG:-local}
    build: {<<: *build, target: full}
    command: [serve, detector]
    ports: ["127.0.0.1:${DETECTOR_PORT-50051}:50051"]
    volumes: [spool:/var/lib/fedwarden]
    depends_on: [reputation]
    healthcheck: *health

  # Runs the model's factory once, so that the aggregator needs neither torch nor the code.
  initial-model:
    <<: *service
    image: fedwarden:${TAG:-local}
    pull_policy: never
    entrypoint: [sh, -c, test -e initial.safetensors || fedwarden export --initial initial.safetensors]
    restart: "no"
    volumes: [aggregator:/var/lib/fedwarden]

  aggregator:
    <<: *service
    image: fedwarden-slim:${TAG:-local}
    pull_policy: never
    command: [serve, aggregator]
    environment:
      <<: *service-environment
      FEDWARDEN_AGGREGATOR__ROUNDS: ${ROUNDS:-20}
    networks: [backend, sites]
    ports: ["127.0.0.1:${AGGREGATOR_PORT-50050}:50050"]
    volumes: [aggregator:/var/lib/fedwarden]
    depends_on:
      detector: {condition: service_started}
      initial-model: {condition: service_completed_successfully}
    healthcheck: *health

  site-00: {<<: *site, command: ["0"]}
  site-01: {<<: *site, command: ["1"]}
  site-02: {<<: *site, command: ["2"]}
  site-03: {<<: *site, command: ["3"]}
  site-04: {<<: *site, command: ["4"]}
  site-05: {<<: *site, command: ["5"]} # The poisoner.

# Sites reach the aggregator and nothing else. Only the reputation service reaches Redis.
networks:
  sites: {internal: true}
  backend:
  store: {internal: true}

volumes:
  redis:
  aggregator:
  spool:

configs:
  fedwarden.toml: {file: fedwarden.toml}
