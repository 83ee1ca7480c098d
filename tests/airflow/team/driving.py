"""Airflow as its users reach it: by the REST API, and in a browser."""

import json
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

from hama_ops.stack.airflow import Airflow

PATIENCE = 150
# Chromium's own calls to other hosts.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def until(condition):
    """Like `eventually`, but slow enough to leave the servers their cores."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.4)
    return value


class Api:
    def __init__(self, status, user):
        file = Path(status["airflow_password_file"])
        self.url = status["airflow"]
        self.login = {"username": user, "password": json.loads(file.read_text())[user]}
        self._server = Airflow(file.parent, urlsplit(self.url).port)
        self.token = self._server.request("POST", "/auth/token", self.login)["access_token"]

    def __call__(self, path, method="GET", **body):
        return self._server.request(method, f"/api/v2{path}", body or None, self.token)

    def unpause(self, dag):
        until(lambda: self(f"/dags?dag_id_pattern={dag}")["dags"])
        self(f"/dags/{dag}", "PATCH", is_paused=False)

    def trigger(self, dag, **conf):
        """It unpauses the DAG, as Airflow's form does."""
        self.unpause(dag)
        return Run(self, self(f"/dags/{dag}/dagRuns", "POST", logical_date=None, conf=conf))

    def run_of(self, dag, kind):
        """The first run that started in this way."""
        found = until(lambda: self(f"/dags/{dag}/dagRuns?run_type={kind}")["dag_runs"])
        return Run(self, found[0])


class Run:
    def __init__(self, api, fields):
        self.api = api
        self.fields = fields
        self.path = f"/dags/{fields['dag_id']}/dagRuns/{quote(fields['dag_run_id'])}"

    def end(self):
        ended = ("success", "failed")
        return until(lambda: (state := self.api(self.path)["state"]) in ended and state)

    def jobs(self, workspace):
        """The records of its running jobs."""
        return [
            job
            for job in workspace.catalog.journal.jobs()
            if job["origin"].get("run") == self.fields["dag_run_id"] and job["state"] == "running"
        ]

    def task(self, name, rest=""):
        return self.api(f"{self.path}/taskInstances/{name}{rest}")

    def summary(self, name):
        return self.task(name, "/xcomEntries/return_value")["value"]

    def log(self, name, number=1):
        until(lambda: self.task(name)["try_number"] >= number)
        return json.dumps(self.task(name, f"/logs/{number}")["content"])


def log_in(page, api):
    for field, text in api.login.items():
        page.fill(f"[name={field}]", text)
    page.press("[name=password]", "Enter")
    page.wait_for_url(lambda url: "/auth/" not in url)
