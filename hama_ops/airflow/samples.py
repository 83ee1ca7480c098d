"""First steps of the bundled DAGs: the user's data if a form names some, or else a sample.

Each returns the exact version that the rest of the run must use.
"""

from collections.abc import Callable
from typing import Any

from hama_ops.jobs.inputs import SCHEME


def random_matrix(ws: Any, source: str | None, name: str, size: int, seed: int) -> str:
    return _load(ws, source, name, ws.read_matrix, lambda: ws.random((size, size), seed=seed))


def poisson_matrix(ws: Any, source: str | None, name: str, side: int) -> str:
    return _load(ws, source, name, ws.read_matrix, lambda: ws.poisson((side, side)))


def right_side(ws: Any, source: str | None, name: str, a: str) -> str:
    return _load(ws, source, name, ws.read_matrix, lambda: ws.random(ws.load(a).shape[0], seed=1))


def graph(ws: Any, source: str | None, name: str) -> str:
    """With no source, what is stored under the name stays."""
    if not source and name.removeprefix(SCHEME) in ws.catalog.names():
        source = name
    return _load(ws, source, name, ws.read_graph, lambda: ws.rmat(12, 8))


def _load(
    ws: Any, source: str | None, name: str, read: Callable[[str], Any], sample: Callable[[], Any]
) -> str:
    if source := (source or "").strip():
        if source.startswith(SCHEME):
            return ws.context.read(source).version.uri
        return read(source).save(name).uri
    return sample().save(name, "sample data").uri
