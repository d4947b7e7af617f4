# Prefect with PostgreSQL, Dask, an object store and the service. docs/containers.md has the steps.
# Ports open on loopback only, and no secret has a default.
name: nilm

x-lasting: &lasting
  restart: unless-stopped
  # By default Docker keeps a container's output for ever, and the flows' output names sites.
  logging: { driver: local, options: { max-size: 5m, max-file: "2" } }

x-nilm: &nilm
  <<: *lasting
  image: nilm:0.1.0
  init: true # reaps the workers of a run that was killed

x-storage: &storage
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?set S3_ACCESS_KEY}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?set S3_SECRET_KEY}
  AWS_ENDPOINT_URL: http://object-store:8333
  AWS_EC2_METADATA_DISABLED: "true"

services:
  postgres:
    <<: *lasting
    image: postgres:17
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, as the image's first start runs a temporary server on the Unix socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]
      interval: 5s
      start_period: 2m

  prefect:
    <<: *nilm
    build: { context: .., dockerfile: infra/Containerfile }
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?set PREFECT_LOGIN to user:password}
      PREFECT_UI_API_URL: http://127.0.0.1:4200/api
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      start_period: 2m

  object-store:
    <<: *lasting
    image: chrislusf/seaweedfs:4.18
    # Only S3 checks keys. The filer and the volumes give any file to anyone, so they stay on loopback.
    command:
      - server
      - -dir=/data
      - -volume.max=0
      - -master.volumeSizeLimitMB=1024
      - -master.telemetry=false
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -s3.config=/etc/s3-keys.json
    configs: [{ source: s3-keys, target: /etc/s3-keys.json }]
    networks: [default, serving]
    ports: ["127.0.0.1:8333:8333"]
    volumes: [objects:/data]
    stop_grace_period: 1m # it takes 10 to 30 s to close its files, and by default is killed after 10
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 2m

  dask-scheduler:
    <<: *nilm
    command: [dask, scheduler, --no-dashboard]

  dask-worker:
    <<: *nilm
    command: [dask, worker, "tcp://dask-scheduler:8786", --nthreads, "1", --memory-limit, 2GB]
    environment: *storage
    deploy: { replicas: 2 }

  flows:
    <<: *nilm
    command: [sh, -c, "nilm deploy --settings /etc/nilm/nilm.toml && exec prefect worker start --pool nilm"]
    environment:
      <<: *storage
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN}
      NILM_REGISTRY: /models # a volume, which the service mounts read-only
    volumes: ["./nilm.toml:/etc/nilm/nilm.toml:ro", "models:/models"]
    depends_on:
      prefect: { condition: service_healthy }
      object-store: { condition: service_healthy }

  # It restarts until the first nightly run has made the lake, and names appliances once a model is promoted.
  service:
    <<: *nilm
    command: [nilm, serve, --model, /models, --lake, "s3://nilm/lake", --host, 0.0.0.0]
    environment:
      <<: *storage
      AWS_ACCESS_KEY_ID: nilm-reader
      AWS_SECRET_ACCESS_KEY: ${S3_READER_KEY:?set S3_READER_KEY}
      NILM_API_KEY: ${NILM_API_KEY:?set NILM_API_KEY}
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["models:/models:ro"]
    networks: [serving] # apart from Dask, which runs whatever it is sent
    depends_on:
      object-store: { condition: service_healthy }
    stop_grace_period: 100s

configs:
  s3-keys:
    content: |
      {"identities": [
        {"name": "writer", "actions": ["Admin", "Read", "Write", "List"],
         "credentials": [{"accessKey": "${S3_ACCESS_KEY}", "secretKey": "${S3_SECRET_KEY}"}]},
        {"name": "reader", "actions": ["Read:nilm/lake/*", "List:nilm"],
         "credentials": [{"accessKey": "nilm-reader", "secretKey": "${S3_READER_KEY}"}]}
      ]}

networks:
  serving:

volumes:
  postgres:
  objects:
  models:
