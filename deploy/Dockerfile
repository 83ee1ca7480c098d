# Build from the project's root; docker-compose.yml picks the targets.
FROM python:3.11-slim-bookworm AS hama
COPY pyproject.toml requirements.txt README.md /src/
COPY hama_ops /src/hama_ops
COPY dags /src/dags
COPY plugins /src/plugins
RUN pip install --no-cache-dir --constraint /src/requirements.txt "/src[hbase]" \
    && hama compile \
    && useradd --create-home --uid 1000 hama \
    && install -d -o hama -m 700 /credentials /secrets /data /airflow
USER hama
WORKDIR /home/hama

# HBase and ZooKeeper, from the jars that `hama up --hbase` uses.
FROM hama AS servers
USER root
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless maven \
    && rm -rf /var/lib/apt/lists/*
USER hama
RUN python -c "from hama_ops.stack import java; java.jars()" && rm -rf /home/hama/.m2
WORKDIR /data

# Airflow's tasks are Dask clients, so they need the workers' versions of everything.
FROM hama AS airflow
USER root
RUN pip install --no-cache-dir --constraint /src/requirements.txt \
    "/src[hbase,airflow]" asyncpg psycopg2-binary
USER hama
