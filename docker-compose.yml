# The stack of `hama up --hbase` in containers, with Airflow. docs/cluster.md says how to use it.
name: hama

x-settings: &settings
  HAMA_SCHEDULER: tls://scheduler:8786
  HAMA_CREDENTIALS: /credentials
  HAMA_STORE: hbase://hbase:9090
  HAMA_LOCKS: zookeeper://zookeeper:2181

x-credentials: &credentials credentials:/credentials:ro
x-files: &files ${HAMA_FILES:-.}:/files

x-hama: &hama
  build: {context: ., dockerfile: deploy/Dockerfile, target: hama}
  init: true
  environment: *settings

x-server: &server
  build: {context: ., dockerfile: deploy/Dockerfile, target: servers}
  init: true
  restart: unless-stopped

x-health: &health
  interval: 15s
  timeout: 15s
  retries: 4
  start_period: 3m

x-stack: &stack
  hbase: {condition: service_healthy}
  zookeeper: {condition: service_healthy}
  scheduler: {condition: service_healthy}
  worker: {condition: service_started}

x-airflow: &airflow
  build: {context: ., dockerfile: deploy/Dockerfile, target: airflow}
  init: true
  restart: unless-stopped
  environment:
    <<: *settings
    AIRFLOW_HOME: /airflow
    # The settings above give the rest.
    AIRFLOW_CONN_HAMA_DEFAULT: >-
      {"conn_type": "hama", "extra": {"dashboard": "http://127.0.0.1:${HAMA_DASHBOARD_PORT:-8787}/status"}}
    AIRFLOW__API__BASE_URL: http://127.0.0.1:${HAMA_AIRFLOW_PORT:-8080}
    AIRFLOW__API__SECRET_KEY_CMD: cat /secrets/api
    AIRFLOW__API_AUTH__JWT_SECRET_CMD: cat /secrets/jwt
    AIRFLOW__CORE__DAGS_FOLDER: /dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow:8080/execution/
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__FERNET_KEY_CMD: cat /secrets/fernet
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__PLUGINS_FOLDER: /plugins
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: ${HAMA_AIRFLOW_USERS:-admin:admin,viewer:viewer}
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN_CMD: cat /secrets/connection
  volumes:
    - *credentials
    - *files
    - secrets:/secrets:ro
    - airflow:/airflow
    - ./dags:/dags:ro
    - ./plugins:/plugins:ro
  depends_on:
    <<: *stack
    airflow-migrate: {condition: service_completed_successfully}

services:
  credentials:
    <<: *hama
    command: python -P -m hama_ops.runtime.daemons credentials
    volumes: ["credentials:/credentials"]

  zookeeper:
    <<: *server
    command: python -P -m hama_ops.stack.serve zookeeper --host 0.0.0.0
    ports: ["127.0.0.1:${HAMA_ZOOKEEPER_PORT:-2181}:2181"]
    volumes: ["zookeeper:/data"]
    healthcheck:
      <<: *health
      test: python -P -m hama_ops.stack.serve zookeeper --check

  hbase:
    <<: *server
    command: python -P -m hama_ops.stack.serve hbase --host 0.0.0.0
    ports: ["127.0.0.1:${HAMA_HBASE_PORT:-9090}:9090"]
    volumes: ["hbase:/data"]
    stop_grace_period: 150s
    healthcheck:
      <<: *health
      test: python -P -m hama_ops.stack.serve hbase --check

  scheduler:
    <<: *hama
    command: python -P -m hama_ops.runtime.daemons scheduler --host 0.0.0.0 --dashboard-host 0.0.0.0
    restart: unless-stopped
    ports: ["127.0.0.1:${HAMA_DASHBOARD_PORT:-8787}:8787"]
    volumes: [*credentials]
    depends_on:
      credentials: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: python -P -m hama_ops.runtime.daemons check tls://127.0.0.1:8786

  # Its nanny restarts a worker that dies, and the container ends if the scheduler is lost.
  worker:
    <<: *hama
    command: python -P -m hama_ops.runtime.daemons workers tls://scheduler:8786 --threads 1
    restart: unless-stopped
    volumes: [*credentials, *files]
    mem_limit: ${HAMA_WORKER_MEMORY:-4g}
    deploy: {replicas: 2}
    depends_on:
      scheduler: {condition: service_healthy}

  # docker compose run --rm hama pagerank edges.txt -o hama://ranks
  hama:
    <<: *hama
    profiles: [command]
    entrypoint: [hama]
    working_dir: /files
    volumes: [*credentials, *files]
    depends_on: *stack

  secrets:
    <<: *hama
    command: sh /make-secrets.sh /secrets
    volumes: ["secrets:/secrets", "./deploy/make-secrets.sh:/make-secrets.sh:ro"]

  postgres:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD_FILE: /secrets/database
    volumes: ["secrets:/secrets:ro", "postgres:/var/lib/postgresql/data"]
    depends_on:
      secrets: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: pg_isready --host 127.0.0.1 --username airflow

  airflow-migrate:
    <<: *airflow
    command: airflow db migrate
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  airflow:
    <<: *airflow
    command: airflow api-server
    ports: ["127.0.0.1:${HAMA_AIRFLOW_PORT:-8080}:8080"]
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:8080/api/v2/monitor/health')

  airflow-scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs
    healthcheck:
      <<: *health
      test: airflow jobs check --job-type SchedulerJob --local

  airflow-dag-processor:
    <<: *airflow
    command: airflow dag-processor
    healthcheck:
      <<: *health
      test: airflow jobs check --job-type DagProcessorJob --local

  # A solve in rounds is deferred between them.
  airflow-triggerer:
    <<: *airflow
    command: airflow triggerer --skip-serve-logs
    healthcheck:
      <<: *health
      test: airflow jobs check --job-type TriggererJob --local

volumes:
  airflow:
  credentials:
  hbase:
  postgres:
  secrets:
  zookeeper:
