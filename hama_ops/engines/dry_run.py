"""Stops a job where its real work would start, so that its plan can be shown instead."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

from hama_ops.engines.vertex import Persisted, Vertex, ancestry

if TYPE_CHECKING:
    from hama_ops.runtime.cluster import Cluster

_dry_running: ContextVar[bool] = ContextVar("hama_dry_running", default=False)
# Told of the vertices and the engine of all that runs, to keep with a result.
witness: ContextVar[Callable[[Sequence[Vertex], str], None] | None] = ContextVar(
    "hama_witness", default=None
)


class Stopped(BaseException):
    """What was about to run. It is no Exception, so that no fall-back or retry catches it."""

    def __init__(self, cluster: Cluster, outputs: Sequence[Vertex], engine: str) -> None:
        self.cluster = cluster
        self.outputs = outputs
        self.engine = engine


@contextmanager
def dry_running(on: bool = True) -> Iterator[None]:
    token = _dry_running.set(on)
    try:
        yield
    finally:
        _dry_running.reset(token)


# Marks work that a plan is made from, such as reading an input. It runs even in a dry run.
preparing = partial(dry_running, False)


def is_dry_run() -> bool:
    return _dry_running.get()


def about_to_run(cluster: Cluster, outputs: Sequence[Vertex], engine: str = "dag") -> None:
    """In a dry run, stop here, unless the vertices only load or count."""
    if tell := witness.get():
        tell(outputs, engine)
    if is_dry_run() and not all(isinstance(v, Persisted) or v.prepares for v in ancestry(outputs)):
        raise Stopped(cluster, outputs, engine)
