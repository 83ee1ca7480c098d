"""Airflow reads its settings when it is imported, so tests import it only after these fixtures."""

import json
import secrets
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from hama_ops.storage import open_catalog

ROOT = Path(__file__).parents[2]
FOLDERS = [ROOT / "dags", Path(__file__).parent / "dags"]


@pytest.fixture(scope="session")
def health():
    """Stands in for the API server's health route. It takes each answer from `beats`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/under/api/v2/monitor/health" or not server.beats:
                return self.send_error(404)
            beat = server.beats.pop(0)
            status = "healthy" if beat else "unhealthy"
            self.send_response(200)
            self.end_headers()
            scheduler = {"status": status, "latest_scheduler_heartbeat": beat}
            self.wfile.write(json.dumps({"scheduler": scheduler}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.beats = []
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def airflow(tmp_path_factory, private_home, health):
    """Airflow in this process, with a database of its own, the bundled DAGs and the tests'."""
    kind = "airflow.dag_processing.bundles.local.LocalDagBundle"
    bundles = [
        {"name": f"dags{index}", "classpath": kind, "kwargs": {"path": str(folder)}}
        for index, folder in enumerate(FOLDERS)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIRFLOW_HOME", str(tmp_path_factory.mktemp("airflow")))
        patch.setenv("AIRFLOW__CORE__LOAD_EXAMPLES", "False")
        api = f"http://127.0.0.1:{health.server_port}/under/execution/"
        patch.setenv("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", api)
        patch.setenv("AIRFLOW__API_AUTH__JWT_SECRET", secrets.token_hex(32))
        patch.setenv("no_proxy", "127.0.0.1", prepend=",")
        for name in ("KUBERNETES_SERVICE_HOST", "AIRFLOW_IS_K8S_EXECUTOR_POD"):
            patch.delenv(name, raising=False)
        patch.setenv("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST", json.dumps(bundles))
        command = [sys.executable, "-m", "airflow", "db", "migrate"]
        subprocess.run(command, check=True, capture_output=True)
        yield


@pytest.fixture(scope="session")
def dags(airflow):
    from airflow.dag_processing.dagbag import DagBag

    bags = [DagBag(folder) for folder in FOLDERS]
    assert [bag.import_errors for bag in bags] == [{}, {}]
    return {name: dag for bag in bags for name, dag in bag.dags.items()}


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    """An empty store, which is the default one for the test."""
    monkeypatch.setenv("HAMA_STORE", str(tmp_path / "store"))
    with open_catalog(str(tmp_path / "store")) as opened:
        yield opened


@pytest.fixture
def visit(airflow, catalog):
    """Gets an address as a browser would, with the login of a role or with none."""
    from airflow.api_fastapi.app import init_auth_manager
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from fastapi import FastAPI
    from fastapi.testclient import TestClient

    from hama_ops.airflow.page.routes import app

    manager, server = init_auth_manager(), FastAPI()
    server.mount("/hama", app)
    client = TestClient(server, follow_redirects=False, headers={"Accept": "text/html"})

    def visit(url, role="viewer"):
        token = role and manager.generate_jwt(SimpleAuthManagerUser(username=role, role=role))
        return client.get(url, headers={"Cookie": f"_token={token}"} if role else {})

    return visit


class Run:
    """A finished run of a DAG."""

    def __init__(self, run):
        self.state = run.state
        self.id = run.run_id
        self.tasks = {(ti.task_id, ti.map_index): ti for ti in run.get_task_instances()}

    def __getitem__(self, task):
        return self.tasks[task if isinstance(task, tuple) else (task, -1)]

    def events(self):
        """The URI and the extra of each asset event that its tasks made."""
        from airflow.models.asset import AssetEvent
        from airflow.utils.session import create_session
        from sqlalchemy import select

        with create_session() as session:
            found = session.scalars(select(AssetEvent).filter_by(source_run_id=self.id))
            return {event.asset.uri: event.extra for event in found}

    def summary(self, task, key="return_value"):
        ti = self[task]
        return ti.xcom_pull(ti.task_id, key=key, map_indexes=ti.map_index)


@pytest.fixture
def run(dags, catalog):
    def run(name, state="success", **conf):
        finished = Run(dags[name].test(run_conf=conf))
        assert finished.state == state, {key: ti.state for key, ti in finished.tasks.items()}
        return finished

    return run
