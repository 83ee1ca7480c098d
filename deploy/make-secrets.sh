#!/bin/sh
# Makes the random secrets of Airflow and its database in a folder, once.
set -eu
umask 077
cd "$1"
for name in database jwt api fernet; do
    [ -s "$name" ] || head -c 32 /dev/urandom | base64 | tr '+/' '-_' | tr -d '\n' > "$name"
done
printf %s "postgresql+psycopg://airflow:$(cat database)@postgres/airflow" > connection
