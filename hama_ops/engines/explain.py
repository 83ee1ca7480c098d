"""What a job would do, in words or as a drawing, without running it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dask.utils import format_bytes

from hama_ops.engines.drawing import Arrow, Box, Drawing, printable, stage_box
from hama_ops.engines.dry_run import Stopped, dry_running
from hama_ops.engines.mapreduce.resuming import reduce_or_recall
from hama_ops.engines.placement import placer
from hama_ops.engines.vertex import Persisted, Vertex, ancestry, peak_bytes
from hama_ops.errors import InputError
from hama_ops.runtime.cluster import WorkerInfo

DRAWN_VERTICES = 500
LOOP_NOTE = "loop: resident partitions exchange messages in supersteps"


@dataclass(frozen=True)
class Stage:
    """The vertices that run one kernel. Sizes are forecasts, and 0 where there is none."""

    name: str
    vertices: int
    output_bytes: int
    peak_bytes: int
    kernel: str
    loop: bool


def traffic_bytes(graph: Sequence[Vertex], workers: Sequence[WorkerInfo]) -> int:
    """Bytes that cross between workers if every vertex runs at its place."""
    worker_at = placer(workers)
    where: dict[Vertex, str] = {}
    copies: set[tuple[Vertex, str]] = set()
    for vertex in graph:
        if vertex.place is None and vertex.inputs:
            where[vertex] = where[max(vertex.inputs, key=lambda source: source.nbytes)]
        else:
            where[vertex] = worker_at(vertex.place or 0.0)
        copies |= {(v, where[vertex]) for v in vertex.inputs if where[v] != where[vertex]}
    return sum(source.nbytes for source, _ in copies)


class Plan:
    """What a job would run, from `explain`. It prints as a table, and a notebook draws it.

    Attributes
    ----------
    engine : str
        "dag", "bsp" or "mapreduce". On "bsp", the last stage is a loop.
    stages : list
        In running order, each with `name`, `vertices`, `kernel`, `loop`, and the forecasts
        `output_bytes` and `peak_bytes`, which are 0 where there is none.

    Examples
    --------
    >>> [stage.name for stage in hama.explain(ws.poisson(30)).stages]
    ['poisson']
    """

    def __init__(
        self, outputs: Sequence[Vertex], workers: Sequence[WorkerInfo], engine: str = "dag"
    ) -> None:
        self._workers = workers
        self._graph = ancestry(outputs)
        shuffles = engine == "dag" and any(v.function is reduce_or_recall for v in self._graph)
        self.engine = "mapreduce" if shuffles else engine
        looping = set(outputs) if engine == "bsp" else set()
        self.notes = outputs[0].note.splitlines() if looping else []
        groups: dict[tuple[str, str], list[Vertex]] = defaultdict(list)
        depth: dict[Vertex, int] = {}
        for vertex in self._graph:
            depth[vertex] = max((depth[source] + 1 for source in vertex.inputs), default=0)
            name = "input" if isinstance(vertex, Persisted) else vertex.stage
            groups[name, LOOP_NOTE if vertex in looping else vertex.note].append(vertex)
        self.stages: list[Stage] = []
        self._stage_of: dict[Vertex, int] = {}
        for name, note in sorted(groups, key=lambda key: max(depth[v] for v in groups[key])):
            vertices = groups[name, note]
            self._stage_of |= dict.fromkeys(vertices, len(self.stages))
            output, peak = sum(v.nbytes for v in vertices), max(map(peak_bytes, vertices))
            self.stages.append(Stage(name, len(vertices), output, peak, note, note == LOOP_NOTE))

    def summary(self) -> dict[str, Any]:
        """Give the plan as values that fit JSON.

        Returns
        -------
        dict
            With `engine`, `workers`, `stages`, `edges`, `notes`, `peak_bytes` and `traffic_bytes`.
            An edge is [from stage, to stage, channels].

        Examples
        --------
        >>> hama.explain(ws.poisson(30)).summary()["traffic_bytes"]
        0
        """
        channels = Counter(
            (self._stage_of[source], self._stage_of[vertex])
            for vertex in self._graph
            for source in vertex.inputs
        )
        return {
            "engine": self.engine,
            "workers": len(self._workers),
            "stages": list(map(asdict, self.stages)),
            "edges": [[*ends, count] for ends, count in sorted(channels.items())],
            "notes": self.notes,
            "peak_bytes": max((stage.peak_bytes for stage in self.stages), default=0),
            "traffic_bytes": traffic_bytes(self._graph, self._workers),
        }

    def __str__(self) -> str:
        summary = self.summary()
        rows = [("stage", "vertices", "output", "memory each", "kernel")] + [
            (s.name, str(s.vertices), _size(s.output_bytes), _size(s.peak_bytes), s.kernel)
            for s in self.stages
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        count = len(self._workers)
        lines = [f"engine: {self.engine}, on {count:,} worker" + "s" * (count != 1)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if summary["peak_bytes"]:
            lines.append(f"memory: about {format_bytes(summary['peak_bytes'])} for each thread")
            lines.append(
                f"traffic: about {format_bytes(summary['traffic_bytes'])} between workers"
                + ", before the loop" * (self.engine == "bsp")
            )
        return "\n".join(map(printable, lines + self.notes))

    __repr__ = __str__

    def _repr_svg_(self) -> str:
        return self.draw().svg

    def draw(self, vertices: bool = False) -> Drawing:
        """Draw the plan as boxes and arrows.

        Parameters
        ----------
        vertices : bool
            Draw a box for each vertex, instead of one for each stage.

        Returns
        -------
        Drawing

        Raises
        ------
        InputError
            If that would be more than 500 vertices.

        Examples
        --------
        >>> hama.explain(ws.poisson(30)).draw().dot
        'digraph...'
        """
        if not vertices:
            return self._draw_stages()
        if len(self._graph) > DRAWN_VERTICES:
            raise InputError(
                f"a drawing shows at most {DRAWN_VERTICES} vertices, and this plan has "
                f"{len(self._graph):,}: draw its stages"
            )
        number = {vertex: index for index, vertex in enumerate(self._graph)}
        stages = [self.stages[self._stage_of[vertex]] for vertex in self._graph]
        return Drawing(
            [Box([stage.name], stage.loop) for stage in stages],
            [Arrow(number[source], number[v]) for v in self._graph for source in v.inputs],
        )

    def _draw_stages(self) -> Drawing:
        boxes = [
            stage_box(s.name, s.vertices, s.loop, _size(s.output_bytes, ""), s.kernel)
            for s in self.stages
        ]
        edges = self.summary()["edges"]
        return Drawing(boxes, [Arrow(a, b, f"{count:,}") for a, b, count in edges if a != b])


def first_plan(job: Callable[[], Any]) -> Plan | None:
    """The plan of the first work that `job()` would run after reading its inputs, if any."""
    try:
        with dry_running():
            job()
    except Stopped as stop:
        return Plan(stop.outputs, stop.cluster.workers(), stop.engine)
    return None


def _size(nbytes: int, unknown: str = "-") -> str:
    return format_bytes(nbytes) if nbytes else unknown
