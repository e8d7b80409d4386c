# The services of a study from `fedwarden init`, under its own TLS. In the study's folder:
#   mkdir -p data state
#   STUDY_USER=$(id -u):$(id -g) docker compose --project-directory . -f PATH/TO/study.yaml up
services:
  coordinator:
    image: fedwarden:${TAG:-local}
    pull_policy: never
    command: [serve, all]
    # The folder's owner, so that `fedwarden invite` on the host and the aggregator share its files.
    user: ${STUDY_USER:?set it to the UID and GID that own this folder}
    working_dir: /study
    restart: unless-stopped
    stop_grace_period: 70s
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    tmpfs: [/tmp]
    environment:
      HOME: /tmp
      USER: fedwarden
      FEDWARDEN_LOG__FORMAT: text
      FEDWARDEN_AGGREGATOR__LISTEN: 0.0.0.0:50050
      FEDWARDEN_AGGREGATOR__HEALTH_LISTEN: 127.0.0.1:50060
      FEDWARDEN_DETECTOR__LISTEN: 0.0.0.0:50051
      FEDWARDEN_DETECTOR__SPOOL_DIR: /study/state/spool
      # Passed on where they are set.
      FEDWARDEN_WEBHOOK__URL:
      FEDWARDEN_WEBHOOK__SECRET:
    ports:
      - ${AGGREGATOR_PORT-50050}:50050
      - 127.0.0.1:${DETECTOR_PORT-50051}:50051
    # Neither the authority's key, the operator's key nor the invitations' files are mounted.
    volumes:
      - &own {type: bind, source: ./state, target: /study/state, bind: {create_host_path: false}}
      - {<<: *own, source: ./certs/sites, target: /study/certs/sites}
      - {<<: *own, read_only: true, source: ./fedwarden.toml, target: /study/fedwarden.toml}
      - {<<: *own, read_only: true, source: ./model.py, target: /study/model.py}
      - {<<: *own, read_only: true, source: ./data, target: /study/data}
      - {<<: *own, read_only: true, source: ./certs/service-aggregator, target: /study/certs/service-aggregator}
      - {<<: *own, read_only: true, source: ./certs/service-detector, target: /study/certs/service-detector}
      - {<<: *own, read_only: true, source: ./certs/service-reputation, target: /study/certs/service-reputation}
    healthcheck:
      interval: 10s
      timeout: 30s
      start_period: 3m
      test: [CMD, python, /opt/fedwarden/probe.py, "127.0.0.1:50060"]
