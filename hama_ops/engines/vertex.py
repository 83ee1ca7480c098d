"""A vertex: a sequential program, with the vertices that feed it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from hama_ops.runtime.cluster import Cluster, Future

T = TypeVar("T")


class Preparation(StrEnum):
    """The stages that run even in a dry run, since a plan is made from their results.

    A plain string with the same text is only a label.
    """

    LOAD = "load"  # brings a stored input into memory
    COUNT = "count"  # measures a result


LOAD, COUNT = Preparation


class Vertex:
    """`function(*arguments)`, not yet run.

    An argument that is a vertex, alone or inside lists and tuples, is an edge: the function gets
    that vertex's result in its place. It must not change its arguments, and may run twice.

    `stage` names the vertex in plans and on the dashboard: plain words joined by hyphens.
    `place`, from 0 to below 1, is a hint: equal places share a worker, whatever the cluster's size.
    `nbytes` is the expected size of the result, and `note` names the kernel, for `explain`.
    `reads` is the bytes that a vertex with no inputs reads from the store.
    `resumes` names the kind of job, if the function is worth a checkpoint: see task_cache.py.
    """

    __slots__ = (
        "arguments",
        "function",
        "inputs",
        "nbytes",
        "note",
        "place",
        "prepares",
        "reads",
        "resumes",
        "stage",
    )

    def __init__(
        self,
        stage: str,
        function: Callable[..., Any],
        *arguments: Any,
        place: float | None = None,
        nbytes: int = 0,
        note: str = "",
        reads: int = 0,
        resumes: str = "",
    ) -> None:
        self.stage = str(stage)
        self.prepares = isinstance(stage, Preparation)
        self.function = function
        self.arguments = arguments
        self.inputs: tuple[Vertex, ...] = tuple(dict.fromkeys(find(arguments, Vertex)))
        self.place = place
        self.nbytes = nbytes
        self.note = note
        self.reads = reads
        self.resumes = resumes

    def __repr__(self) -> str:
        return f"<vertex {self.stage}>"


def _nobody() -> None:
    return None


@dataclass(eq=False, slots=True)
class Recipe:
    """How to make a result again after its worker is lost. A recipe keeps no result alive.

    Either `function(*results of inputs)` on a worker, or `supply()` on the driver.
    """

    stage: str
    place: float | None = None
    function: Callable[..., Any] | None = None
    inputs: tuple[Recipe, ...] = ()
    supply: Callable[[], Future] | None = None
    needs: tuple[Recipe, ...] = ()  # what `supply` will ask for
    reads: int = 0  # bytes from the store
    cuts: bool = False  # it only takes a part of its input
    resumes: str = ""
    nbytes: int = 0  # of the result, once a loop has asked the scheduler
    holder: Callable[[], Persisted | None] = _nobody  # a weak reference


class Persisted(Vertex):
    """A result that the workers hold while this object lives. If it is lost, it is made again."""

    __slots__ = ("__weakref__", "cluster", "future", "recipe")

    def __init__(
        self,
        stage: str,
        cluster: Cluster,
        future: Future,
        place: float | None,
        nbytes: int = 0,
        recipe: Recipe | None = None,
    ) -> None:
        super().__init__(stage, _never_run, place=place, nbytes=nbytes, note="resident")
        self.cluster = cluster
        self.future = future
        # An embedded worker is never lost, and a recipe would only keep its sources in memory.
        self.recipe = Recipe(stage, place) if recipe is None or cluster.embedded else recipe
        self.recipe.holder = weakref.ref(self)


def _never_run() -> None:
    raise AssertionError("a resident result has no function")


def place_of(index: int, count: int) -> float:
    """The place of one of `count` partitions: neighbours share a worker."""
    return (index + 0.5) / count


def find(value: Any, kind: type | tuple[type, ...]) -> Iterator[Any]:
    """The instances of `kind` in nested lists and tuples."""
    if isinstance(value, kind):
        yield value
    elif type(value) in (list, tuple):
        for item in value:
            yield from find(item, kind)


def replace(value: Any, kind: type | tuple[type, ...], by: Callable[[Any], Any]) -> Any:
    """A copy of nested lists and tuples, with `by(item)` for each instance of `kind`."""
    if isinstance(value, kind):
        return by(value)
    if type(value) in (list, tuple):
        return type(value)(replace(item, kind, by) for item in value)
    return value


def ancestry(outputs: Iterable[Vertex]) -> list[Vertex]:
    """The outputs and all that feeds them, each after its inputs."""
    return in_order(outputs, attrgetter("inputs"))


def in_order(outputs: Iterable[T], inputs: Callable[[T], Sequence[T]]) -> list[T]:
    ordered: dict[T, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(inputs(node)))
    return list(ordered)


def peak_bytes(vertex: Vertex) -> int:
    """What a vertex holds while it runs: its inputs and its result."""
    return vertex.nbytes + sum(source.nbytes for source in vertex.inputs)
