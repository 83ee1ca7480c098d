"""The graph engine: runs vertices on Dask, and moves values to and from the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

from hama_ops.engines.dry_run import about_to_run
from hama_ops.engines.job import job_on
from hama_ops.engines.placement import placer, require_fit
from hama_ops.engines.recovery import surviving
from hama_ops.engines.run import GraphRun
from hama_ops.engines.shipping import Packed
from hama_ops.engines.vertex import (
    Persisted,
    Recipe,
    Vertex,
    ancestry,
    peak_bytes,
    place_of,
    replace,
)
from hama_ops.runtime.cluster import Cluster, Future
from hama_ops.runtime.progress import Progress, report
from hama_ops.runtime.threads import single_threaded_blas

FEW_PICKS = 128


@dataclass(frozen=True)
class _Slot:
    index: int


class Bound:
    """A vertex's function and constant arguments, waiting for the results of its inputs."""

    def __init__(self, vertex: Vertex) -> None:
        slots = {source: _Slot(index) for index, source in enumerate(vertex.inputs)}
        self.function = vertex.function
        self.arguments = replace(vertex.arguments, Vertex, slots.__getitem__)

    def filled(
        self, inputs: Sequence[Any], unpack: Callable[[Packed], Any] = Packed.open
    ) -> tuple[Any, ...]:
        def fill(item: _Slot | Packed) -> Any:
            return inputs[item.index] if isinstance(item, _Slot) else unpack(item)

        return replace(self.arguments, (_Slot, Packed), fill)

    def __call__(self, *inputs: Any) -> Any:
        with single_threaded_blas():
            return self.function(*self.filled(inputs))


def fuse(output: Vertex) -> Vertex:
    """One vertex for all between resident results and `output`, to save tasks on small data."""
    return _fused([vertex for vertex in ancestry([output]) if not isinstance(vertex, Persisted)])


def _fused(steps: list[Vertex]) -> Vertex:
    """Each step comes after its inputs, and the last gives the result."""
    own, output = set(steps), steps[-1]
    held = list(dict.fromkeys(v for step in steps for v in step.inputs if v not in own))
    slots = {vertex: index for index, vertex in enumerate([*held, *steps])}
    calls = [(Bound(step), [slots[source] for source in step.inputs]) for step in steps]
    return Vertex(output.stage, partial(_run_fused, calls), held, place=output.place)


def evaluate(vertices: Sequence[Vertex]) -> list[Any]:
    """Within a task, the results of vertices that need no resident result."""
    return fuse(Vertex("evaluate", list, list(vertices))).function([])


def constant(value: Any) -> Vertex:
    """A result in hand, as an input of vertices that are to be evaluated."""
    return Vertex("constant", _same, value, place=0.0)


def _run_fused(calls: list[tuple[Bound, list[int]]], results: list[Any]) -> Any:
    for bound, inputs in calls:
        results.append(bound.function(*bound.filled([results[index] for index in inputs])))
    return results[-1]


def scatter(
    cluster: Cluster,
    stage: str,
    values: Sequence[Any],
    places: Sequence[float] | None = None,
    again: Callable[[], Any] | None = None,
) -> list[Persisted]:
    """Send values from the driver to the workers. The caller must not change them afterwards.

    The driver keeps each in case its worker is lost, unless `again()` can make a lone value anew.
    """
    if places is None:
        places = [place_of(index, len(values)) for index in range(len(values))]
    held = []
    for index, future in enumerate(_send(cluster, stage, values, places)):
        make = again or partial(_same, values[index])
        recipe = _sent_by_driver(cluster, stage, places[index], make)
        held.append(Persisted(stage, cluster, future, places[index], recipe=recipe))
    return held


def persist(cluster: Cluster, vertices: Sequence[Vertex], label: str = "") -> list[Persisted]:
    """Run the vertices, and leave their results on the workers. `label` names the progress."""
    about_to_run(cluster, vertices)
    here = [v for v in vertices if isinstance(v, Persisted) and v.cluster is cluster]
    if len(here) == len(vertices) and all(v.future.status == "finished" for v in here):
        return here
    graph = ancestry(vertices)
    largest = max((v for v in graph if not isinstance(v, Persisted)), key=peak_bytes, default=None)
    if largest and peak_bytes(largest):
        require_fit(largest.stage, peak_bytes(largest), cluster.workers())
    recipes: dict[Vertex, Recipe] = {}
    # Within one worker a pick saves no transfer. A few also save too little memory for their time.
    picks = {vertex for vertex in graph if _is_pick(vertex) and not _is_pick(vertex.inputs[0])}
    picks = picks - {*vertices} if cluster.embedded and len(picks) <= FEW_PICKS else set()
    for vertex in graph:
        own = [source for source in vertex.inputs if source in picks and not vertex.resumes]
        recipes[vertex] = _recipe(cluster, _fused([*own, vertex]) if own else vertex, recipes)
    wanted = list(dict.fromkeys(vertices))
    made = make(cluster, [recipes[vertex] for vertex in wanted], label or wanted[0].stage)
    held = dict(zip(wanted, made, strict=True))
    for vertex, result in held.items():
        result.nbytes = vertex.nbytes
    return [held[vertex] for vertex in vertices]


def make(
    cluster: Cluster, recipes: Sequence[Recipe], label: str, doubt: bool = False
) -> list[Persisted]:
    """The recipes' results, from their holders where those still have them."""
    holders = {recipe: recipe.holder() for recipe in recipes}  # which must live through the run
    # Held for the whole run, the limit need not be set and lifted around each vertex.
    limit = single_threaded_blas() if cluster.embedded else nullcontext()
    with job_on(cluster, label) as job, limit:
        futures = GraphRun(cluster, job, recipes, label).finish(doubt)
    held = {
        recipe: holder or Persisted(recipe.stage, cluster, future, recipe.place, recipe=recipe)
        for (recipe, holder), future in zip(holders.items(), futures, strict=True)
    }
    return [held[recipe] for recipe in recipes]


def compute(cluster: Cluster, vertices: Sequence[Vertex], label: str = "") -> list[Any]:
    """Run the vertices, and bring their results to the driver. They may share a worker's memory."""
    if not vertices:
        return []
    label = label or vertices[0].stage
    with job_on(cluster, label) as job:
        held = persist(cluster, vertices, label)

        def gather(again: bool) -> list[Any]:
            if again:
                make(cluster, [result.recipe for result in held], label, doubt=True)
            return cluster.gather([result.future for result in held])

        return surviving(job, gather)


def persist_and_compute(
    cluster: Cluster, kept: Sequence[Vertex], fetched: Sequence[Vertex], label: str = ""
) -> tuple[list[Persisted], list[Any]]:
    """Both in one run, so that what they share is computed once."""
    held = persist(cluster, [*kept, *fetched], label)
    return held[: len(kept)], compute(cluster, held[len(kept) :])


def stream(cluster: Cluster, vertices: Sequence[Vertex], label: str, batch: int) -> Iterator[Any]:
    """The results in order, `batch` at a time, so that the driver never holds them all."""
    for start in range(0, len(vertices), batch):
        report(Progress(label, start / len(vertices)))
        yield from compute(cluster, vertices[start : start + batch], label)


def _recipe(cluster: Cluster, vertex: Vertex, known: dict[Vertex, Recipe]) -> Recipe:
    if isinstance(vertex, Persisted) and vertex.cluster is cluster:
        return vertex.recipe
    if isinstance(vertex, Persisted):  # on another cluster: it comes through the driver
        carry = partial(_carry, vertex)
        return _sent_by_driver(cluster, vertex.stage, vertex.place or 0.0, carry)
    inputs = tuple(known[source] for source in vertex.inputs)
    return Recipe(
        vertex.stage,
        vertex.place,
        Bound(vertex),
        inputs,
        reads=vertex.reads,
        cuts=_is_pick(vertex),
        resumes=vertex.resumes,
    )


def _is_pick(vertex: Vertex) -> bool:
    return vertex.function is getitem and len(vertex.inputs) == 1


def _sent_by_driver(cluster: Cluster, stage: str, place: float, make: Callable[[], Any]) -> Recipe:
    return Recipe(stage, place, supply=lambda: _send(cluster, stage, [make()], [place])[0])


def _send(
    cluster: Cluster, stage: str, values: Sequence[Any], places: Sequence[float]
) -> list[Future]:
    def send(_: bool) -> list[Future]:
        return cluster.put(stage, values, list(map(placer(cluster.workers()), places)))

    with job_on(cluster, stage) as job:
        return surviving(job, send)


def _carry(held: Persisted) -> Any:
    return compute(held.cluster, [held])[0]


def _same(value: Any) -> Any:
    return value
