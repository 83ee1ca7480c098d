"""Sparse products, k-means and similarity."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, case


def _scattered(shape: tuple[int, int], per_row: int, seed: int) -> sp.csr_array:
    """Rows with entries in random columns."""
    random = np.random.default_rng(seed)
    count = shape[0] * per_row
    indptr = np.arange(0, count + 1, per_row, dtype=np.int32)
    columns = random.integers(shape[1], size=count, dtype=np.int32)
    matrix = sp.csr_array((random.random(count), columns, indptr), shape=shape)
    matrix.sum_duplicates()
    return matrix


def _product(
    bench: Bench, work: str, target: float | None, left: sp.csr_array, right: sp.csr_array
) -> None:
    def check(ours: hama.Matrix, theirs: sp.csr_array) -> None:
        x = np.random.default_rng(0).standard_normal(theirs.shape[1])
        assert ours.nnz == theirs.nnz
        np.testing.assert_allclose(ours.matvec(x), theirs @ x, atol=1e-11)

    for workspace in bench.workspaces():
        bench.compare(
            work,
            "SciPy",
            target,
            prepare=partial(lambda ws: (ws.matrix(left), ws.matrix(right)), workspace),
            ours=lambda A, B: (A @ B).persist(),
            peer=lambda: left @ right,
            check=check,
        )


@case
def sparse_multiply(bench: Bench) -> None:
    left, right = (_scattered((10**6, 10**6), 10, seed) for seed in (0, 1))
    _product(bench, "Sparse multiply, 10^6 rows, 10 entries a row", 0.8, left, right)


@case
def banded_multiply(bench: Bench) -> None:
    matrix = inputs.poisson(100)
    _product(bench, "Poisson 100^3, squared", None, matrix, matrix)


@case
def kmeans(bench: Bench) -> None:
    from scipy.cluster.vq import kmeans2

    points = np.random.default_rng(0).standard_normal((500_000, 32))
    start = points[:50]

    def ours(matrix: hama.Matrix) -> np.ndarray:
        try:
            return hama.kmeans(matrix, 50, start=start, tol=0, max_iterations=10).centers
        except hama.NotConverged as stopped:
            return stopped.result.centers

    for workspace in bench.workspaces():
        bench.compare(
            "k-means, 500,000 x 32, k = 50, 10 iterations",
            "scipy.cluster.vq.kmeans2",
            None,
            ours=partial(ours, workspace.matrix(points)),
            peer=lambda: kmeans2(points, start.copy(), iter=10, minit="matrix")[0],
            check=partial(np.testing.assert_allclose, atol=1e-9),
        )


def _neighbours(bench: Bench, work: str, peer_name: str, matrix: Any) -> None:
    def peer() -> np.ndarray:  # a strip of the product at a time, and each row's best 10
        units = sp.diags_array((matrix * matrix).sum(axis=1) ** -0.5) @ matrix
        columns = units.T.tocsr() if sp.issparse(units) else units.T
        sums = []
        for top in range(0, units.shape[0], 500):
            strip = units[top : top + 500] @ columns
            rows = np.split(strip.data, strip.indptr[1:-1]) if sp.issparse(strip) else strip
            sums += [np.partition(row, -11)[-11:].sum() - 1 for row in rows]  # less the row itself
        return np.array(sums)

    for workspace in bench.workspaces():
        bench.compare(
            work,
            peer_name,
            None,
            ours=partial(hama.similarity, workspace.matrix(matrix), k=10),
            peer=peer,
            check=lambda ours, sums: np.testing.assert_allclose(ours.sum(1).to_numpy(), sums),
        )


@case
def similarity(bench: Bench) -> None:
    points = np.random.default_rng(0).standard_normal((20_000, 64))
    _neighbours(bench, "Top 10 cosines, dense 20,000 x 64", "NumPy", points)
    words = _scattered((100_000, 50_000), 20, 0)
    _neighbours(bench, "Top 10 cosines, sparse 100,000 x 50,000, 20 a row", "SciPy", words)
