"""Turns pieces of an edge list into partitions, without gathering the edges anywhere.

    read -> census -> (tree) -> number -> route >> build -> count out-edges

Only the table of ids, which grows with the vertices, is ever whole on one worker.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from hama_ops.engines.bsp import Outcome, Peer, run_loop
from hama_ops.engines.dag import keep_and_fetch
from hama_ops.engines.ingest import ingest
from hama_ops.engines.stages import all_to_all, pointwise, tree
from hama_ops.engines.vertex import Held, Vertex, place_of
from hama_ops.formats import Edges
from hama_ops.graph import numbering
from hama_ops.graph.ids import as_kind, common_kind, concatenate, factorize, kind_of, locate, take
from hama_ops.graph.numbering import Census, Numbering
from hama_ops.graph.part import Part, add_at_owners
from hama_ops.linalg.layout import Splits, partition_count
from hama_ops.runtime.cluster import Cluster

# Edges as target << 32 | source, which sort into the order of a partition, and their weights.
Keyed = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Shape:
    """What the driver knows of a graph."""

    directed: bool
    weighted: bool
    id_kind: str  # int64, uint64 or string
    splits: Splits
    edges: int  # distinct; an undirected edge counts once
    repeats: int  # further copies of those


@dataclass(frozen=True)
class _Chunk:
    """A piece's edges, as positions in its own census."""

    census: Census
    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None
    count: int

    def __sizeof__(self) -> int:
        return self.census.__sizeof__() + len(self.sources) * (8 if self.weights is None else 16)


def build(
    cluster: Cluster,
    pieces: Iterable[Any],
    check: Callable[[Sequence[int]], None],
    directed: bool,
    weighted: bool,
    partitions: int | None,
) -> tuple[Shape, list[Held]]:
    """`pieces` read as `Edges`, and `check` gets their counts."""
    partition_count(0, partitions)  # refuse a bad setting before reading
    chunks, facts = ingest(cluster, "read-edges", pieces, partial(_encode, directed), _describe)
    counts, kinds, sizes = zip(*facts, strict=True)
    check(counts)
    kind = common_kind(kinds)
    count = partition_count(sum(sizes) // (2 if directed else 1), partitions)

    census = tree("census", numbering.merge, pointwise("census", partial(_census, kind), chunks))
    table = Vertex("number", numbering.number, census, count, place=0.0)
    routed = [
        Vertex("route-edges", _route, chunk, table, kind, directed, place=chunk.place)
        for chunk in chunks
    ]
    parts = [
        Vertex("build-partition", _build, index, table, inbox, place=place_of(index, count))
        for index, inbox in enumerate(all_to_all(routed, count))
    ]
    held, [splits] = keep_and_fetch(
        cluster, parts, [Vertex("number", attrgetter("splits"), table, place=0.0)]
    )
    del chunks, routed, parts, census, table  # the workers may now drop the raw edges
    finished = run_loop(cluster, "count-edges", _count, [(h, splits, directed) for h in held])
    edges, repeats = map(sum, zip(*finished.told, strict=True))
    return Shape(directed, weighted, kind, splits, edges, repeats), finished.kept


def _encode(directed: bool, edges: Edges) -> _Chunk:
    columns = [c for c in (edges.sources, edges.targets, edges.vertices) if c is not None]
    ids, positions = factorize(concatenate(columns))
    size = len(edges.sources)
    sources, targets = positions[:size], positions[size : 2 * size]
    outgoing, incoming = (np.bincount(ends, minlength=len(ids)) for ends in (sources, targets))
    if not directed:
        outgoing = incoming = outgoing + incoming
    census = Census(ids, outgoing.astype(np.uint32), incoming.astype(np.uint32))
    return _Chunk(census, sources, targets, edges.weights, edges.count)


def _describe(chunk: _Chunk) -> tuple[int, str, int]:
    return chunk.count, kind_of(chunk.census.ids), len(chunk.sources)


def _census(kind: str, chunk: _Chunk) -> Census:
    """Merged alone too, since integers that become strings sort differently."""
    if kind_of(chunk.census.ids) == kind or kind != "string":
        return replace(chunk.census, ids=as_kind(chunk.census.ids, kind))
    return numbering.merge([replace(chunk.census, ids=as_kind(chunk.census.ids, kind))])


def _route(chunk: _Chunk, table: Numbering, kind: str, directed: bool) -> list[Keyed]:
    numbers = table.numbers[locate(table.ids, as_kind(chunk.census.ids, kind))]
    sources, targets, weights = numbers[chunk.sources], numbers[chunk.targets], chunk.weights
    if not directed:
        back = sources != targets
        sources, targets = np.append(sources, targets[back]), np.append(targets, sources[back])
        weights = None if weights is None else np.append(weights, weights[back])
    keys, weights = _sorted(targets.astype(np.uint64) << 32 | sources, weights)
    cuts = np.searchsorted(keys, np.array(table.splits[1:-1], np.uint64) << 32)
    shares = [None] * (len(cuts) + 1) if weights is None else np.split(weights, cuts)
    return list(zip(np.split(keys, cuts), shares, strict=True))


def _sorted(keys: np.ndarray, weights: np.ndarray | None) -> Keyed:
    """Sorts `keys`, which must be the caller's own."""
    if weights is None:
        keys.sort()
        return keys, None
    order = np.argsort(keys)
    return keys[order], weights[order]


def _build(index: int, table: Numbering, inbox: list[Keyed]) -> Part:
    first, stop = table.splits[index : index + 2]
    given = [weights for _, weights in inbox if weights is not None]
    keys, weights = _sorted(
        np.concatenate([keys for keys, _ in inbox]), np.concatenate(given) if given else None
    )
    repeat = np.append(False, keys[1:] == keys[:-1])[: len(keys)]
    if weights is not None:  # the lightest copy first, and the same bits for any order of the file
        tied = np.flatnonzero(repeat | np.roll(repeat, -1))
        weights[tied] = weights[tied][np.lexsort((weights[tied], keys[tied]))]
    distinct, repeats = keys[~repeat], keys[repeat]
    indptr = np.searchsorted(distinct, np.arange(first, stop + 1, dtype=np.uint64) << 32)
    sources = distinct.astype(np.uint32)
    needs, uses = np.unique(sources, return_counts=True)
    order = table.order[first:stop].copy()
    return Part(
        ids=take(table.ids, order),
        order=order,
        indptr=indptr.astype(np.uint32 if len(distinct) < 2**32 else np.uint64),
        sources=sources,
        weights=None if weights is None else weights[~repeat],
        repeat_rows=((repeats >> 32) - first).astype(np.uint32),
        repeat_sources=repeats.astype(np.uint32),
        repeat_weights=None if weights is None else weights[repeat],
        needs=needs,
        out_degree=uses.astype(np.uint32),  # of `needs`, within this part, until `_count`
    )


async def _count(peer: Peer, part: Part, splits: Splits, directed: bool) -> Outcome:
    out_degree = await add_at_owners(peer, splits, part.needs, part.out_degree)
    edges, repeats = len(part.sources), len(part.repeat_sources)
    if not directed:
        first = splits[peer.index]
        edges = int(np.count_nonzero(part.sources <= part.rows() + first))
        repeats = int(np.count_nonzero(part.repeat_sources <= part.repeat_rows + first))
    return Outcome(replace(part, out_degree=out_degree), (edges, repeats))
