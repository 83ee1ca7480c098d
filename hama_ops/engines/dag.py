"""The graph engine: lowers vertices to Dask tasks, and runs them."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from hama_ops.engines.rehearsal import about_to_run
from hama_ops.engines.vertex import Held, Vertex, ancestry, place_of, replace
from hama_ops.runtime.cluster import Call, Cluster, Key, WorkerInfo, new_token, release
from hama_ops.runtime.progress import Progress, report
from hama_ops.runtime.threads import single_threaded_blas


@dataclass(frozen=True)
class _Slot:
    index: int


class Bound:
    """A vertex's function and constant arguments, waiting for the results of its inputs."""

    def __init__(self, vertex: Vertex) -> None:
        slots = {source: _Slot(index) for index, source in enumerate(vertex.inputs)}
        self.function = vertex.function
        self.arguments = replace(vertex.arguments, Vertex, slots.__getitem__)

    def filled(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return replace(self.arguments, _Slot, lambda slot: inputs[slot.index])

    def __call__(self, *inputs: Any) -> Any:
        with single_threaded_blas():
            return self.function(*self.filled(inputs))


def placer(workers: Sequence[WorkerInfo]) -> Callable[[float], str]:
    """Maps a place to a worker, giving each a share in proportion to its threads."""
    ends = list(accumulate(worker.threads for worker in workers))
    return lambda place: workers[bisect_right(ends, place % 1 * ends[-1])].address


def put(
    cluster: Cluster, stage: str, values: Sequence[Any], places: Sequence[float] | None = None
) -> list[Held]:
    """Send values from the driver to the workers. The caller must not change them afterwards."""
    if places is None:
        places = [place_of(index, len(values)) for index in range(len(values))]
    futures = cluster.put(stage, values, list(map(placer(cluster.workers()), places)))
    return [Held(stage, cluster, f, place) for f, place in zip(futures, places, strict=True)]


def keep(cluster: Cluster, vertices: Sequence[Vertex], label: str = "") -> list[Held]:
    """Run the vertices, and leave their results on the workers. `label` names the progress."""
    about_to_run(cluster, vertices)
    graph = ancestry(vertices)
    held = _resident(cluster, [vertex for vertex in graph if isinstance(vertex, Held)])
    if wanted := [vertex for vertex in dict.fromkeys(vertices) if vertex not in held]:
        keys, calls = _lower(cluster, graph, held)
        futures = cluster.submit(calls, [keys[vertex] for vertex in wanted])
        label = label or wanted[0].stage
        try:
            cluster.wait(futures, lambda done: report(Progress(label, done / len(futures))))
        except BaseException:
            release(futures)
            raise
        for vertex, future in zip(wanted, futures, strict=True):
            held[vertex] = Held(vertex.stage, cluster, future, vertex.place, vertex.nbytes)
    return [held[vertex] for vertex in vertices]


def fetch(cluster: Cluster, vertices: Sequence[Vertex], label: str = "") -> list[Any]:
    """Run the vertices, and bring their results to the driver. They may share a worker's memory."""
    futures = [held.future for held in keep(cluster, vertices, label)]
    return cluster.gather(futures) if futures else []


def keep_and_fetch(
    cluster: Cluster, kept: Sequence[Vertex], fetched: Sequence[Vertex], label: str = ""
) -> tuple[list[Held], list[Any]]:
    """Both in one run, so that what they share is computed once."""
    held = keep(cluster, [*kept, *fetched], label)
    return held[: len(kept)], fetch(cluster, held[len(kept) :])


def stream(cluster: Cluster, vertices: Sequence[Vertex], label: str, batch: int) -> Iterator[Any]:
    """The results in order, `batch` at a time, so that the driver never holds them all."""
    for start in range(0, len(vertices), batch):
        report(Progress(label, start / len(vertices)))
        yield from fetch(cluster, vertices[start : start + batch], label)


def _resident(cluster: Cluster, sources: list[Held]) -> dict[Vertex, Held]:
    """Each source as held by this cluster. One from another cluster comes through the driver."""
    held: dict[Vertex, Held] = {}
    for source in sources:
        if source.cluster is cluster:
            held[source] = source
        else:
            value = source.cluster.gather([source.future])
            [held[source]] = put(cluster, source.stage, value, [source.place or 0.0])
    return held


def _lower(
    cluster: Cluster, graph: list[Vertex], held: dict[Vertex, Held]
) -> tuple[dict[Vertex, Any], dict[Key, Call]]:
    worker_at = placer(cluster.workers())
    token = new_token()
    counts: Counter[str] = Counter()
    keys: dict[Vertex, Any] = {vertex: source.future.key for vertex, source in held.items()}
    calls: dict[Key, Call] = {}
    for vertex in graph:
        if vertex not in held:
            keys[vertex] = key = (f"{vertex.stage}-{token}", counts[vertex.stage])
            counts[vertex.stage] += 1
            worker = None if vertex.place is None else worker_at(vertex.place)
            calls[key] = Call(Bound(vertex), [keys[source] for source in vertex.inputs], worker)
    return keys, calls
