"""A vertex: a sequential program, with the vertices that feed it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hama_ops.runtime.cluster import Cluster, Future


class Vertex:
    """`function(*arguments)`, not yet run.

    An argument that is a vertex, alone or inside lists and tuples, is an edge: the function gets
    that vertex's result in its place. It must not change its arguments, and may run twice.

    `stage` names the vertex in plans and on the dashboard: plain words joined by hyphens.
    `place`, from 0 to below 1, is a hint: equal places share a worker, whatever the cluster's size.
    `nbytes` is the expected size of the result, and `note` names the kernel, for `explain`.
    """

    __slots__ = ("arguments", "function", "inputs", "nbytes", "note", "place", "stage")

    def __init__(
        self,
        stage: str,
        function: Callable[..., Any],
        *arguments: Any,
        place: float | None = None,
        nbytes: int = 0,
        note: str = "",
    ) -> None:
        self.stage = stage
        self.function = function
        self.arguments = arguments
        self.inputs: tuple[Vertex, ...] = tuple(dict.fromkeys(find(arguments, Vertex)))
        self.place = place
        self.nbytes = nbytes
        self.note = note

    def __repr__(self) -> str:
        return f"<vertex {self.stage}>"


class Held(Vertex):
    """A result that the workers hold for as long as this object lives."""

    __slots__ = ("cluster", "future")

    def __init__(
        self, stage: str, cluster: Cluster, future: Future, place: float | None, nbytes: int = 0
    ) -> None:
        super().__init__(stage, future.result, place=place, nbytes=nbytes, note="resident")
        self.cluster = cluster
        self.future = future


def place_of(index: int, count: int) -> float:
    """The place of one of `count` partitions: neighbours share a worker."""
    return (index + 0.5) / count


def find(value: Any, kind: type) -> Iterator[Any]:
    """The instances of `kind` in nested lists and tuples."""
    if isinstance(value, kind):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from find(item, kind)


def replace(value: Any, kind: type, by: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and tuples, with `by(item)` for each instance of `kind`."""
    if isinstance(value, kind):
        return by(value)
    if type(value) in (list, tuple):
        return type(value)(replace(item, kind, by) for item in value)
    return value


def ancestry(outputs: Iterable[Vertex]) -> list[Vertex]:
    """The outputs and all that feeds them, each after its inputs."""
    ordered: dict[Vertex, None] = {}
    stack = [(vertex, False) for vertex in reversed(list(outputs))]
    while stack:
        vertex, expanded = stack.pop()
        if expanded:
            ordered[vertex] = None
        elif vertex not in ordered:
            stack.append((vertex, True))
            stack.extend((source, False) for source in reversed(vertex.inputs))
    return list(ordered)
