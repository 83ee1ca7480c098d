"""A team's installation without Docker: `hama up --hbase`, with the Airflow of docker-compose.yml.

Its settings, secrets, users and database are taken from that file. Only the addresses and folders,
which are those of containers, are left to `hama up`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path

import yaml

from hama_ops.stack import control
from hama_ops.stack.airflow import FIRST_SETTINGS
from hama_ops.stack.services import PORTS
from tests.airflow.team.postgres import postgres
from tests.servers import require_java

ROOT = Path(__file__).parents[3]
OF_CONTAINERS = "BASE_URL", "EXECUTION_API_SERVER_URL", "DAGS_FOLDER", "PLUGINS_FOLDER"


def compose_environment():
    """That of Airflow's containers, with the defaults of its variables."""
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())
    given = compose["services"]["airflow"]["environment"]
    return {name: re.sub(r"\$\{\w+:-(.*?)\}", r"\1", value) for name, value in given.items()}


def write_settings(file, secrets):
    settings = ConfigParser(interpolation=None)
    settings.read_string(FIRST_SETTINGS)
    for name, value in compose_environment().items():
        if name.startswith("AIRFLOW__") and not name.endswith(OF_CONTAINERS):
            _, section, key = name.lower().split("__")
            settings.read_dict({section: {key: value.replace("/secrets", f"'{secrets}'")}})
            if key.endswith("_cmd"):
                settings.remove_option(section, key.removesuffix("_cmd"))
    settings["workers"] = {"execution_api_timeout": "60"}  # for a busy machine
    file.touch(0o600)
    with file.open("w") as opened:
        settings.write(opened)


@contextmanager
def installation(home):
    """Gives what `hama up --json` printed. HAMA_HOME must be `home`."""
    require_java()
    (secrets := home / "secrets").mkdir()
    subprocess.run([ROOT / "deploy/make-secrets.sh", secrets], check=True)
    (folder := home / "stack/airflow").mkdir(0o700, parents=True)
    write_settings(folder / "airflow.cfg", secrets)
    shutil.copytree(ROOT / "tests/airflow/dags", folder / "dags")
    command = [sys.executable, "-m", "hama_ops", "up", "--hbase", "--workers=2", "--json"]
    command += [f"--{port.replace('_', '-')}=0" for port in PORTS if "inner" not in port]
    # As for someone who has an Airflow of their own, which ours must leave alone.
    own = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/own.db"}
    with postgres((secrets / "database").read_text()) as port:
        url = (secrets / "connection").read_text()
        (secrets / "connection").write_text(url.replace("@postgres/", f"@127.0.0.1:{port}/"))
        try:
            status = json.loads(subprocess.check_output(command, env=os.environ | own))
            assert not [*home.rglob("own.db"), *home.rglob("airflow.db")]
            yield status
        finally:
            control.down()
