"""PageRank in python-graphblas, igraph and SciPy: on a graph in memory, and from file to file."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
from pyarrow import csv

from benchmarks.harness import installed

DAMPING = 0.85
TOL = 1e-8
Method = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


def numbered(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """The ids in use, and each edge's ends as positions among them. A table beats a sort here."""
    present = np.zeros(max(sources.max(), targets.max()) + 1, bool)
    present[sources] = present[targets] = True
    position = np.cumsum(present, dtype=np.int32) - 1
    return np.flatnonzero(present), position[sources], position[targets]


def graphblas_ranker(sources: np.ndarray, targets: np.ndarray, count: int) -> Callable:
    """LAGraph's method, which pulls along the transpose with plus-second."""
    gb = installed("graphblas", "python-graphblas")
    inward = gb.Matrix.from_coo(targets, sources, True, nrows=count, ncols=count)
    degree = inward.reduce_columnwise(gb.agg.count).new().to_dense(0)
    scaled = gb.Vector.from_dense(np.where(degree, degree, 1) / DAMPING)
    sinks = gb.Vector.from_coo(np.flatnonzero(degree == 0), 1.0, size=count)

    def rank(iterations: int = 1000, tol: float = 0) -> np.ndarray:
        ranks = gb.Vector.from_dense(np.full(count, 1 / count))
        for _ in range(iterations):
            before = ranks.dup() if tol else None
            sunk = ranks.inner(sinks).new().value
            shares = ranks.ewise_mult(scaled, gb.binary.truediv).new()
            ranks[:] = (1 - DAMPING + DAMPING * sunk) / count
            ranks(gb.binary.plus) << inward.mxv(shares, gb.semiring.plus_second["FP64"])
            if tol and gb.unary.abs(before - ranks).reduce().new().value <= tol:
                break
        return ranks.to_dense()

    return rank


def by_graphblas(sources: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    return graphblas_ranker(sources, targets, count)(tol=TOL)


def by_igraph(sources: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    graph = installed("igraph", "igraph").Graph(count, np.column_stack([sources, targets]), True)
    return np.array(graph.pagerank(damping=DAMPING))


def by_scipy(sources: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    inward = sp.csr_array((np.ones(len(sources)), (targets, sources)), (count, count))
    degree = inward.sum(axis=0)
    scale, sinks = DAMPING / np.where(degree, degree, 1), np.flatnonzero(degree == 0)
    ranks, change = np.full(count, 1 / count), np.inf
    while change > TOL:
        before, ranks = ranks, inward @ (ranks * scale)
        ranks += (1 - DAMPING + DAMPING * before[sinks].sum()) / count
        change = np.abs(ranks - before).sum()
    return ranks


def file_to_file(method: Method, edges: Path, ranks: Path) -> Path:
    """pyarrow reads and writes, which is faster than igraph's own reader too."""
    narrow = csv.ConvertOptions(column_types={"source": pa.int32(), "target": pa.int32()})
    ids, *ends = numbered(*(c.to_numpy() for c in csv.read_csv(edges, convert_options=narrow)))
    csv.write_csv(pa.table({"id": ids, "rank": method(*ends, len(ids))}), ranks)
    return ranks
