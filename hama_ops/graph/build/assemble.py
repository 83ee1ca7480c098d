"""Turns pieces of an edge list into partitions, without gathering edges or ids anywhere.

    read >> merge ids >> number >> look up -> route >> build -> count out-edges

Each >> is a shuffle. A road-like graph whose ids have no locality is numbered again, by
locality.py, and routed a second time. A small graph takes all the steps after reading in one task,
or on the driver if its edges are there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from dask.utils import format_bytes

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import constant, evaluate, fuse, persist, persist_and_compute, scatter
from hama_ops.engines.ingest import ingest
from hama_ops.engines.placement import room_in, shrink_for
from hama_ops.engines.stages import all_to_all, pointwise
from hama_ops.engines.vertex import COUNT, Persisted, Vertex, place_of
from hama_ops.errors import InputError
from hama_ops.formats import Edges, GraphFile
from hama_ops.formats.bad_rows import BadRows
from hama_ops.formats.id_kinds import common_kind
from hama_ops.graph.build import locality
from hama_ops.graph.build.chunks import Chunk, Ends, build_part, encode, route
from hama_ops.graph.build.numbering import Degrees, Numbered, Numbering
from hama_ops.graph.part import Part
from hama_ops.kernels.jit import jit
from hama_ops.kernels.repeats import require_rule
from hama_ops.linalg.matrix.layout import Splits, partition_count
from hama_ops.parallel.directory import Directory, Sketch
from hama_ops.parallel.layout import Layout
from hama_ops.runtime.cluster import Cluster

ROAD_DEGREE = 10  # mean edges into a vertex, at most
ROAD_VERTICES = 256  # at least
ROAD_CUT = 0.05  # a lower share of edges between partitions is not worth improving
PARTITION_VERTICES = 1 << 20  # at most, by default
EDGE_BYTES, WEIGHTED_EDGE_BYTES, VERTEX_BYTES = 24, 44, 20  # while a partition is built, at least
BUILD = "build-partition"

Figures = tuple[int, int, int, bool]  # of a partition: vertices, edges, repeats, a negative weight
Facts = tuple[int, BadRows, int, Sketch]  # of a chunk: its file's rows, the bad ones, edges, ids


@dataclass(frozen=True)
class Shape:
    """What the driver knows of a graph."""

    directed: bool
    weighted: bool
    id_kind: str  # see formats/id_kinds.py
    splits: Splits
    edges: int  # distinct; an undirected edge counts once
    repeats: int  # further copies of those
    negative: bool  # whether any weight is
    weight_question: str = ""  # what a job that uses weights asks, if their column is in doubt

    @property
    def stored(self) -> int:
        """The edges that the partitions hold: repeats too, and undirected ones both ways."""
        return (self.edges + self.repeats) * (2 - self.directed)


@dataclass(frozen=True)
class BuildOptions:
    directed: bool
    weighted: bool
    partitions: int | None
    mirrored: bool = False  # entries of a matrix that mirror each other are one edge, the lighter
    weight_question: str = ""
    repeats: str | None = None  # how the copies of an edge combine, if they do

    def __post_init__(self) -> None:
        require_rule(self.repeats)
        partition_count(0, self.partitions)  # refuse a bad setting before reading


def build(
    cluster: Cluster, file: GraphFile, partitions: int | None
) -> tuple[Shape, list[Persisted], dict[str, Any]]:
    """Also gives the file's `report`."""
    options = BuildOptions(
        file.directed, file.weighted, partitions, file.mirrored, file.weight_question, file.repeats
    )
    ends, digest = partial(_ends, file.pieces), partial(encode, options.directed)
    chunks, facts = ingest(cluster, "read-edges", ends, digest, _describe)
    counts, bad, _, _ = zip(*facts, strict=True)
    report = file.report(counts, bad)
    return *_assemble(cluster, chunks, facts, options), report


def build_from(
    cluster: Cluster, edges: list[Vertex], options: BuildOptions
) -> tuple[Shape, list[Persisted]]:
    """From vertices that give `Edges`."""
    chunks = pointwise("encode-edges", partial(_encode, options.directed), edges)
    held, facts = persist_and_compute(cluster, chunks, pointwise("describe", _describe, chunks))
    return _assemble(cluster, held, facts, options)


def build_here(
    cluster: Cluster, edges: Edges, options: BuildOptions
) -> tuple[Shape, list[Persisted]]:
    """From a few edges on the driver, where the work takes less than a round of tasks."""
    chunk = _encode(options.directed, edges)
    *_, sketch = facts = _describe(chunk)
    if not _is_small([facts], options):
        return _assemble(cluster, scatter(cluster, "read-edges", [chunk]), [facts], options)
    part = _build_small(options, chunk, sketch)
    shape = _shape(common_kind([sketch.kind]), [_figures(part, 0, options.directed)], options)
    return shape, scatter(cluster, BUILD, [part])


def _ends(pieces: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    return (piece.then(Ends.of) for piece in pieces())


def _encode(directed: bool, edges: Edges) -> Chunk:
    return encode(directed, Ends.of(edges))


def _assemble(
    cluster: Cluster,
    chunks: list[Persisted],
    facts: list[Facts],
    options: BuildOptions,
) -> tuple[Shape, list[Persisted]]:
    _, _, sizes, sketches = zip(*facts, strict=True)
    stored = sum(sizes) * (1 if options.directed else 2)
    if _is_small(facts, options):
        part = Vertex(BUILD, _build_small, options, chunks[0], sketches[0], place=chunks[0].place)
        figures = Vertex(COUNT, _figures, part, 0, options.directed, place=part.place)
        parts, told = persist_and_compute(cluster, [part], [figures])
        return _shape(common_kind([sketches[0].kind]), told, options), parts
    directory = Directory(cluster, chunks, sketches, Degrees.of)
    if len(directory.ranges) > 1:  # in place, or the caller's list would keep the ids in memory
        chunks[:] = persist(cluster, pointwise("drop-ids", Chunk.without_ids, chunks))
    numbering = Numbering(directory)
    sizes = numbering.id_bytes, numbering.most_incoming
    count = checked_partitions(cluster, numbering.vertices, stored, options, *sizes)
    numbered = numbering.by_degree_or_id(count)
    shape, parts, cut = _partition(cluster, chunks, numbered, directory.kind, options)
    sparse = numbering.vertices >= max(ROAD_VERTICES, stored / ROAD_DEGREE)
    if sparse and not numbering.power_law and cut > ROAD_CUT * stored:
        keys = locality.find_keys(cluster, parts, shape.splits, options.directed, stored)
        if keys:
            numbered = numbering.by_key(cluster, numbered.to_ranges(parts, keys), count)
            del parts, keys
            shape, parts, _ = _partition(cluster, chunks, numbered, directory.kind, options)
    return shape, parts


def _is_small(facts: list[Facts], options: BuildOptions) -> bool:
    *_, edges, sketch = facts[0]
    count = partition_count(_work(edges * (2 - options.directed), sketch.count))
    return count == len(facts) == 1 and options.partitions in (None, 1)


def _build_small(options: BuildOptions, chunk: Chunk, sketch: Sketch) -> Part:
    """Rounds of tasks would take ten times as long as the work."""
    chunks = [constant(chunk)]
    numbered = Numbering(Directory(None, chunks, [sketch], Degrees.of)).by_degree_or_id(1)
    [part] = evaluate(_parts(chunks, numbered, options))
    out_degree = np.zeros(len(part), np.uint32)
    out_degree[part.needs] = part.out_degree
    return replace(part, out_degree=out_degree)


def _work(stored: int, vertices: int) -> int:
    """As many entries of a sparse matrix would get the same partitions."""
    return max(stored // 2, 2 * vertices)


def default_partitions(shape: Shape) -> int:
    return partition_count(_work(shape.stored, shape.splits[-1]))


def checked_partitions(
    cluster: Cluster,
    vertices: int,
    stored: int,
    options: BuildOptions,
    id_bytes: int,
    most_incoming: int,
) -> int:
    """The option, or else the default. Refuses partitions that a worker could not build."""
    # Sorting a partition's edges takes several times their bytes, which a small worker lacks.
    shrink = 1 if (shrink := shrink_for(cluster)) == 1 else 2 * shrink
    count = partition_count(_work(stored, vertices), options.partitions, shrink)
    while options.partitions is None and vertices > count * PARTITION_VERTICES:
        count *= 2
    room = room_in(cluster)
    per_edge = WEIGHTED_EDGE_BYTES if options.weighted else EDGE_BYTES
    hub = per_edge * most_incoming
    need = per_edge * stored + id_bytes + VERTEX_BYTES * vertices
    if hub > room:
        raise InputError(
            f"one vertex has {most_incoming:,} edges into it, which stay in one "
            f"partition and need about {format_bytes(hub)}, and a worker has room for "
            f"{format_bytes(int(room))}: give the workers more memory, or leave that vertex out"
        )
    if need > count * room:
        raise InputError(
            f"building each of {count} partitions needs about {format_bytes(need // count)}, and "
            f"a worker has room for {format_bytes(int(room))}: set partitions to "
            f"{math.ceil(2 * need / room)} or more, or give the workers more memory"
        )
    return count


def _partition(
    cluster: Cluster, chunks: list[Persisted], numbered: Numbered, kind: str, options: BuildOptions
) -> tuple[Shape, list[Persisted], int]:
    """Also gives the number of stored edges that lead from one partition to another."""
    parts = _parts(chunks, numbered, options)
    if len(chunks) == len(parts) == 1:
        parts = [fuse(parts[0])]
    finished = run_loop(cluster, "count-edges", count_edges, [(p, options.directed) for p in parts])
    figures, cuts = zip(*finished.told, strict=True)
    return _shape(kind, figures, options), finished.kept, sum(cuts)


def _parts(chunks: Sequence[Vertex], numbered: Numbered, options: BuildOptions) -> list[Vertex]:
    """Their `out_degree` counts the edges from each of their `needs`, and not yet from each row."""
    directed, splits, count = options.directed, numbered.splits, len(numbered.rows)
    routed = [
        Vertex("route-edges", route, directed, chunk, numbers, splits, place=chunk.place)
        for chunk, numbers in zip(chunks, numbered.numbers, strict=True)
    ]
    inboxes = all_to_all(routed, count)
    building = partial(build_part, options.mirrored, options.repeats)
    return [
        Vertex(
            BUILD,
            building,
            index,
            own,
            inboxes[index],
            splits,
            place=place_of(index, count),
        )
        for index, own in enumerate(numbered.rows)
    ]


def _shape(kind: str, figures: Sequence[Figures], options: BuildOptions) -> Shape:
    weighted, question = options.weighted or options.repeats == "sum", options.weight_question
    return Shape(options.directed, weighted, kind, **summed(figures), weight_question=question)


def summed(figures: Sequence[Figures]) -> dict[str, Any]:
    """The fields of a `Shape` that follow from its partitions."""
    sizes, edges, repeats, negative = zip(*figures, strict=True)
    counts = {"edges": sum(edges), "repeats": sum(repeats), "negative": any(negative)}
    return {"splits": (0, *accumulate(sizes)), **counts}


def _describe(chunk: Chunk) -> Facts:
    return chunk.count, chunk.bad, len(chunk.sources), Sketch.of(chunk)


async def count_edges(peer: Peer, part: Part, directed: bool) -> Outcome:
    """Keeps the part with its rows' out-degrees. Tells its `Figures`, and its edges from others."""
    layout = await Layout.of_rows(peer, len(part))
    out_degree = np.zeros(len(part), np.uint32)
    await layout.reduce(out_degree, lambda: (part.needs, part.out_degree))
    first, stop = layout.first, layout.stop
    cut = int(part.out_degree[(part.needs < first) | (part.needs >= stop)].sum())
    return Outcome(replace(part, out_degree=out_degree), (_figures(part, first, directed), cut))


def _figures(part: Part, first: int, directed: bool) -> Figures:
    edges, repeats = len(part.sources), len(part.repeat_sources)
    if not directed:
        edges = _count_lower(part.indptr, part.sources, first)
        repeats = int(np.count_nonzero(part.repeat_sources <= part.repeat_rows + first))
    return len(part), edges, repeats, bool(part.costs.min(initial=0) < 0)


@jit
def _count_lower(indptr: np.ndarray, sources: np.ndarray, first: int) -> int:
    """The edges from a number at or below their target's."""
    count = 0
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            count += sources[edge] <= first + row
    return count
