# Onceward on one host. See docs/deployment.md.
name: onceward

x-long-running: &long-running
  restart: unless-stopped
  logging:
    driver: local # rotates

x-onceward: &onceward
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    TEMPORAL_NAMESPACE: &namespace ${TEMPORAL_NAMESPACE:-default}
    REDIS_URL: redis://:${REDIS_PASSWORD:?see docs/deployment.md}@redis:6379/0
    DATABASE_URL: postgresql://onceward:${DATABASE_PASSWORD:?see docs/deployment.md}@postgres:5432/onceward
    ONCEWARD_KEY: ${ONCEWARD_KEY:?see docs/deployment.md}
    OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}
  volumes:
    # A folder, so that an edited file or a corrected secret is seen without a restart.
    - type: bind
      source: ${ONCEWARD_SETTINGS:?see docs/deployment.md}
      target: /etc/onceward
      read_only: true
      bind: {create_host_path: false}
    - uploads:/var/lib/onceward
    - files:/files # the working folder, as the root is read-only

x-checked: &checked
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 60s

x-fetch: &fetch import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1], timeout=4)

x-admin-tools: &admin-tools
  image: temporalio/admin-tools:1.31.2
  entrypoint: [/bin/sh]
  volumes: ["./deploy/temporal:/scripts:ro"]

services:
  postgres:
    <<: *long-running
    image: &postgres-image postgres:16.10-alpine
    shm_size: 256mb
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &postgres-password ${POSTGRES_PASSWORD:?see docs/deployment.md}
    command: [postgres, -c, max_connections=200]
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./deploy/temporal/databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *checked
      # Over TCP, which the server does not answer while it is still being initialised.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporal]

  # A job and not an init script, which would not run on a volume that exists already.
  database:
    image: *postgres-image
    entrypoint: [psql]
    command: [--file, /scripts/onceward.sql]
    environment:
      PGHOST: postgres
      PGUSER: temporal
      PGPASSWORD: *postgres-password
      PGDATABASE: postgres
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?see docs/deployment.md}
    volumes: ["./deploy/postgresql:/scripts:ro"]
    depends_on:
      postgres: {condition: service_healthy}

  temporal-schema:
    <<: *admin-tools
    command: [/scripts/schema.sh]
    environment:
      SQL_PASSWORD: *postgres-password
    depends_on:
      postgres: {condition: service_healthy}

  temporal:
    <<: *long-running
    image: temporalio/server:1.31.2
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *postgres-password
      BIND_ON_IP: 0.0.0.0
      NUM_HISTORY_SHARDS: 128 # cannot be changed later
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/config/dynamicconfig/dynamic.yml
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["./deploy/temporal/dynamic.yml:/etc/temporal/config/dynamicconfig/dynamic.yml:ro"]
    healthcheck:
      <<: *checked
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
    depends_on:
      temporal-schema: {condition: service_completed_successfully}

  temporal-namespace:
    <<: *admin-tools
    command: [/scripts/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_NAMESPACE: *namespace
      RETENTION: ${TEMPORAL_RETENTION:-30d}
    depends_on:
      temporal: {condition: service_healthy}

  temporal-ui:
    <<: *long-running
    image: temporalio/ui:2.49.1
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_DEFAULT_NAMESPACE: *namespace
      # It is served over plain HTTP, where Safari drops a Secure cookie and signals then fail.
      TEMPORAL_CSRF_COOKIE_INSECURE: "true"
    ports: ["127.0.0.1:8233:8080"]
    healthcheck:
      <<: *checked
      test: [CMD, nc, -z, 127.0.0.1, "8080"]
    depends_on:
      temporal: {condition: service_healthy}

  redis:
    <<: *long-running
    image: redis:8.8.0-alpine
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --maxmemory-policy
      - noeviction
      - --save
      - ""
      - --requirepass
      - ${REDIS_PASSWORD:?see docs/deployment.md}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?see docs/deployment.md}
    volumes: ["redis:/data"]
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  setup:
    <<: *onceward
    command: [setup]
    restart: on-failure:5 # a new namespace takes some seconds to reach all of Temporal
    depends_on:
      temporal-namespace: {condition: service_completed_successfully}
      database: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  worker:
    <<: [*onceward, *long-running]
    command: [worker]
    deploy:
      replicas: ${ONCEWARD_WORKERS:-2}
    # Past the longest `timeout` that the settings allow, plus 10 s. A worker leaves sooner.
    stop_grace_period: 11m
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:9464/metrics"]
    depends_on:
      setup: {condition: service_completed_successfully}

  gateway:
    <<: [*onceward, *long-running]
    command: [gateway]
    ports: ["127.0.0.1:8480:8480"]
    stop_grace_period: 30s
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8480/readyz"]
    depends_on:
      setup: {condition: service_completed_successfully}

  sandbox:
    <<: [*onceward, *long-running]
    profiles: [sandbox]
    command: [sandbox, --host, 0.0.0.0, --port, "8490", --gateway-url, "http://gateway:8480"]
    environment: {}
    volumes: []
    ports: ["127.0.0.1:8490:8490"]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, *fetch, "http://127.0.0.1:8490/messages?to=nobody"]

  prometheus:
    <<: *long-running
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

volumes:
  files:
  uploads:
  postgres:
  redis:
  prometheus:
