"""Turns pieces of an edge list into partitions, without gathering the edges anywhere.

    read -> census -> (tree) -> number -> route >> build -> count out-edges

Only the table of ids, which grows with the vertices, is ever whole on one worker. A road-like graph
whose ids have no locality is numbered again, by locality.py, and routed a second time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import keep_and_fetch
from hama_ops.engines.ingest import ingest
from hama_ops.engines.placement import shrink_for
from hama_ops.engines.stages import FAN_IN, all_to_all, pointwise, tree
from hama_ops.engines.vertex import Held, Vertex, place_of
from hama_ops.graph.build import locality, numbering
from hama_ops.graph.build.chunks import Chunk, build_part, encode, route
from hama_ops.graph.build.numbering import Census
from hama_ops.graph.owners import add_at_owners
from hama_ops.graph.part import Part
from hama_ops.graph.transpose import transpose
from hama_ops.linalg.layout import Splits, partition_count
from hama_ops.parallel.ids import as_kind, common_kind, kind_of
from hama_ops.runtime.cluster import Cluster

ROAD_DEGREE = 10  # mean edges into a vertex, at most
ROAD_VERTICES = 256  # at least
ROAD_CUT = 0.05  # a lower share of edges between partitions is not worth improving


@dataclass(frozen=True)
class Shape:
    """What the driver knows of a graph."""

    directed: bool
    weighted: bool
    id_kind: str  # int64, uint64 or string
    splits: Splits
    edges: int  # distinct; an undirected edge counts once
    repeats: int  # further copies of those
    negative: bool  # whether any weight is
    weight_question: str = ""  # what a job that uses weights asks, if their column is in doubt


@dataclass(frozen=True)
class Recipe:
    directed: bool
    weighted: bool
    partitions: int | None
    mirrored: bool = False  # entries of a matrix that mirror each other are one edge, the lighter
    weight_question: str = ""

    def __post_init__(self) -> None:
        partition_count(0, self.partitions)  # refuse a bad setting before reading


def build(
    cluster: Cluster,
    pieces: Callable[[], Iterator[Any]],
    check: Callable[[Sequence[int]], None],
    recipe: Recipe,
) -> tuple[Shape, list[Held]]:
    """From pieces of a file, which read as `Edges`. `check` gets their counts."""
    digest = partial(encode, recipe.directed)
    chunks, facts = ingest(cluster, "read-edges", pieces, digest, _describe)
    check([count for count, _, _ in facts])
    return _assemble(cluster, chunks, facts, recipe)


def build_from(cluster: Cluster, edges: list[Vertex], recipe: Recipe) -> tuple[Shape, list[Held]]:
    """From vertices that give `Edges`."""
    chunks = pointwise("encode-edges", partial(encode, recipe.directed), edges)
    held, facts = keep_and_fetch(cluster, chunks, pointwise("describe", _describe, chunks))
    return _assemble(cluster, held, facts, recipe)


def _assemble(
    cluster: Cluster, chunks: list[Held], facts: list[tuple[int, str, int]], recipe: Recipe
) -> tuple[Shape, list[Held]]:
    _, kinds, sizes = zip(*facts, strict=True)
    kind, stored = common_kind(kinds), sum(sizes) * (1 if recipe.directed else 2)
    # Sorting a partition's edges takes several times their bytes, which a small worker lacks.
    tight = (shrink := shrink_for(cluster)) > 1
    count = partition_count(stored // 2, recipe.partitions, 2 * shrink if tight else 1)
    censuses = pointwise("census", partial(_census, kind), chunks)
    census = tree("census", numbering.merge, censuses, 2 if tight else FAN_IN)
    numbered = Vertex("number", numbering.number, census, count, place=0.0)
    [table], [(splits, hubs)] = keep_and_fetch(cluster, [numbered], [_outline(numbered)])
    routing = chunks, kind, recipe
    shape, parts, cut = _partition(cluster, table, splits, *routing)
    roads = not hubs and splits[-1] >= max(ROAD_VERTICES, stored / ROAD_DEGREE)
    if roads and cut > ROAD_CUT * stored:
        outward = transpose(parts, splits) if recipe.directed else parts
        arguments = [(*sides, splits) for sides in zip(parts, outward, strict=True)]
        keys = run_loop(cluster, "find-locality", locality.arrange, arguments)
        if keys.told[0]:
            numbered = Vertex("number", numbering.reorder, table, keys.kept, place=0.0)
            del parts, outward, arguments
            [table], [(splits, _)] = keep_and_fetch(cluster, [numbered], [_outline(numbered)])
            shape, parts, _ = _partition(cluster, table, splits, *routing)
    return shape, parts


def _outline(table: Vertex) -> Vertex:
    return Vertex("number", attrgetter("splits", "hubs"), table, place=0.0)


def _partition(
    cluster: Cluster, table: Held, splits: Splits, chunks: list[Held], kind: str, recipe: Recipe
) -> tuple[Shape, list[Held], int]:
    """Also gives the number of stored edges that lead from one partition to another."""
    count, directed = len(splits) - 1, recipe.directed
    routed = [
        Vertex("route-edges", route, chunk, table, kind, directed, place=chunk.place)
        for chunk in chunks
    ]
    parts = [
        Vertex(
            "build-partition",
            build_part,
            i,
            table,
            inbox,
            recipe.mirrored,
            place=place_of(i, count),
        )
        for i, inbox in enumerate(all_to_all(routed, count))
    ]
    finished = run_loop(cluster, "count-edges", _count, [(p, splits, directed) for p in parts])
    edges, repeats, negative, cut = map(sum, zip(*finished.told, strict=True))
    shape = Shape(directed, recipe.weighted, kind, splits, edges, repeats, bool(negative))
    return replace(shape, weight_question=recipe.weight_question), finished.kept, cut


def _describe(chunk: Chunk) -> tuple[int, str, int]:
    return chunk.count, kind_of(chunk.census.ids), len(chunk.sources)


def _census(kind: str, chunk: Chunk) -> Census:
    """Merged alone too, since integers that become strings sort differently."""
    if kind_of(chunk.census.ids) == kind or kind != "string":
        return replace(chunk.census, ids=as_kind(chunk.census.ids, kind))
    return numbering.merge([replace(chunk.census, ids=as_kind(chunk.census.ids, kind))])


async def _count(peer: Peer, part: Part, splits: Splits, directed: bool) -> Outcome:
    out_degree = await add_at_owners(peer, splits, lambda: (part.needs, part.out_degree), np.uint32)
    edges, repeats = len(part.sources), len(part.repeat_sources)
    first, stop = splits[peer.index : peer.index + 2]
    if not directed:
        edges = int(np.count_nonzero(part.sources <= part.rows() + first))
        repeats = int(np.count_nonzero(part.repeat_sources <= part.repeat_rows + first))
    cut = int(part.out_degree[(part.needs < first) | (part.needs >= stop)].sum())
    negative = bool(part.costs.min(initial=0) < 0)
    return Outcome(replace(part, out_degree=out_degree), (edges, repeats, negative, cut))
