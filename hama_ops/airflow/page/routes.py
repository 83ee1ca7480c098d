"""The catalog's routes. They only read, and each needs Airflow's right to see assets."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from airflow.api_fastapi.core_api.security import requires_access_asset
from airflow.sdk.exceptions import AirflowNotFoundException
from fastapi import Depends, FastAPI, Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hama_ops.airflow.hooks import HamaHook
from hama_ops.airflow.page import pictures, wording
from hama_ops.airflow.page.density import density
from hama_ops.errors import HamaError, InputError
from hama_ops.storage import parse_name

FOLDER = Path(__file__).parent / "templates"
PAGE_ROWS = 200
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

# The dependency would not cover generated docs or mounted files, so there are neither.
app = FastAPI(dependencies=[Depends(requires_access_asset("GET"))], openapi_url=None)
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
        wanted = search.strip().casefold()
        found = [v for v in catalog.list() if wanted in f"{v.name}\n{v.purpose}".casefold()]
        found.sort(key=lambda version: version.created, reverse=True)
        shown = {"versions": found[:PAGE_ROWS], "count": len(found), "jobs": catalog.journal.jobs()}
    return _page("catalog.html", connection, store=catalog.url, search=search, **shown)


@app.get("/object")
def stored_object(name: str, connection: str = "") -> HTMLResponse:
    parse_name(name)
    with HamaHook(connection).catalog() as catalog:
        about = {"store": catalog.url, "jobs": catalog.journal.jobs()}
        try:
            reading = catalog.read(name)
        except InputError as error:
            return _page("absent.html", connection, 404, name=name, reason=str(error), **about)
        version, spread = reading.version, density(reading)
        history, notes = catalog.history(version.uri), catalog.annotations(version.uri)
    shown = {"version": version, "history": history[::-1], "notes": notes, "density": spread}
    return _page("object.html", connection, details=notes.get("details", {}), **shown, **about)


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


@app.exception_handler(AirflowNotFoundException)
@app.exception_handler(HamaError)
def failure(request: Request, error: Exception) -> HTMLResponse:
    status = 400 if isinstance(error, InputError | AirflowNotFoundException) else 503
    return _page("error.html", "", status, store=None, reason=str(error))
