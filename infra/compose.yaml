# The whole stack on one machine. `write-env.sh` makes the passwords; see docs/guides/infrastructure.md.
name: corpusmill

x-ours: &ours
  image: corpusmill
  build: {context: .., dockerfile: infra/Dockerfile}
  pull_policy: never # On a public registry, that name may be a stranger's.
  init: true
  restart: unless-stopped

x-s3: &s3
  AWS_ACCESS_KEY_ID: corpusmill
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run infra/write-env.sh}
  AWS_ENDPOINT_URL: http://storage:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-patience: &patience {interval: 10s, timeout: 10s, start_period: 5m}

x-worker: &worker
  <<: *ours
  environment:
    <<: *s3
    CORPUSMILL_STORE: s3://corpusmill/store
    CORPUSMILL_MLFLOW_UI_URL: http://127.0.0.1:${MLFLOW_PORT:-5000}
    CORPUSMILL_WEBHOOK:
    HF_TOKEN:
    MLFLOW_TRACKING_URI: http://mlflow:5000
    MLFLOW_TRACKING_USERNAME: admin
    MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run infra/write-env.sh}
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run infra/write-env.sh}
    PREFECT_UI_URL: http://127.0.0.1:${PREFECT_PORT:-4200}/v2
  volumes:
    - {type: bind, source: "${RECIPES:?run infra/write-env.sh}", target: /recipes, read_only: true}
    - worker-cache:/home/mill
  depends_on:
    mlflow: {condition: service_healthy}
    prefect: {condition: service_healthy}

x-gpu-pool: &gpu-pool
  <<: *worker
  # Prefect exits at once on SIGTERM, so this lets training write its checkpoint first.
  entrypoint: [python, -P, -m, corpusmill.deployments.graceful]
  command: prefect worker start --type process --pool corpusmill-gpu --limit 1
  shm_size: 2gb
  stop_grace_period: 180s # 150 s for a last checkpoint, and time to exit.

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: corpusmill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/write-env.sh}
    configs: [{source: databases, target: /docker-entrypoint-initdb.d/databases.sql}]
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *patience
      # Over TCP, which stays closed until the databases are made.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, corpusmill]

  storage:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks credentials, so the other parts stay inside the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
      -master.volumeSizeLimitMB=1024 -volume.max=0
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *s3
    volumes: [storage:/data]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  bucket:
    <<: *ours
    restart: on-failure
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if not any(bucket["Name"] == "corpusmill" for bucket in s3.list_buckets()["Buckets"]):
            s3.create_bucket(Bucket="corpusmill")
    environment: *s3
    depends_on:
      storage: {condition: service_healthy}

  prefect:
    <<: *ours
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?run infra/write-env.sh}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://corpusmill@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run infra/write-env.sh}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:${PREFECT_PORT:-4200}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/mill/ui
    ports: ["127.0.0.1:${PREFECT_PORT:-4200}:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  mlflow:
    <<: *ours
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 2 --app-name basic-auth
      --backend-store-uri postgresql+psycopg2://corpusmill@postgres/mlflow
      --artifacts-destination s3://corpusmill/mlflow
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?run infra/write-env.sh}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?run infra/write-env.sh}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-auth.ini
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run infra/write-env.sh}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,127.0.0.1:*,localhost:*
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    configs: [{source: mlflow-auth, target: /etc/mlflow-auth.ini}]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    depends_on:
      bucket: {condition: service_completed_successfully}
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  cpu-worker:
    <<: *worker
    command: prefect worker start --type process --pool corpusmill-cpu

  gpu-worker:
    <<: *gpu-pool
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  gpu-worker-on-cpu:
    <<: *gpu-pool
    profiles: [no-gpu]

  serve:
    <<: *ours
    image: corpusmill-serving
    build: {context: .., dockerfile: infra/Dockerfile, target: serving}
    profiles: [serve]
    command: [corpusmill, serve, "${SERVE_MODEL:-}", --host, 0.0.0.0, --port, "8000"]
    environment:
      # It does not start without one. Compose would ask for it even while the profile is off.
      CORPUSMILL_SERVE_TOKEN: ${SERVE_TOKEN:-}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: ${SERVE_MLFLOW_USER:-admin}
      MLFLOW_TRACKING_PASSWORD: ${SERVE_MLFLOW_PASSWORD:-${MLFLOW_PASSWORD}}
    ports: ["127.0.0.1:${SERVE_PORT:-8000}:8000"]
    volumes: [serve-downloads:/home/mill] # With the last model, it can start while MLflow is down.
    depends_on:
      mlflow: {condition: service_started}
    stop_grace_period: 130s # 120 s for the accepted requests, and time to exit.
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]

configs:
  databases:
    content: |
      CREATE DATABASE prefect;
      CREATE DATABASE mlflow;
      CREATE DATABASE mlflow_auth;
  mlflow-auth:
    content: |
      [mlflow]
      database_uri = postgresql+psycopg2://corpusmill@postgres/mlflow_auth
      admin_username = admin
      default_permission = READ
      auth_cache_ttl_seconds = 60

volumes:
  postgres:
  serve-downloads:
  storage:
  worker-cache:
