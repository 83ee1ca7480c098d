"""The catalog's pages in Airflow's UI, as a plugin registers them."""

import asyncio
from typing import Any
from urllib.parse import quote, urlsplit

from hama_ops.airflow.links import PREFIX, page_url


class _OnDemand:
    """Every task loads the plugins too, and should not pay for importing the API server."""

    _app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # The import takes seconds, in which the server must go on answering its tasks.
        await (self._app or await asyncio.to_thread(self._load))(scope, receive, send)

    def _load(self) -> Any:
        from hama_ops.airflow.page.routes import app

        self._app = app
        return app


def _icon(colour: str) -> str:
    blocks = "M3 3h5v5H3zM9.5 3h5v5h-5zM3 9.5h5v5H3zM9.5 9.5h5v5h-5zM16 9.5h5v5h-5z"
    blocks += "M9.5 16h5v5h-5zM16 16h5v5h-5z"
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="{colour}">'
    return "data:image/svg+xml," + quote(f'{svg}<path d="{blocks}"/></svg>')


APP = {"name": "hama-ops catalog", "app": _OnDemand(), "url_prefix": PREFIX}
VIEW = {
    "name": "Catalog",
    "href": urlsplit(page_url()).path,
    "destination": "nav",
    "url_route": "hama",
    "icon": _icon("#5b9be0"),  # a colour that shows on both themes, selected or not
}
