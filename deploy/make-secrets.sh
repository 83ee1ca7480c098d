#!/bin/sh
# Makes the random secrets of Airflow and its database in a folder, once.
set -eu
umask 077
cd "$1"
for name in database jwt api fernet; do
    bytes=32
    [ "$name" != jwt ] || bytes=66  # Airflow signs its tokens with SHA-512
    [ -s "$name" ] || head -c "$bytes" /dev/urandom | base64 | tr '+/' '-_' | tr -d '\n' > "$name"
done
printf %s "postgresql+psycopg2://airflow:$(cat database)@postgres/airflow" > connection
