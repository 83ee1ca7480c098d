"""The buttons on a task's page."""

from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink, conf

PREFIX = "/hama"  # where the catalog's pages are served


def page_url(name: str | None = None, connection: str | None = None) -> str:
    """The page of a stored name or version, or else the catalog's."""
    base = conf.get("api", "base_url", fallback="").rstrip("/")
    query = urlencode({k: v for k, v in {"name": name, "connection": connection}.items() if v})
    return f"{base}{PREFIX}/{'object' if name else ''}{query and '?'}{query}"


class _Shown(BaseOperatorLink):
    """Airflow asks for a link only when the task ends, so the task also shows it as it runs."""

    def show(self, context: Any, url: str) -> None:
        context["task"].urls[self.name] = url
        context["ti"].xcom_push(self.xcom_key, url)

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return operator.urls.get(self.name, "")


class DashboardLink(_Shown):
    name = "Dask dashboard"


class ResultLink(_Shown):
    name = "Result"
