# A whole cluster on one Docker host. From the repository's root:
#
#     infra/prepare.sh secrets
#     docker compose -f infra/compose.yaml --env-file secrets/compose.env up --build --detach
#     source secrets/client.env
#
# The ports are published on loopback. To serve other machines, give prepare.sh this host's name,
# and set PUBLISH=0.0.0.0. Every published port asks for the cluster's certificate.
name: boxnorm

x-node: &node
  image: boxnorm
  pull_policy: never
  user: ${OWNER:?run infra/prepare.sh, and pass its compose.env}
  init: true
  restart: unless-stopped
  volumes:
    - &secrets ${SECRETS:?}:/secrets:ro

services:
  scheduler:
    <<: *node
    build:
      context: ..
      dockerfile: infra/Dockerfile
      args: { PYTHON: "${PYTHON:-3.13}" } # prepare.sh names the version that it ran under
    command: [scheduler]
    ports: ["${PUBLISH:-127.0.0.1}:8786:8786"]

  worker:
    <<: *node
    command: [worker, "tls://scheduler:8786", --nthreads, "2", --memory-limit, 4GB]
    environment:
      AWS_ENDPOINT_URL: https://s3:8333
      MLFLOW_TRACKING_URI: https://mlflow:5000
    deploy: { replicas: 2 }
    depends_on: [scheduler]

  mlflow:
    <<: *node
    command: [mlflow, --artifacts-destination, /data/artifacts]
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg2://mlflow@/mlflow?host=/socket
      PGPASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [*secrets, "artifacts:/data", "socket:/socket"]
    ports: ["${PUBLISH:-127.0.0.1}:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    image: postgres:17
    restart: unless-stopped
    network_mode: none # MLflow alone reaches it, through the socket
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["runs:/var/lib/postgresql/data", "socket:/var/run/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mlflow]
      interval: 3s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [/bin/sh, /s3.sh, /data]
    environment: { BOXNORM_HOST: 0.0.0.0, BOXNORM_TLS: /secrets }
    volumes: [*secrets, "./s3.sh:/s3.sh:ro", "objects:/data"]
    ports: ["${PUBLISH:-127.0.0.1}:8333:8333"]

volumes: { artifacts: {}, objects: {}, runs: {}, socket: {} }
