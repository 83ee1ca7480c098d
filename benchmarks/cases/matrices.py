"""Products, k-means and similarity."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array
import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

import hama_ops as hama
from benchmarks import inputs
from benchmarks.harness import Bench, Measured, case, measured


def _scattered(shape: tuple[int, int], per_row: int, seed: int) -> sp.csr_array:
    """Rows with entries in random columns."""
    random = np.random.default_rng(seed)
    count = shape[0] * per_row
    indptr = np.arange(0, count + 1, per_row, dtype=np.int32)
    columns = random.integers(shape[1], size=count, dtype=np.int32)
    matrix = sp.csr_array((random.random(count), columns, indptr), shape=shape)
    matrix.sum_duplicates()
    return matrix


def _multiply(
    bench: Bench, work: str, target: Callable[[], float | None], left: Any, right: Any
) -> None:
    def check(ours: hama.Matrix, theirs: Any) -> None:
        if sp.issparse(theirs):
            assert ours.nnz == theirs.nnz
            assert abs(ours.to_scipy() - theirs).max() <= 1e-11 * abs(theirs).max()
        else:
            np.testing.assert_allclose(ours.to_numpy(), theirs, rtol=1e-11)

    for workspace in bench.workspaces():
        bench.compare(
            work,
            target(),
            ours=lambda A, B: (A @ B).persist(),
            peers={"SciPy" if sp.issparse(left) else "NumPy": lambda: left @ right},
            check=check,
            # Fresh operands each time, or copies from the last run would hide the transfers.
            prepare=partial(lambda ws: (ws.matrix(left), ws.matrix(right)), workspace),
        )


@case
def dense_multiply(bench: Bench) -> None:
    left, right = np.random.default_rng(0).random((2, 5000, 5000))
    targets = {"default": 1.05, "2 processes": 1.1}
    _multiply(bench, "Dense multiply, n = 5000", lambda: targets[bench.setup], left, right)


@case
def dask_array_multiply(bench: Bench) -> None:
    """Both on the same cluster, and dask.array with few, large chunks."""
    left, right = np.random.default_rng(0).random((2, 5000, 5000))
    for workspace in bench.workspaces():
        client = workspace.client

        def peer(client: Any = client) -> Measured:
            A, B = client.persist([dask.array.from_array(m, 2500) for m in (left, right)])
            client.compute([A.sum(), B.sum()], sync=True)
            # A reduction, since waiting on a persisted array may return before the work is done.
            return measured(lambda: client.compute((A @ B).sum(axis=1), sync=True))

        with threadpool_limits(1, "blas"), warnings.catch_warnings(action="ignore"):
            if not workspace.context.cluster.embedded:  # one BLAS thread a task, as Dask advises
                client.run(lambda: bool(threadpool_limits(1, "blas")))
            bench.compare(
                "Dense multiply, n = 5000, and the sums of its rows",
                None,
                ours=lambda A, B: (A @ B).sum(axis=1).to_numpy(),
                peers={"dask.array": peer},
                check=np.testing.assert_allclose,
                prepare=partial(lambda ws: (ws.matrix(left), ws.matrix(right)), workspace),
            )


@case
def dense_enough_multiply(bench: Bench) -> None:
    left, right = (sp.random_array((2000, 2000), density=0.3, format="csr", rng=s) for s in (0, 1))
    _multiply(bench, "Multiply at 30% density, n = 2000", lambda: 0.35, left, right)


@case
def sparse_multiply(bench: Bench) -> None:
    left, right = (_scattered((10**6, 10**6), 10, seed) for seed in (0, 1))
    _multiply(bench, "Sparse multiply, 10^6 rows, 10 entries a row", lambda: 0.8, left, right)


@case
def banded_multiply(bench: Bench) -> None:
    matrix = inputs.poisson(100)
    _multiply(bench, "Poisson 100^3, squared", lambda: None, matrix, matrix)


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
            None,
            ours=partial(ours, workspace.matrix(points)),
            peers={
                "scipy.cluster.vq.kmeans2": lambda: kmeans2(
                    points, start.copy(), iter=10, minit="matrix"
                )[0]
            },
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
            None,
            ours=partial(hama.similarity, workspace.matrix(matrix), k=10),
            peers={peer_name: peer},
            check=lambda ours, sums: np.testing.assert_allclose(ours.sum(1).to_numpy(), sums),
        )


@case
def similarity(bench: Bench) -> None:
    points = np.random.default_rng(0).standard_normal((20_000, 64))
    _neighbours(bench, "Top 10 cosines, dense 20,000 x 64", "NumPy", points)
    words = _scattered((100_000, 50_000), 20, 0)
    _neighbours(bench, "Top 10 cosines, sparse 100,000 x 50,000, 20 a row", "SciPy", words)
