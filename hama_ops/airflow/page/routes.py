"""The catalog's routes. They only read.

Each needs Airflow's right to see assets, and also the right to a connection that it names.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any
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

from hama_ops.airflow.hooks import HamaHook
from hama_ops.airflow.page import pictures, wording
from hama_ops.airflow.page.density import density
from hama_ops.errors import HamaError, InputError
from hama_ops.jobs.attempts import Attempt
from hama_ops.jobs.inputs import SCHEME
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
templates.filters.update(wording.FILTERS)
templates.globals.update(pictures=pictures)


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
    with HamaHook(connection).catalog() as catalog:
        about = {"store": catalog.url, "jobs": catalog.journal.jobs()}
        exact = parse_name(name)[1] is not None
        try:
            reading = catalog.read(name)
        except InputError as error:
            told = {"name": name, "exact": exact, "reason": str(error)}
            return _page("absent.html", connection, 404, **told, **about)
        version, spread = reading.version, density(reading)
        history, notes = catalog.history(version.uri), catalog.annotations(version.uri)
    shown = {"version": version, "history": history[::-1], "notes": notes, "density": spread}
    return _page("object.html", connection, details=notes.get("details", {}), **shown, **about)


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
