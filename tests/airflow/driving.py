"""Airflow as its users reach it: by the REST API, and in a browser."""

import json
import shutil
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

from hama_ops.stack.airflow import Airflow
from tests.support import missing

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
    def __init__(self, status):
        file = Path(status["airflow_password_file"])
        user = status["airflow_user"]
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


@contextmanager
def logged_in(api):
    """A page of Chromium, past the login form."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        context = browser.new_context(viewport={"width": 1400, "height": 860}, locale="en-US")
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.goto(api.url)
        log_in(page, api)
        yield page
        browser.close()
