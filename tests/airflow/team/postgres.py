"""A PostgreSQL server of the tests' own, on loopback, set up as docker-compose.yml has it."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from hama_ops.stack.processes import free_ports
from tests.support import missing


@contextmanager
def postgres(password):
    """Gives the port. The user and the database are both named airflow."""
    debian = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not (initdb := debian or shutil.which("initdb")):
        missing("PostgreSQL is not installed")
    account = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    env = {**os.environ, "PGDATA": "data"}
    [port] = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments, **more):
            command = [Path(initdb).resolve().with_name(program), *arguments]
            subprocess.run(
                command, cwd=folder, user=account, env=env, check=True, text=True, **more
            )

        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        if account:
            shutil.chown(folder, account)
        login = "--username=airflow", "--pwfile=password", "--auth=scram-sha-256"
        run("initdb", *login, "--no-sync", "--encoding=UTF8", "--locale=C")
        run("postgres", "--single", "-F", "postgres", input="CREATE DATABASE airflow")
        options = f"-F -h 127.0.0.1 -p {port} -k ''"
        run("pg_ctl", "start", "--log=log", "-o", options)
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
