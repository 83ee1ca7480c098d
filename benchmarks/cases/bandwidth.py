"""The share of this machine's memory bandwidth that the memory-bound loops reach.

Both sides count the least bytes that must pass, as STREAM does: each array once for each pass.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numba import njit

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case, measured, median_seconds
from benchmarks.peers.graphs import pagerank_scipy
from benchmarks.peers.operands import Edges
from hama_ops.engines.dag import compute
from hama_ops.linalg.symmetric_formats import folded_panels

CG_VECTORS = 10  # read or written: two in the product, three in the descent, five in the advance
RANK_BYTES = 36  # for a vertex: its share in and out, its rank in and out, and its degree


@njit(nogil=True)
def _triad(arrays: np.ndarray) -> None:
    into, left, right = arrays[0], arrays[1], arrays[2]
    for index in range(len(into)):
        into[index] = left[index] + 3.0 * right[index]


def _stream() -> float:
    """The bytes a second of STREAM's triad on all cores, at best."""
    arrays = [np.ones((3, 1 << 25)) for _ in range(os.cpu_count() or 1)]
    with ThreadPoolExecutor(len(arrays)) as pool:
        seconds = min(measured(lambda: list(pool.map(_triad, arrays))).seconds for _ in range(8))
    assert all((each[0] == 4).all() for each in arrays)
    return sum(each.nbytes for each in arrays) / seconds


@case
def bandwidth(bench: Bench) -> None:
    """Whole jobs on the default cluster, with inputs far larger than the caches."""
    limit = _stream()
    bench.figure("STREAM's triad, GB a second", limit / 1e9, None)

    def report(work: str, nbytes: float, job: partial) -> Any:
        job()
        runs = [measured(job) for _ in range(bench.repeat)]
        rate = nbytes * runs[-1].answer.iterations / median_seconds(runs)
        bench.figure(f"Share of it: {work}", rate / limit, None, f"{rate / 1e9:.1f} GB a second")
        return runs[-1].answer

    with hama.connect() as workspace:
        cluster = workspace.context.cluster
        for name, A in (
            ("Poisson 160^3", workspace.poisson([160] * 3).persist()),
            ("a mesh of 2 M points", workspace.matrix(inputs.mesh(2_000_000, 12, mass=1e-3))),
        ):
            b = workspace.random(A.shape[0], distribution="normal").persist()
            panels = compute(cluster, folded_panels(A))
            nbytes = sum(array.nbytes for panel in panels for array in panel[1:])
            solve = partial(hama.solve, A, b, rtol=1e-6, preconditioner=None)
            x = report(f"CG, {name}", nbytes + CG_VECTORS * 8 * A.shape[0], solve).x
            assert (A @ x - b).norm() <= 1e-6 * b.norm()

        graph = workspace.graph(*inputs.rmat(21))
        hama.pagerank(graph, iterations=0)
        nbytes = sum(cluster.sizes([tiles.future for tiles in graph.cached("tiles", list)]))
        rank = partial(hama.pagerank, graph, iterations=50)
        ranks = report("PageRank, R-MAT 21", nbytes + RANK_BYTES * graph.vertex_count, rank)
        ends = np.unique(inputs.rmat(21), return_inverse=True)[1]
        expected = pagerank_scipy(Edges(*ends))()
        assert np.abs(ranks.to_arrow()["rank"].to_numpy() - expected).sum() < 1e-7
