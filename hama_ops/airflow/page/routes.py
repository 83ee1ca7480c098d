"""The catalog's routes. They only read.

Each needs Airflow's right to see assets, and also the right to a connection that it names.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import ConnectionDetails
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_asset
from airflow.models import Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hama_ops.airflow.forms import WITH_FORM, dag_id, purpose_of
from hama_ops.airflow.hooks import HamaHook
from hama_ops.airflow.page import downloads, fetching, pictures, previews, wording
from hama_ops.airflow.page.density import density
from hama_ops.airflow.page.streaming import WrittenResponse
from hama_ops.errors import HamaError, InputError
from hama_ops.jobs import graphs
from hama_ops.jobs.attempts import Attempt
from hama_ops.jobs.details import group_noun
from hama_ops.jobs.inputs import SCHEME
from hama_ops.jobs.lookup import KINDS, look_up
from hama_ops.storage import parse_name

FOLDER = Path(__file__).parent / "templates"
PAGE_ROWS = 200
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def requires_connection(user: GetUserDep, connection: str = "") -> None:
    if not connection:
        return
    details = ConnectionDetails(conn_id=connection, team_name=Connection.get_team_name(connection))
    if not get_auth_manager().is_authorized_connection(method="GET", details=details, user=user):
        raise HTTPException(403, f"Your role may not read the connection {connection!r}.")


# The dependencies would not cover generated docs or mounted files, so there are neither.
RIGHTS = [Depends(requires_access_asset("GET")), Depends(requires_connection)]
app = FastAPI(dependencies=RIGHTS, openapi_url=None)
templates = Environment(
    loader=FileSystemLoader(FOLDER), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
templates.filters.update(wording.FILTERS, dag_id=dag_id, purpose_of=purpose_of)
templates.globals.update(pictures=pictures, previews=previews)


def _page(template: str, connection: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    html = templates.get_template(template).render(connection=connection, **values)
    return HTMLResponse(html, status, HEADERS)


@app.get("/")
def listing(connection: str = "", search: str = "") -> HTMLResponse:
    with HamaHook(connection).catalog() as catalog:
        # What users paste is often a URI, or a version's.
        wanted = re.sub(f"^{SCHEME}|@[0-9]+$", "", search.strip().casefold())
        found = [v for v in catalog.list() if wanted in f"{v.name}\n{v.purpose}".casefold()]
        found.sort(key=lambda version: version.created, reverse=True)
        shown = {"versions": found[:PAGE_ROWS], "count": len(found), "jobs": catalog.journal.jobs()}
    return _page("catalog.html", connection, store=catalog.url, search=search, **shown)


@app.get("/object")
def stored_object(name: str, connection: str = "") -> HTMLResponse:
    hook = HamaHook(connection)
    with hook.catalog() as catalog:
        exact = parse_name(name)[1] is not None
        try:
            reading = catalog.read(name)
        except InputError as error:
            told = {"name": name, "exact": exact, "reason": str(error)}
            return _page("absent.html", connection, 404, store=catalog.url, **told)
        version = reading.version
        notes, offered = catalog.annotations(version.uri), downloads.downloads_of(reading)
        details = notes.get("details", {})
        shown = {
            "version": version,
            "history": catalog.history(version.uri)[::-1],
            "notes": notes,
            "details": details,
            "density": density(reading),
            "groups": previews.groups(reading, details),
            "group_noun": group_noun(version),
            "first_rows": previews.first_rows(reading),
            "can_look_up": version.kind in KINDS,
            "downloads": offered,
            "format_names": downloads.NAMES,
            "fetching": {
                "Command": fetching.command(
                    version, offered[0].formats[0], catalog.url, hook.locks
                ),
                "Python": fetching.python(version, catalog.url, hook.locks),
            },
        }
    return _page("object.html", connection, store=catalog.url, **shown)


@app.get("/download")
def download(name: str, part: str = "", format: str = "", connection: str = "") -> Response:
    hook = HamaHook(connection)
    with hook.catalog() as catalog, catalog.read(name) as reading:
        version, (chosen, form) = reading.version, downloads.choose(reading, part, format)

    def write(stream: IO[bytes]) -> None:
        with hook.catalog() as catalog, catalog.read(version.uri) as reading:
            downloads.choose(reading, part, form)[0].write(form, stream)

    file = fetching.file_name(version, form, chosen.part)
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{file}"'}
    if form in ("csv", "mtx"):
        headers["Content-Type"] = f"text/{'csv' if form == 'csv' else 'plain'}; charset=utf-8"
    else:  # Airflow would spend its time on compressing these, for nothing
        headers |= {"Content-Type": "application/octet-stream", "Content-Encoding": "identity"}
    return WrittenResponse(write, headers)


@app.get("/lookup")
def lookup(name: str, id: str, connection: str = "") -> HTMLResponse:
    with HamaHook(connection).catalog() as catalog:
        found = look_up(catalog, name, [id])
        if found.missing and id != id.strip():  # pasted, with a space
            found = look_up(catalog, found.version.uri, [id.strip()])
    shown = {"version": found.version, "id": id, "found": found}
    return _page("lookup.html", connection, store=catalog.url, **shown)


@app.get("/result")
def task_result(
    name: str = "", attempt: str = "", since: float = 0, connection: str = ""
) -> HTMLResponse:
    """The version of a name that one task has published, whatever others have."""
    if name:
        parse_name(name)
    with HamaHook(connection).catalog() as catalog:
        found = Attempt(attempt, since).finished(catalog, name) if name else None
        if not found:
            about = {"store": catalog.url, "jobs": catalog.journal.jobs()}
            return _page("no_result.html", connection, 404 if name else 200, name=name, **about)
    return stored_object(found[0].uri, connection)


@app.get("/progress")
def progress(
    job: str = "",
    dag: str = "",
    run: str = "",
    task: str = "",
    index: int = -1,
    name: str = "",
    attempt: str = "",
    since: float = 0,
    connection: str = "",
) -> HTMLResponse:
    """How far a job is, given its id or its task. The rest finds the task's result, as above."""
    origin = {"dag": dag, "run": run, "task": task, "index": index} if dag else None
    hook = HamaHook(connection)
    with hook.catalog() as catalog:
        running = [
            each
            for each in catalog.journal.jobs()
            if each["state"] != "resumable" and (each["id"] == job or each.get("origin") == origin)
        ]
        found = Attempt(attempt, since).finished(catalog, name) if name else None
    # A try that was killed is listed for a while beside the next.
    newest = max(running, key=lambda each: each["started"], default=None)
    dashboard = hook.fields.get("dashboard", "")
    dashboard = dashboard if dashboard.startswith(("http://", "https://")) else ""
    shown = {"job": newest, "task": origin, "result": found and found[0], "dashboard": dashboard}
    return _page("progress.html", connection, store=catalog.url, **shown)


@app.get("/forms")
def forms(connection: str = "") -> HTMLResponse:
    on_graphs = [job for job in WITH_FORM if job.function.__module__ == graphs.__name__]
    others = [job for job in WITH_FORM if job not in on_graphs]
    groups = {"Graphs": on_graphs, "Matrices, and files in and out": others}
    return _page("forms.html", connection, store=None, groups=groups)


@app.get("/jobs")
def running_jobs(connection: str = "") -> HTMLResponse:
    with HamaHook(connection).catalog() as catalog:
        return _page("jobs.html", connection, jobs=catalog.journal.jobs())


@app.get("/page.css")
def style() -> Response:
    return Response((FOLDER / "page.css").read_bytes(), headers=HEADERS, media_type="text/css")


@app.get("/page.js")
def script() -> Response:
    code = (FOLDER / "page.js").read_bytes()
    return Response(code, headers=HEADERS, media_type="text/javascript")


@app.exception_handler(HTTPException)
async def refusal(request: Request, error: HTTPException) -> Response:
    """A browser gets the login, and then comes back, or a page that says what is not allowed."""
    if "text/html" not in request.headers.get("accept", ""):
        return await http_exception_handler(request, error)
    if error.status_code == 401 or error.detail == "Invalid JWT token":
        back = urlencode({"next": f"{request.url.path}?{request.url.query}"})
        return RedirectResponse(f"{get_auth_manager().get_url_login()}?{back}")
    return _page("error.html", "", error.status_code, store=None, reason=error.detail)


@app.exception_handler(AirflowNotFoundException)
@app.exception_handler(HamaError)
def failure(request: Request, error: Exception) -> HTMLResponse:
    status = 400 if isinstance(error, InputError | AirflowNotFoundException) else 503
    return _page("error.html", "", status, store=None, reason=str(error))
