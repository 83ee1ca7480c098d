"""The Leiden method (Traag, Waltman and van Eck, 2019) on a graph that one partition holds.

After local moving, each community is refined: a vertex that is still alone may join a group of its
community, by an edge. The groups become the vertices of a smaller graph, and start in their
communities. The vertices of the last graph are the result, so each is connected.
"""

from __future__ import annotations

import numpy as np

from hama_ops.graph.adjacency import keep_edges, others_of
from hama_ops.graph.coarsening import Level, merge_rows
from hama_ops.graph.moving import SWEEPS, Scale, has_stalled, move
from hama_ops.kernels.positions import renumber

PASSES = 2  # each starts from the last one's result
LEAST_GAIN = 1e-5  # of modularity in a sweep, which costs little here


def leiden(first: Level, scale: Scale, random: np.random.Generator) -> tuple[np.ndarray, Level]:
    """Each vertex's community, counted from 0, and the graph of the communities."""
    members = np.arange(len(first.degree), dtype=np.uint32)
    for _ in range(PASSES):
        level, labels, members = first, members, np.arange(len(members), dtype=np.uint32)
        while True:
            _improve(level, labels, scale, random)
            present, groups = renumber(_refine(level, labels, scale, random))
            if len(present) == len(groups):
                break
            _, edges = merge_rows(groups, level.edges, groups, len(present))
            level = Level((0, len(present)), edges, np.bincount(groups, level.degree))
            labels, members = renumber(labels[present])[1], groups[members]
    return members, level


def _improve(level: Level, labels: np.ndarray, scale: Scale, random: np.random.Generator) -> None:
    rows, gained = np.arange(len(labels), dtype=np.uint32), 0.0
    for _ in range(SWEEPS):
        rows, totals = random.permutation(rows), np.bincount(labels, level.degree, len(labels))
        books = labels, totals.astype(float), np.zeros(len(labels))
        moves = move(level.edges, level.degree, rows, rows.astype(np.int64), books, scale)
        if has_stalled(moves.gain, gained, LEAST_GAIN):
            return
        rows, gained = renumber(others_of(level.edges, moves.rows))[0], gained + moves.gain


def _refine(
    level: Level, labels: np.ndarray, scale: Scale, random: np.random.Generator
) -> np.ndarray:
    """Each vertex's group, named by a vertex in it."""
    (indptr, others, weights), groups = level.edges, np.arange(len(labels), dtype=np.uint32)
    inside = labels.take(others) == np.repeat(labels, np.diff(indptr).astype(int))
    indptr, others = keep_edges(indptr, inside, others)
    edges = indptr, others, weights[inside] if len(weights) else weights
    rows, books = random.permutation(groups), (groups, level.degree, np.zeros(len(groups)))
    move(edges, level.degree, rows, rows.astype(np.int64), books, scale, singles=True)
    return groups
