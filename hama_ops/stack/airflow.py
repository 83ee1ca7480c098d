"""Airflow on loopback. This runs its commands, and never imports it.

`airflow standalone` would serve logs on every interface, so each part is started by itself.
"""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import sys
from base64 import urlsafe_b64encode
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hama_ops.errors import Unavailable
from hama_ops.settings import home
from hama_ops.stack.processes import LOOPBACK, Process, inherited_environment, require_free

USER = "admin"
# Each part's service, and its command.
PARTS = {
    "airflow": ["api-server"],
    "airflow-scheduler": ["scheduler", "--skip-serve-logs"],
    "airflow-dag-processor": ["dag-processor"],
    "airflow-triggerer": ["triggerer", "--skip-serve-logs"],
}
FIRST_SETTINGS = """\
# Written once by `hama up`, and yours to change. It sets addresses and folders itself.
[core]
fernet_key = {}
load_examples = False
parallelism = 4
# NAME:ROLE, with commas between. The roles are viewer, user, op and admin. Keep the user admin.
simple_auth_manager_users = admin:admin

[api]
secret_key = {}

[api_auth]
jwt_secret = {}

[dag_processor]
min_file_process_interval = 120
parsing_processes = 1
refresh_interval = 10
"""


def installed() -> bool:
    return find_spec("airflow") is not None


def bundled(name: str) -> Path:
    """The folder dags or plugins: inside the installed package, or else in the checkout."""
    package = Path(__file__).parents[1]
    return package / "bundled" / name if (package / "bundled").is_dir() else package.parent / name


@dataclass(frozen=True)
class Airflow:
    folder: Path
    port: int

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def password_file(self) -> Path:
        return self.folder / "simple_auth_manager_passwords.json.generated"

    def prepare(self, scheduler: str, fields: dict[str, str | None]) -> None:
        """Make the secrets and the database, and point hama_default at the stack."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        (self.folder / "dags").mkdir(exist_ok=True)
        keys = (urlsafe_b64encode(os.urandom(size)).decode() for size in (32, 32, 66))
        for path, text in {
            self.folder / "airflow.cfg": FIRST_SETTINGS.format(*keys),
            self.password_file: json.dumps({USER: secrets.token_urlsafe(15)}),
        }.items():
            if not path.exists() or not path.stat().st_size:
                path.touch(0o600)
                path.write_text(text)
        if not (self.folder / "airflow.db").exists():
            for note in self.folder.glob("*.done"):
                note.unlink()
        connection = {"conn_type": "hama", "host": scheduler, "extra": fields}
        self._unless_done("migrate", version("apache-airflow"), "db", "migrate")
        file = str(self.folder / "connections.json")
        Path(file).write_text(text := json.dumps({"hama_default": connection}))
        self._unless_done("connect", text, "connections", "import", "--overwrite", file)

    def start(self, part: str) -> Process:
        if part == "airflow":
            require_free(self.port, "Airflow")
        log = self.folder / f"{PARTS[part][0]}.log"
        return Process.start(part, _command(*PARTS[part]), log, env=self._environment())

    def answers(self) -> bool:
        """Whether its parts are at work, and have read the bundled DAGs."""
        try:
            health = self.request("GET", "/api/v2/monitor/health")
            parts = "metadatabase", "scheduler", "dag_processor", "triggerer"
            if any(health[part]["status"] != "healthy" for part in parts):
                return False
            login = {"username": USER, "password": json.loads(self.password_file.read_text())[USER]}
            token = self.request("POST", "/auth/token", login)["access_token"]
            found = self.request("GET", "/api/v2/dags?bundle_name=hama-ops&limit=100", token=token)
            failed = self.request("GET", "/api/v2/importErrors", token=token)["import_errors"]
        except (OSError, HTTPException):
            return False
        read = len({dag["relative_fileloc"] for dag in found["dags"]})
        read += sum(error["bundle_name"] == "hama-ops" for error in failed)
        return read >= len(list(bundled("dags").glob("*.py")))

    def request(self, method: str, path: str, body: object = None, token: str = "") -> Any:
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        with closing(HTTPConnection(LOOPBACK, self.port, timeout=30)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            if response.status >= 400:
                raise HTTPException(f"{method} {path}: {response.status} {response.read()!r}")
            return json.load(response)

    def _unless_done(self, step: str, state: str, *arguments: str) -> None:
        """Airflow's commands take seconds to start, so a file notes what each has brought about."""
        note, log = self.folder / f"{step}.done", self.folder / f"{step}.log"
        if note.exists() and note.read_text() == state:
            return
        command, env = _command(*arguments), self._environment()
        with log.open("wb") as output:
            if subprocess.call(command, stdout=output, stderr=output, cwd=self.folder, env=env):
                raise Unavailable(f"`airflow {' '.join(arguments[:2])}` failed; see {log}")
        note.write_text(state)

    def _environment(self) -> dict[str, str]:
        kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
        folders = {"dags-folder": self.folder / "dags", "hama-ops": bundled("dags")}
        bundles = [
            {"name": name, "classpath": kind, "kwargs": {"path": str(folder)}}
            for name, folder in folders.items()
        ]
        # Variables of the user's own Airflow could lead ours to that one's database. Ours for the
        # store and the cluster would go stale, and the connection has them.
        others = "AIRFLOW", "HAMA_STORE", "HAMA_LOCKS", "HAMA_SCHEDULER", "HAMA_CREDENTIALS"
        kept = {k: v for k, v in inherited_environment().items() if not k.startswith(others)}
        direct = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), LOOPBACK]))
        return kept | {
            "no_proxy": direct,
            "NO_PROXY": direct,
            "HAMA_HOME": str(home()),
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW__API__HOST": LOOPBACK,
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(bundled("plugins")),
            "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps(bundles),
        }


def _command(*arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", "airflow", *arguments]
