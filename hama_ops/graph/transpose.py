"""The partitions of the reversed graph, with the same numbers: flip >> join, and no sort."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from hama_ops.engines.dag import fuse
from hama_ops.engines.stages import all_to_all
from hama_ops.engines.vertex import Vertex
from hama_ops.graph.part import NO_WEIGHTS, Part, offsets, tally
from hama_ops.kernels.intrinsics import prefetch
from hama_ops.kernels.jit import jit
from hama_ops.kernels.positions import distinct
from hama_ops.parallel.layout import Splits

AHEAD = np.uint64(16)  # edges whose places are asked for early


@dataclass(frozen=True)
class _Parcel:
    """The edges from one partition into another, by source."""

    rows: np.ndarray
    counts: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    repeats: tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, targets, weights

    def __sizeof__(self) -> int:
        return 2 * self.rows.nbytes + self.targets.nbytes + self.weights.nbytes


def transpose(parts: Sequence[Vertex], splits: Splits) -> list[Vertex]:
    flipped = [
        Vertex("flip-edges", _flip, part, first, splits, place=part.place)
        for part, first in zip(parts, splits, strict=False)
    ]
    joined = [
        Vertex("join-edges", _join, part, inbox, place=part.place)
        for part, inbox in zip(parts, all_to_all(flipped, len(parts)), strict=True)
    ]
    return joined if len(parts) > 1 else [fuse(joined[0])]


def _flip(part: Part, first: int, splits: Splits) -> list[_Parcel]:
    length, (needs, sources) = part.compact(part.needs, part.sources)
    cursor = tally(sources, length).astype(part.indptr.dtype, copy=False)
    counts = cursor[needs]
    starts = offsets(counts)
    cursor[needs] = starts[:-1]
    targets, weights = np.empty_like(part.sources), np.empty_like(part.costs)
    _scatter(part.indptr, sources, part.costs, first, cursor, targets, weights)
    parcels = []
    for owner, (low, high) in enumerate(pairwise(np.searchsorted(part.needs, splits))):
        edges, base = slice(starts[low], starts[high]), splits[owner]
        theirs = (part.repeat_sources >= base) & (part.repeat_sources < splits[owner + 1])
        repeats = (
            part.repeat_sources[theirs] - base,
            part.repeat_rows[theirs] + first,
            NO_WEIGHTS if part.repeat_weights is None else part.repeat_weights[theirs],
        )
        rows = part.needs[low:high] - base
        parcels.append(_Parcel(rows, counts[low:high], targets[edges], weights[edges], repeats))
    return parcels


def _join(part: Part, inbox: list[_Parcel]) -> Part:
    indptr, weighted = offsets(part.out_degree), part.weights is not None
    targets, weights = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1] * weighted)
    cursor = indptr[:-1].copy()
    for parcel in inbox:  # in partition order, so the targets of a row rise
        _append(
            parcel.rows, parcel.counts, parcel.targets, parcel.weights, cursor, targets, weights
        )
    rows, others, more = map(np.concatenate, zip(*(p.repeats for p in inbox), strict=True))
    order = np.lexsort((others, rows))
    return replace(
        part,
        indptr=indptr,
        sources=targets,
        weights=weights if weighted else None,
        repeat_rows=rows[order],
        repeat_sources=others[order],
        repeat_weights=more[order] if weighted else None,
        needs=distinct(targets),
        out_degree=np.diff(part.indptr).astype(np.uint32),
    )


@jit
def _scatter(
    indptr: np.ndarray,
    sources: np.ndarray,
    given: np.ndarray,
    first: int,
    cursor: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    last = np.uint64(len(sources) - 1)
    for row in range(len(indptr) - 1):
        for edge in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            prefetch(cursor, sources[min(edge + AHEAD + AHEAD, last)])
            soon = cursor[sources[min(edge + AHEAD, last)]]
            prefetch(targets, soon)
            if len(given):
                prefetch(weights, soon)
            place = cursor[sources[edge]]
            cursor[sources[edge]] += 1
            targets[place] = first + row
            if len(given):
                weights[place] = given[edge]


@jit
def _append(
    rows: np.ndarray,
    counts: np.ndarray,
    given_targets: np.ndarray,
    given: np.ndarray,
    cursor: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    edge = 0
    for index, row in enumerate(rows):
        for place in range(cursor[row], cursor[row] + counts[index]):
            targets[place] = given_targets[edge]
            if len(given):
                weights[place] = given[edge]
            edge += 1
        cursor[row] += counts[index]
