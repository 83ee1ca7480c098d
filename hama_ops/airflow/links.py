"""The buttons on a task's page."""

from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink, conf

PREFIX = "/hama"  # where the catalog's pages are served


def page_url(route: str = "", **given: Any) -> str:
    """The address of one of the catalog's pages."""
    base = conf.get("api", "base_url", fallback="").rstrip("/")
    query = urlencode({name: value for name, value in given.items() if value})
    return f"{base}{PREFIX}/{route}{query and '?'}{query}"


class _Shown(BaseOperatorLink):
    """Airflow asks for a link only when the task ends, so the task also shows it as it runs."""

    def show(self, context: Any, url: str) -> None:
        context["task"].urls[self.name] = url
        context["ti"].xcom_push(self.xcom_key, url)

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return operator.urls.get(self.name, "")


class DashboardLink(_Shown):
    name = "Dask dashboard"


class ProgressLink(_Shown):
    name = "Progress"


class ResultLink(_Shown):
    name = "Result"
