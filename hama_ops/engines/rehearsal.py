"""Stops a job where its real work would start, so that its plan can be shown instead."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from hama_ops.engines.vertex import Held, Vertex, ancestry

if TYPE_CHECKING:
    from hama_ops.runtime.cluster import Cluster

READING = {"load", "count"}  # the stages that bring a stored input into memory
_rehearsing: ContextVar[bool] = ContextVar("hama_rehearsing", default=False)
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
def rehearsing(on: bool = True) -> Iterator[None]:
    token = _rehearsing.set(on)
    try:
        yield
    finally:
        _rehearsing.reset(token)


def preparing() -> AbstractContextManager[None]:
    """Work that a plan is made from, such as reading an input. It runs even in a rehearsal."""
    return rehearsing(False)


def is_rehearsal() -> bool:
    return _rehearsing.get()


def about_to_run(cluster: Cluster, outputs: Sequence[Vertex], engine: str = "dag") -> None:
    """In a rehearsal, stop here, unless the vertices only read."""
    if tell := witness.get():
        tell(outputs, engine)
    if is_rehearsal() and any(
        not isinstance(vertex, Held) and vertex.stage not in READING for vertex in ancestry(outputs)
    ):
        raise Stopped(cluster, outputs, engine)
