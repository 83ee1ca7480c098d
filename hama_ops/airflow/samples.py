"""First steps of the bundled DAGs: the user's data if a form names some, or else a sample.

Each returns the exact version that the rest of the run must use.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hama_ops.jobs.inputs import SCHEME, stored_uri

DIGEST = "source digest"  # an annotation of a graph that was read from a file


def random_matrix(ws: Any, source: str | None, name: str, size: int, seed: int) -> str:
    return _load(ws, source, name, "matrix", lambda: ws.random((size, size), seed=seed))


def poisson_matrix(ws: Any, source: str | None, name: str, side: int) -> str:
    return _load(ws, source, name, "matrix", lambda: ws.poisson((side, side)))


def right_side(ws: Any, source: str | None, name: str, a: str) -> str:
    return _load(ws, source, name, "matrix", lambda: ws.random(ws.load(a).shape[0], seed=1))


def graph(ws: Any, source: str | None, name: str) -> str:
    """What is stored under the name stays if there is no source, or it came from the same bytes."""
    source = (source or "").strip()
    digest = _digest(Path(source).expanduser())
    if name.removeprefix(SCHEME) in ws.catalog.names():
        current = ws.context.read(name).version.uri
        if not source or (digest and ws.catalog.annotations(current).get(DIGEST) == digest):
            return current
    uri = _load(ws, source, name, "graph", lambda: ws.rmat(12, 8))
    if digest and digest == _digest(Path(source).expanduser()):  # it did not change meanwhile
        ws.catalog.annotate(uri, DIGEST, digest)
    return uri


def _digest(file: Path) -> str | None:
    """Of a local file's bytes, and of its ending, which says how they are read."""
    if not os.path.isfile(file):
        return None
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest() + "".join(file.suffixes)


def _load(ws: Any, source: str | None, name: str, kind: str, sample: Callable[[], Any]) -> str:
    if source := (source or "").strip():
        if source.startswith(SCHEME):
            return stored_uri(ws, source, kind)
        read = ws.read_graph if kind == "graph" else ws.read_matrix
        return read(source).save(name).uri
    return sample().save(name, "sample data").uri
